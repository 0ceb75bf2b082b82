// The weight types that have no blocks, or blocks of 32 columns.

struct F32Values {
  static PI_INLINE float one(const device uint8_t* row, uint column) {
    return reinterpret_cast<const device float*>(row)[column];
  }
  static PI_INLINE float4 four(const device uint8_t* row, uint column) {
    return float4(*reinterpret_cast<const device packed_float4*>(row + 4 * column));
  }
};

struct F16Values {
  static PI_INLINE float one(const device uint8_t* row, uint column) { return load_half(row + 2 * column); }
  static PI_INLINE float4 four(const device uint8_t* row, uint column) {
    return float4(half4(*reinterpret_cast<const device packed_half4*>(row + 2 * column)));
  }
};

struct Bf16Values {
  static PI_INLINE float one(const device uint8_t* row, uint column) {
    return as_type<float>(uint(reinterpret_cast<const device ushort*>(row)[column]) << 16u);
  }
  static PI_INLINE float4 four(const device uint8_t* row, uint column) {
    return as_type<float4>(uint4(ushort4(*reinterpret_cast<const device packed_ushort4*>(row + 2 * column))) << 16u);
  }
};

// Only these have rows that may end in the middle of a piece.
template <typename Values>
struct Unquantized {
  enum { kGap = 8, kHasOffsets = 0, kIsRagged = 1 };
  static PI_INLINE Piece load(const device uint8_t* row, uint columns, uint number) {
    Piece piece = piece_with(1.0f, 0.0f);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      const uint first = number * kPieceValues + 4 * i;
      if (first + 4 <= columns) {
        piece.codes[i] = Values::four(row, first);
      } else if (first < columns) {
        piece.codes[i] = float4(Values::one(row, first), first + 1 < columns ? Values::one(row, first + 1) : 0.0f,
                                first + 2 < columns ? Values::one(row, first + 2) : 0.0f, 0.0f);
      }
    }
    return piece;
  }
};
typedef Unquantized<F32Values> F32;
typedef Unquantized<F16Values> F16;
typedef Unquantized<Bf16Values> Bf16;

// A scale, perhaps the least weight, perhaps the fifth bit of each code, and 16 bytes with the first 16 codes in their
// low halves. Without a least weight, the middle code stands for 0.
template <uint Bits, bool HasLeast>
struct EvenSteps {
  enum { kGap = 16, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const uint fifth_bits = HasLeast ? 4 : 2;
    const uint nibbles = fifth_bits + 4 * (Bits - 4);
    const device uint8_t* block = row + number / 2 * (nibbles + 16);
    const float scale = load_half(block);
    Piece piece = piece_with(scale, HasLeast ? -load_half(block + 2) : float(1u << (Bits - 1)) * scale);
    const EightBytes low = load_eight(block + nibbles + number % 2 * 8);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      uint4 codes = nibbles_of(low, i);
      if (Bits == 5) {
        const uint bits = uint(block[fifth_bits + i / 2 * 2 + number % 2]) >> (i % 2 * 4);
        codes = codes | (uint4(bits) << uint4(4u, 3u, 2u, 1u) & 16u);
      }
      piece.codes[i] = float4(codes);
    }
    return piece;
  }
};
typedef EvenSteps<4, false> Q40;
typedef EvenSteps<4, true> Q41;
typedef EvenSteps<5, false> Q50;
typedef EvenSteps<5, true> Q51;

PI_CONSTANT float kIq4Values[16] = {-127.0f, -104.0f, -83.0f, -65.0f, -49.0f, -35.0f, -22.0f, -10.0f,
                                    1.0f,    13.0f,   25.0f,  38.0f,  53.0f,  69.0f,  89.0f,  113.0f};

// A scale, and 16 bytes of indices into those values.
struct Iq4Nl {
  enum { kGap = 16, kHasOffsets = 0, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 2 * 18;
    return looked_up(kIq4Values, load_half(block), load_eight(block + 2 + number % 2 * 8));
  }
};

// The floats of 4 bits.
PI_CONSTANT float kFp4Values[16] = {0.0f, 0.5f,  1.0f,  1.5f,  2.0f,  3.0f,  4.0f,  6.0f,
                                    0.0f, -0.5f, -1.0f, -1.5f, -2.0f, -3.0f, -4.0f, -6.0f};

// A byte with the exponent of a scale, and 16 bytes of indices into those values. So a block may have an odd address.
struct Mxfp4 {
  enum { kGap = 16, kHasOffsets = 0, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 2 * 17;
    const uint exponent = block[0];
    // An exponent of 0 stands for a subnormal number, which these GPUs take for 0.
    const float scale = exponent != 255 ? as_type<float>(exponent << 23u) : NAN;
    const device packed_uchar4* bytes = reinterpret_cast<const device packed_uchar4*>(block + 1 + number % 2 * 8);
    EightBytes eight;
    eight.fours[0] = uint4(uchar4(bytes[0]));
    eight.fours[1] = uint4(uchar4(bytes[1]));
    return looked_up(kFp4Values, scale, eight);
  }
};

// A scale, and a signed byte for each column.
struct Q8 {
  enum { kGap = 8, kHasOffsets = 0, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint /*columns*/, uint number) {
    const device uint8_t* block = row + number / 2 * 34;
    Piece piece = piece_with(load_half(block), 0.0f);
    PI_UNROLL
    for (uint run = 0; run < 2; ++run) {
      const EightBytes eight = load_eight(block + 2 + number % 2 * 16 + run * 8);
      piece.codes[2 * run] = float4(eight.fours[0] ^ 128u) - 128.0f;
      piece.codes[2 * run + 1] = float4(eight.fours[1] ^ 128u) - 128.0f;
    }
    return piece;
  }
};

// PI_SIGNS. A sign is twice its bit, less one.
struct Signs {
  enum { kGap = 8, kHasOffsets = 1, kIsRagged = 0 };
  static PI_INLINE Piece load(const device uint8_t* row, uint columns, uint number) {
    const device uint* words = reinterpret_cast<const device uint*>(row);
    const float scale = as_type<float>(words[columns / 32]);
    const uint4 bits = uint4(words[number / 2] >> (number % 2 * 4)) >> uint4(0u, 8u, 16u, 24u);
    Piece piece = piece_with(2.0f * scale, scale);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) piece.codes[i] = float4(bits >> i & 1u);
    return piece;
  }
};
