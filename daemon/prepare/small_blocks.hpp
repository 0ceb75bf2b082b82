#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "daemon/prepare/codebook.hpp"
#include "daemon/prepare/grid_search.hpp"
#include "daemon/prepare/half.hpp"

// Blocks of 32 weights, as they lie in a file. kLimit is the smallest magnitude that one refuses, and encode() starts
// from a block of zeros.
namespace powerinfer {

// Rounds away from zero, so that multiples of a tiny unit still reach the value that it was derived from.
inline std::uint16_t covering_f16(float unit) {
  const std::uint16_t half = narrow_to_f16(unit);
  return std::abs(widen_f16(half)) < 0.999F * std::abs(unit) ? half + 1 : half;
}

// 32 codes of 4 bits: the first 16 in the low halves of the bytes, the rest in the high ones.
struct FourBitCodes {
  static constexpr int kCount = 16;
  std::uint8_t nibbles[16];

  int at(std::size_t i) const { return (nibbles[i % 16] >> (i / 16 * 4)) & 15; }
  void set(std::size_t i, int code) { nibbles[i % 16] |= code << (i / 16 * 4); }
};

struct FiveBitCodes {
  static constexpr int kCount = 32;
  std::uint8_t high[4];
  FourBitCodes low;

  int at(std::size_t i) const { return low.at(i) | (((high[i / 8] >> (i % 8)) & 1) << 4); }
  void set(std::size_t i, int code) {
    low.set(i, code & 15);
    high[i / 8] |= (code >> 4) << (i % 8);
  }
};

struct StoredQ8 {
  static constexpr std::size_t kValues = 32;
  static constexpr float kLimit = kF16Overflow;
  std::uint16_t step;
  std::int8_t levels[32];  // never -128, which kernels that move signs about could not negate

  void encode(const float* x) {
    float peak = 0;
    for (std::size_t i = 0; i < kValues; ++i) peak = std::max(peak, std::abs(x[i]));
    step = covering_f16(peak / 127);
    WeightGroup(x, kValues, -127, 127).round_to({.step = widen_f16(step)}, levels);
  }
  void decode(float* x) const {
    const float unit = widen_f16(step);
    for (std::size_t i = 0; i < kValues; ++i) x[i] = unit * levels[i];
  }
};

// Q4_0 and Q5_0: the middle code stands for 0.
template <class Codes>
struct StoredCentred {
  static constexpr std::size_t kValues = 32;
  static constexpr float kLimit = kF16Overflow;
  static constexpr int kZero = Codes::kCount / 2;
  std::uint16_t step;
  Codes codes;

  void encode(const float* x) {
    const WeightGroup group(x, kValues, -kZero, kZero - 1);
    step = narrow_to_f16(group.fit_centred().step);
    std::int8_t levels[kValues];
    group.round_to({.step = widen_f16(step)}, levels);
    for (std::size_t i = 0; i < kValues; ++i) codes.set(i, levels[i] + kZero);
  }
  void decode(float* x) const {
    const float unit = widen_f16(step);
    for (std::size_t i = 0; i < kValues; ++i) x[i] = unit * (codes.at(i) - kZero);
  }
};

// Q4_1 and Q5_1: code 0 stands for `least`.
template <class Codes>
struct StoredShifted {
  static constexpr std::size_t kValues = 32;
  static constexpr float kLimit = kF16Overflow;
  std::uint16_t step, least;
  Codes codes;

  void encode(const float* x) {
    const WeightGroup group(x, kValues, 0, Codes::kCount - 1);
    const Grid ideal = group.fit_shifted();
    step = narrow_to_f16(std::min(ideal.step, kF16Largest));
    least = narrow_to_f16(-std::min(ideal.offset, kF16Largest));
    std::int8_t levels[kValues];
    group.round_to({widen_f16(step), -widen_f16(least)}, levels);
    for (std::size_t i = 0; i < kValues; ++i) codes.set(i, levels[i]);
  }
  void decode(float* x) const {
    const float unit = widen_f16(step), base = widen_f16(least);
    for (std::size_t i = 0; i < kValues; ++i) x[i] = unit * codes.at(i) + base;
  }
};

// Codes that number the levels of a codebook.
struct CodebookCodes : FourBitCodes {
  void encode(const Codebook& book, float step, const float* x) {
    for (std::size_t i = 0; i < Codebook::kGroup; ++i) set(i, book.nearest(x[i], step));
  }
  void decode(const Codebook& book, float step, float* x) const {
    for (std::size_t i = 0; i < Codebook::kGroup; ++i) x[i] = step * book.level(at(i));
  }
};

struct StoredIq4Nl {
  static constexpr std::size_t kValues = 32;
  static constexpr float kLimit = kF16Overflow;
  std::uint16_t step;
  CodebookCodes codes;

  void encode(const float* x) {
    step = narrow_to_f16(kIq4Codebook.fit(x));
    codes.encode(kIq4Codebook, widen_f16(step), x);
  }
  void decode(float* x) const { codes.decode(kIq4Codebook, widen_f16(step), x); }
};

// The step is 2 ^ (exponent - 128). The exponent 255 is not a number.
struct StoredMxfp4 {
  static constexpr std::size_t kValues = 32;
  static constexpr float kLimit = kF16Overflow;
  std::uint8_t exponent;
  CodebookCodes codes;

  static float step_at(int exponent) { return exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 128); }

  void encode(const float* x) {
    float peak = 0;
    for (std::size_t i = 0; i < kValues; ++i) peak = std::max(peak, std::abs(x[i]));
    if (peak < 0x1p-120F) return;
    // With this the peak is 8 to 16 steps, and the last level is 12, so the next may be better.
    const int fine = std::ilogb(peak) - 3 + 128;
    exponent = fine + (kFp4Codebook.error(x, step_at(fine + 1)) < kFp4Codebook.error(x, step_at(fine)) ? 1 : 0);
    codes.encode(kFp4Codebook, step_at(exponent), x);
  }
  void decode(float* x) const { codes.decode(kFp4Codebook, step_at(exponent), x); }
};

using StoredQ40 = StoredCentred<FourBitCodes>;
using StoredQ50 = StoredCentred<FiveBitCodes>;
using StoredQ41 = StoredShifted<FourBitCodes>;
using StoredQ51 = StoredShifted<FiveBitCodes>;

static_assert(sizeof(StoredQ8) == 34 && sizeof(StoredQ40) == 18 && sizeof(StoredQ50) == 22 && sizeof(StoredQ41) == 20 &&
              sizeof(StoredQ51) == 24 && sizeof(StoredIq4Nl) == 18 && sizeof(StoredMxfp4) == 17);

}  // namespace powerinfer
