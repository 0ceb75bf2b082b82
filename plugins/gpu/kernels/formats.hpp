#pragma once

#include "plugins/gpu/kernels/common.hpp"

// How kernels read the rows that repack.hpp lays out. A lane works on a piece of a row at a time: 32 quantised values,
// or 8 floats. Each format fetches a piece's raw bytes, and unpacks them later, once they have arrived.
namespace powerinfer::gpu {

// Of weights or of an input: 32 signed codes and two factors, or 8 floats.
struct Piece {
  Words halves[2];
  Pair factors;
};

// Raw fields are whole words, because packing two into a register would wait for their loads.
PI_DEVICE float low_half(uint32_t word) { return half_to_float(static_cast<uint16_t>(word)); }

// GPUs convert integers slowly, so this puts signed byte i, plus 128, in the low bits of 2^23.
PI_DEVICE float signed_byte(uint32_t word, uint32_t i) {
  return float_from_bits(0x4B000000U | ((word ^ 0x80808080U) >> (8 * i) & 0xFF)) - 8388736.0F;
}

// What a format knows of its matrix.
struct RowShape {
  uint32_t type;
  uint32_t columns;
};

template <class Format>
PI_DEVICE Format format_of(const Matrix& matrix) {
  Format format{};
  format.type = matrix.type;
  format.columns = matrix.columns;
  return format;
}

struct FloatFormat : RowShape {
  static constexpr uint32_t kValues = 8;
  static constexpr bool kQuantized = false;

  static PI_DEVICE Piece input(const Input& x, uint32_t token, uint32_t piece) {
    const float* values = row_of(x.floats, token) + piece * kValues;
    return {{load<Words>(values, 0), load<Words>(values, 1)}, {}};
  }
  static PI_DEVICE float dot(const Piece& w, const Piece& x, float sum) {
    PI_UNROLL
    for (uint32_t i = 0; i < kValues; ++i) sum = fmaf(value(w, i), value(x, i), sum);
    return sum;
  }
  static PI_DEVICE void add_scaled(const Piece& w, float factor, float (&sums)[kValues]) {
    PI_UNROLL
    for (uint32_t i = 0; i < kValues; ++i) sums[i] = fmaf(value(w, i), factor, sums[i]);
  }
  static PI_DEVICE float value(const Piece& piece, uint32_t i) {
    return float_from_bits(piece.halves[i / 4].at[i % 4]);
  }
};

struct F32 : FloatFormat {
  static constexpr uint32_t kBatch = 2;
  struct Raw {
    Words first, second;
  };
  // A row may end in the middle of a piece.
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t piece) const {
    return {load<Words>(row, 2 * piece), piece * kValues + 4 < columns ? load<Words>(row, 2 * piece + 1) : Words{}};
  }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*piece*/) { return {{raw.first, raw.second}, {}}; }
};

template <bool Brain>
struct Float16 : FloatFormat {
  static constexpr uint32_t kBatch = 4;
  using Raw = Words;
  static PI_DEVICE Raw fetch(const uint8_t* row, uint32_t piece) { return load<Words>(row, piece); }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*piece*/) {
    Piece piece{};
    PI_UNROLL
    for (uint32_t i = 0; i < kValues; ++i) {
      const auto half = static_cast<uint16_t>(raw.at[i / 2] >> (i % 2 * 16));
      piece.halves[i / 4].at[i % 4] = Brain ? uint32_t{half} << 16 : bits_of(half_to_float(half));
    }
    return piece;
  }
};

// The first factor is the step from one code to the next. This is what the second one is.
enum class Second { kNothing, kOffset, kStepOfSecondHalf };

template <Second Factor>
struct QuantizedFormat : RowShape {
  static constexpr uint32_t kValues = kUnit;
  static constexpr bool kQuantized = true;

