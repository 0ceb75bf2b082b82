#pragma once

#include "plugins/gpu/kernels/formats.hpp"

// Formats that each serve several types, so that there are fewer kernels to compile. Every thread of a launch takes the
// same branches.
namespace powerinfer::gpu {

// IQ4_NL, IQ4_XS and MXFP4, whose nibbles number the entries of a table.
struct Tabled : QuantizedFormat<Second::kNothing> {
  static constexpr uint32_t kBatch = 4;
  struct Raw {
    Words nibbles;
    Vector<uint32_t, 2> header;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    const uint8_t* headers = row + columns / 2;
    Raw raw{load<Words>(row, unit), {}};
    if (type == PI_IQ4_XS) raw.header = load<Vector<uint32_t, 2>>(headers, unit / 8);
    if (type == PI_IQ4_NL) raw.header.at[0] = load<uint16_t>(headers, unit);
    if (type == PI_MXFP4) raw.header.at[0] = headers[unit];
    return raw;
  }
  PI_DEVICE Piece unpack(const Raw& raw, uint32_t unit) const {
    // Signed bytes. MXFP4's are twice the numbers that its nibbles stand for.
    const Words table = type == PI_MXFP4 ? Words{{0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC}}
                                         : Words{{0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535}};
    Piece piece{};
    PI_UNROLL
    for (uint32_t k = 0; k < 8; ++k) {
      const uint32_t nibbles = raw.nibbles.at[k % 4] >> (k / 4 * 16);
      // A nibble's top bit chooses between what the rest finds in each half of the table.
      piece.halves[k / 4].at[k % 4] =
          pick_bytes(pick_bytes(table.at[0], table.at[1], nibbles), pick_bytes(table.at[2], table.at[3], nibbles),
                     (nibbles >> 1 & 0x4444) | 0x3210);
    }
    piece.factors.at[0] = step_of(raw.header, unit % 8);
    return piece;
  }
  PI_DEVICE float step_of(const Vector<uint32_t, 2>& header, uint32_t unit_in_block) const {
    const uint32_t first = header.at[0];
    // With this bit, the least exponent gives its power of two, and the greatest gives NaN.
    if (type == PI_MXFP4) return 0.5F * float_from_bits(first << 23 | (first == 0 || first == 255 ? 1U << 22 : 0));
    if (type == PI_IQ4_NL) return low_half(first);
    const uint32_t multiple = (header.at[1] >> (4 * unit_in_block) & 15) | (first >> (16 + 2 * unit_in_block) & 3) << 4;
    return low_half(first) * (static_cast<float>(multiple) - 32);
  }
};

// Q5_K, Q5_0, Q5_1, and Q4_1, whose fifth bits are all 0.
struct FiveBits : QuantizedFormat<Second::kOffset> {
  static constexpr uint32_t kBatch = 4;
  struct Raw {
    Words nibbles, header;
    uint32_t fifth_bits;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    const uint32_t units = columns / kUnit;
    const uint8_t* headers = row + (type == PI_Q4_1 ? 16 : 20) * units;
    Raw raw{load<Words>(row, unit), {}, type == PI_Q4_1 ? 0 : load<uint32_t>(row + 16 * units, unit)};
    if (type == PI_Q5_K) {
      raw.header = load<Words>(headers, unit / 8);
    } else {
      raw.header.at[0] = type == PI_Q5_0 ? load<uint16_t>(headers, unit) : load<uint32_t>(headers, unit);
    }
    return raw;
  }
  PI_DEVICE Piece unpack(const Raw& raw, uint32_t unit) const {
    Piece piece = split_nibbles(raw.nibbles);
    add_bits(piece, raw.fifth_bits, 4);
    const float step = low_half(raw.header.at[0]);
    piece.factors = type == PI_Q5_K ? step_and_offset(raw.header, unit)
                                    : Pair{{step, type == PI_Q5_0 ? 16 * step : -low_half(raw.header.at[0] >> 16)}};
    return piece;
  }
};

// Q2_K and Q3_K, where each half of a unit has its own step and offset. Four floats do not fit a piece, so its factors
// hold bits: the F16 units of the step and of the offset, then signed bytes with the two halves' multiples of each.
struct FewBits : QuantizedFormat<Second::kNothing> {
  static constexpr uint32_t kBatch = 4;
  struct Raw {
    Vector<uint32_t, 2> bit_pairs;
    uint32_t third_bits;
    uint32_t units;
    uint32_t low, high;  // bits of the multiples
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    const uint32_t units = columns / kUnit;
    const auto bit_pairs = load<Vector<uint32_t, 2>>(row, unit);
    if (type == PI_Q2_K) {
      return {bit_pairs, 0, load<uint32_t>(row + 10 * units, unit / 8), load<uint16_t>(row + 8 * units, unit), 0};
    }
    return {bit_pairs, load<uint32_t>(row + 8 * units, unit), load<uint16_t>(row + 27 * units / 2, unit / 8),
            row[12 * units + unit], row[13 * units + unit / 2]};
  }
  PI_DEVICE Piece unpack(const Raw& raw, uint32_t unit) const {
    Piece piece{};
    add_bit_pairs(piece, raw.bit_pairs, 0);
    add_bits(piece, raw.third_bits, 2);
    uint32_t units = raw.units;
    uint32_t multiples = (raw.low & 0x0F0F) | (raw.low & 0xF0F0) << 12;
    if (type == PI_Q3_K) {
      const uint32_t both = raw.low | (raw.high >> (unit % 2 * 4) & 15) << 8;
      const uint32_t first = (both & 63) - 32;
      const uint32_t second = (both >> 6) - 32;
      // The offset is four steps.
      units |= units << 16;
      multiples = (first & 0xFF) | (second & 0xFF) << 8 | (4 * first & 0xFF) << 16 | 4 * second << 24;
    }
    piece.factors = {{float_from_bits(units), float_from_bits(multiples)}};
    return piece;
  }

  static PI_DEVICE float unit_of(const Piece& w, uint32_t i) { return low_half(bits_of(w.factors.at[0]) >> (16 * i)); }
  static PI_DEVICE int multiple_of(const Piece& w, uint32_t i) {
    return static_cast<std::int8_t>(bits_of(w.factors.at[1]) >> (8 * i));
  }
  static PI_DEVICE float dot(const Piece& w, const Piece& x, float sum) {
    const Words ones{{0x01010101, 0x01010101, 0x01010101, 0x01010101}};
    int steps = 0;
    int offsets = 0;
    PI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
      steps += multiple_of(w, half) * dot_codes(w.halves[half], x.halves[half], 0);
      offsets += multiple_of(w, 2 + half) * dot_codes(ones, x.halves[half], 0);
    }
    const float product = fmaf(unit_of(w, 0), static_cast<float>(steps), -unit_of(w, 1) * static_cast<float>(offsets));
    return fmaf(product, x.factors.at[0], sum);
  }
  static PI_DEVICE void add_scaled(const Piece& w, float factor, float (&sums)[kValues]) {
    PI_UNROLL
    for (uint32_t i = 0; i < kValues; ++i) {
      const float step = unit_of(w, 0) * static_cast<float>(multiple_of(w, i / 16));
      const float offset = unit_of(w, 1) * static_cast<float>(multiple_of(w, 2 + i / 16));
      sums[i] = fmaf(fmaf(step, signed_byte(w.halves[i / 16].at[i / 4 % 4], i % 4), -offset), factor, sums[i]);
    }
  }
};

}  // namespace powerinfer::gpu
