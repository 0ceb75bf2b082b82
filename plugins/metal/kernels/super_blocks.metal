// The weight types with blocks of 256 columns, which are 16 pieces. A quarter of a block is 64 columns.

// The 2 bits of a piece's codes[i], where 32 bytes hold 128 columns.
PI_INLINE uint4 bit_pairs_of(EightBytes eight, uint quarter, uint i) {
  return eight.fours[i % 2] >> (quarter % 2 * 4 + i / 2 * 2) & 3u;
}

// The highest bit of a piece's codes[i], where 32 bytes hold all 256 columns.
PI_INLINE uint4 top_bits_of(EightBytes eight, uint quarter, uint i) {
  return eight.fours[i % 2] >> (2 * quarter + i / 2) & 1u;
}

// Which 16 columns of its block a run is in.
PI_INLINE uint sixteenth_of(uint number, uint run) { return number % 16 / 4 * 4 + 2 * run + number % 4 / 2; }

// A byte for each 16 columns, with 4-bit multiples for their scale and offset, 64 bytes of codes, and the two units.
struct Q2K {
  enum { kGap = 32, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 16 * 84;
    const uint quarter = number % 16 / 4;
    Piece piece = piece_with(load_half(block + 80), load_half(block + 82));
    PI_UNROLL
    for (uint run = 0; run < 2; ++run) {
      const uint multiples = block[sixteenth_of(number, run)];
      piece.scales[run] *= float(multiples & 15u);
      piece.offsets[run] *= float(multiples >> 4u);
    }
    const EightBytes codes = load_eight(block + 16 + quarter / 2 * 32 + number % 4 * 8);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) piece.codes[i] = float4(bit_pairs_of(codes, quarter, i));
    return piece;
  }
};

// 32 bytes of the codes' high bit, 64 of their low 2, 12 with a 6-bit multiple for each 16 columns, and its unit.
struct Q3K {
  enum { kGap = 32, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 16 * 110;
    const uint quarter = number % 16 / 4;
    Piece piece = piece_with(load_half(block + 108), 0.0f);
    PI_UNROLL
    for (uint run = 0; run < 2; ++run) {
      const uint own = sixteenth_of(number, run);
      const uint low_four = uint(block[96 + own % 8]) >> (quarter / 2 * 4) & 15u;
      const uint high_two = uint(block[104 + own % 4]) >> (2 * quarter) & 3u;
      piece.scales[run] *= float(low_four | high_two << 4u) - 32.0f;
      piece.offsets[run] = 4.0f * piece.scales[run];
    }
    const EightBytes high = load_eight(block + number % 4 * 8);
    const EightBytes low = load_eight(block + 32 + quarter / 2 * 32 + number % 4 * 8);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      piece.codes[i] = float4(bit_pairs_of(low, quarter, i) | top_bits_of(high, quarter, i) << 2u);
    }
    return piece;
  }
};

// The units of the scales and of the offsets, 12 bytes with 6-bit multiples of those for each 32 columns, perhaps 32
// bytes of the codes' fifth bit, and 32 bytes of their low 4 for each quarter.
template <uint Bits>
struct PackedMultiples {
  enum { kGap = 32, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const uint nibbles = 16 + 32 * (Bits - 4);
    const device uint8_t* block = row + number / 16 * (nibbles + 128);
    const uint quarter = number % 16 / 4;
    // Each of these has a byte for either run.
    const device ushort* packing = reinterpret_cast<const device ushort*>(block + 4) + quarter % 2;
    const uint first = packing[0];
    const uint second = packing[2];
    const uint third = packing[4];
    const uint scales = quarter < 2 ? first & 0x3F3Fu : (third & 0x0F0Fu) | (first >> 2u & 0x3030u);
    const uint offsets = quarter < 2 ? second & 0x3F3Fu : (third >> 4u & 0x0F0Fu) | (second >> 2u & 0x3030u);
    Piece piece = piece_with(load_half(block), load_half(block + 2));
    PI_UNROLL
    for (uint run = 0; run < 2; ++run) {
      piece.scales[run] *= float(scales >> (8 * run) & 63u);
      piece.offsets[run] *= float(offsets >> (8 * run) & 63u);
    }
    const EightBytes low = load_eight(block + nibbles + number % 16 * 8);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      uint4 codes = nibbles_of(low, i);
      if (Bits == 5) codes = codes | top_bits_of(load_eight(block + 16 + number % 4 * 8), quarter, i) << 4u;
      piece.codes[i] = float4(codes);
    }
    return piece;
  }
};
typedef PackedMultiples<4> Q4K;
typedef PackedMultiples<5> Q5K;

// 128 bytes of the codes' low 4 bits, 64 of their high 2, a signed multiple for each 16, and its unit.
struct Q6K {
  enum { kGap = 32, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 16 * 210;
    const uint quarter = number % 16 / 4;
    const uint column = number % 4 * 8;
    const uint shift = quarter % 2 * 4;
    const EightBytes high = load_eight(block + 128 + quarter / 2 * 32 + column);
    Piece piece = piece_with(load_half(block + 208), 0.0f);
    PI_UNROLL
    for (uint run = 0; run < 2; ++run) {
      const EightBytes low = load_eight(block + quarter / 2 * 64 + run * 32 + column);
      PI_UNROLL
      for (uint i = 0; i < 2; ++i) {
        const uint4 top = bit_pairs_of(high, quarter, 2 * run + i);
        piece.codes[2 * run + i] = float4((low.fours[i] >> shift & 15u) | top << 4u);
      }
      piece.scales[run] *= signed_byte(block[192 + sixteenth_of(number, run)]);
      piece.offsets[run] = 32.0f * piece.scales[run];
    }
    return piece;
  }
};

// A unit, the high 2 bits and then the low 4 of its multiple for each 32 columns, and their indices as in Iq4Nl.
struct Iq4Xs {
  enum { kGap = 16, kHasOffsets = 0, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 16 * 136;
    const uint eighth = number % 16 / 2;
    const uint high_two = uint(block[2 + eighth / 4]) >> (eighth % 4 * 2) & 3u;
    const uint low_four = uint(block[4 + eighth / 2]) >> (eighth % 2 * 4) & 15u;
    const float scale = load_half(block) * (float(low_four | high_two << 4u) - 32.0f);
    return looked_up(kIq4Values, scale, load_eight(block + 8 + number % 16 * 8));
  }
};