  static PI_DEVICE Piece input(const Input& x, uint32_t token, uint32_t unit) {
    const uint8_t* row = row_of(x.packed, token);
    const uint32_t units = x.packed.units;
    return {{load<Words>(row, unit), load<Words>(row, units + unit)}, load<Pair>(row, 4 * units + unit)};
  }
  static PI_DEVICE float dot(const Piece& w, const Piece& x, float sum) {
    int product = dot_codes(w.halves[0], x.halves[0], 0);
    if constexpr (Factor == Second::kStepOfSecondHalf) {
      const int second = dot_codes(w.halves[1], x.halves[1], 0);
      const float steps =
          fmaf(w.factors.at[0], static_cast<float>(product), w.factors.at[1] * static_cast<float>(second));
      return fmaf(steps, x.factors.at[0], sum);
    } else {
      product = dot_codes(w.halves[1], x.halves[1], product);
      if constexpr (Factor == Second::kOffset) sum = fmaf(-w.factors.at[1], x.factors.at[1], sum);
      return fmaf(w.factors.at[0] * static_cast<float>(product), x.factors.at[0], sum);
    }
  }
  static PI_DEVICE void add_scaled(const Piece& w, float factor, float (&sums)[kValues]) {
    PI_UNROLL
    for (uint32_t i = 0; i < kValues; ++i) {
      const float code = signed_byte(w.halves[i / 16].at[i / 4 % 4], i % 4);
      if constexpr (Factor == Second::kOffset) {
        sums[i] = fmaf(fmaf(w.factors.at[0], code, -w.factors.at[1]), factor, sums[i]);
      } else {
        sums[i] = fmaf(w.factors.at[Factor == Second::kStepOfSecondHalf ? i / 16 : 0] * factor, code, sums[i]);
      }
    }
  }
  static PI_DEVICE int dot_codes(const Words& a, const Words& b, int sum) {
    PI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) sum = dot4(static_cast<int>(a.at[i]), static_cast<int>(b.at[i]), sum);
    return sum;
  }
  static PI_DEVICE Piece split_nibbles(const Words& nibbles) {
    Piece piece{};
    PI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      piece.halves[0].at[i] = nibbles.at[i] & 0x0F0F0F0FU;
      piece.halves[1].at[i] = nibbles.at[i] >> 4 & 0x0F0F0F0FU;
    }
    return piece;
  }
  // Sets bit `place` of each code from a unit's word of single bits.
  static PI_DEVICE void add_bits(Piece& piece, uint32_t bits, uint32_t place) {
    PI_UNROLL
    for (uint32_t k = 0; k < 8; ++k) piece.halves[k / 4].at[k % 4] |= (bits >> k & 0x01010101U) << place;
  }
  // The same for two bits from `place` on.
  static PI_DEVICE void add_bit_pairs(Piece& piece, const Vector<uint32_t, 2>& pairs, uint32_t place) {
    PI_UNROLL
    for (uint32_t k = 0; k < 8; ++k) {
      piece.halves[k / 4].at[k % 4] |= (pairs.at[k / 4] >> (k % 4 * 2) & 0x03030303U) << place;
    }
  }
  // Moves each nibble to the top of a byte, where it is 16 times the signed number that it was.
  static PI_DEVICE Piece raise_nibbles(const Words& nibbles) {
    Piece piece{};
    PI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      piece.halves[0].at[i] = nibbles.at[i] << 4 & 0xF0F0F0F0U;
      piece.halves[1].at[i] = nibbles.at[i] & 0xF0F0F0F0U;
    }
    return piece;
  }
};

struct Q4 : QuantizedFormat<Second::kNothing> {
  static constexpr uint32_t kBatch = 4;
  struct Raw {
    Words nibbles;
    uint32_t step;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    return {load<Words>(row, unit), load<uint16_t>(row + columns / 2, unit)};
  }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*unit*/) {
    Piece piece = raise_nibbles(raw.nibbles);
    piece.factors.at[0] = low_half(raw.step) * 0.0625F;
    return piece;
  }
};

struct Q8 : QuantizedFormat<Second::kNothing> {
  static constexpr uint32_t kBatch = 2;
  struct Raw {
    Words first, second;
    uint32_t step;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    return {load<Words>(row, unit), load<Words>(row + columns / 2, unit), load<uint16_t>(row + columns, unit)};
  }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*unit*/) {
    return {{raw.first, raw.second}, {{low_half(raw.step), 0}}};
  }
};

// From the header of a block of Q4_K or Q5_K.
PI_DEVICE Pair step_and_offset(const Words& header, uint32_t unit) {
  const uint32_t low = pick_bytes(header.at[1], header.at[2], unit % 8) & 0xFF;
  const uint32_t multiples = low | (header.at[3] >> (unit % 8 * 4) & 15) << 8;
  return {{low_half(header.at[0]) * static_cast<float>(multiples & 63),
           low_half(header.at[0] >> 16) * static_cast<float>(multiples >> 6)}};
}

struct Q4K : QuantizedFormat<Second::kOffset> {
  static constexpr uint32_t kBatch = 4;
  struct Raw {
    Words nibbles, header;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    return {load<Words>(row, unit), load<Words>(row + columns / 2, unit / 8)};
  }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t unit) {
    Piece piece = split_nibbles(raw.nibbles);
    piece.factors = step_and_offset(raw.header, unit);
    return piece;
  }
};

struct Q6K : QuantizedFormat<Second::kStepOfSecondHalf> {
  static constexpr uint32_t kBatch = 3;
  struct Raw {
    Words nibbles;
    Vector<uint32_t, 2> low_bits;
    uint32_t multiples;
    uint32_t step;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    const uint32_t units = columns / kUnit;
    return {load<Words>(row, unit), load<Vector<uint32_t, 2>>(row + 16 * units, unit),
            load<uint16_t>(row + 24 * units, unit), load<uint16_t>(row + 26 * units, unit / 8)};
  }
  // A code is 4 times the weight's level.
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*unit*/) {
    Piece piece = raise_nibbles(raw.nibbles);
    add_bit_pairs(piece, raw.low_bits, 2);
    const float step = low_half(raw.step) * 0.25F;
    PI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
      piece.factors.at[half] = step * static_cast<float>(static_cast<std::int8_t>(raw.multiples >> (8 * half)));
    }
    return piece;
  }
};

// Only projections read these, so POWERINFER_DISPATCH leaves them out. A sign is twice its bit, less one.
struct Signs : QuantizedFormat<Second::kOffset> {
  struct Raw {
    uint32_t bits;
    float scale;
  };
  PI_DEVICE Raw fetch(const uint8_t* row, uint32_t unit) const {
    return {load<uint32_t>(row, unit), load<float>(row, columns / kUnit)};
  }
  static PI_DEVICE Piece unpack(const Raw& raw, uint32_t /*unit*/) {
    Piece piece{};
    add_bits(piece, raw.bits, 0);
    piece.factors = {{2 * raw.scale, raw.scale}};
    return piece;
  }
};

}  // namespace powerinfer::gpu
