#pragma once

#include <array>
#include <limits>
#include <utility>

#include "daemon/prepare/small_blocks.hpp"

// Blocks of 256 weights, as they lie in a file. Each group in one has a whole multiple of the block's step_unit as its
// step, and in some types a multiple of offset_unit as its offset. A layout says where those and the levels lie.
namespace powerinfer {

// The groups of `Size` values that make up a block of 256.
template <std::size_t Size>
auto groups_of_block(const float* x, int lowest, int highest) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{WeightGroup(x + Index * Size, Size, lowest, highest)...};
  }
  (std::make_index_sequence<256 / Size>());
}

// The whole number at or below value / unit, such that it and the next both lie in [lowest, highest].
inline int lower_neighbour(float value, float unit, float lowest, float highest) {
  return static_cast<int>(std::clamp(unit == 0 ? 0 : std::floor(value / unit), lowest, highest - 1));
}

// Levels and multiples from 0 up, with offsets.
template <class Layout>
struct StoredShiftedGroups : Layout {
  static constexpr std::size_t kValues = 256, kGroup = Layout::kGroup, kGroups = kValues / kGroup;
  static constexpr float kLimit = kF16Overflow;

  Grid grid_at(std::pair<int, int> multiple) const {
    return {widen_f16(this->step_unit) * multiple.first, widen_f16(this->offset_unit) * multiple.second};
  }
  std::pair<int, int> best_multiples(const WeightGroup& group, Grid ideal) const {
    const int step = lower_neighbour(ideal.step, widen_f16(this->step_unit), 0, Layout::kMaxMultiple);
    const int offset = lower_neighbour(ideal.offset, widen_f16(this->offset_unit), 0, Layout::kMaxMultiple);
    std::pair best{step, offset};
    float least_error = std::numeric_limits<float>::infinity();
    for (int corner = 0; corner < 4; ++corner) {
      const std::pair candidate{step + corner % 2, offset + corner / 2};
      const float error = group.error(grid_at(candidate));
      if (error < least_error) best = candidate;
      least_error = std::min(least_error, error);
    }
    return best;
  }

  void encode(const float* x) {
    const auto groups = groups_of_block<kGroup>(x, 0, Layout::kMaxLevel);
    Grid ideal[kGroups], largest;
    for (std::size_t g = 0; g < kGroups; ++g) {
      ideal[g] = groups[g].fit_shifted();
      largest = {std::max(largest.step, ideal[g].step), std::max(largest.offset, ideal[g].offset)};
    }
    this->step_unit = covering_f16(largest.step / Layout::kMaxMultiple);
    this->offset_unit = covering_f16(largest.offset / Layout::kMaxMultiple);
    for (std::size_t g = 0; g < kGroups; ++g) {
      const std::pair<int, int> best = best_multiples(groups[g], ideal[g]);
      this->set_multiples(g, best.first, best.second);
      std::int8_t levels[kGroup];
      groups[g].round_to(grid_at(best), levels);
      for (std::size_t i = 0; i < kGroup; ++i) this->set_level(g, i, levels[i]);
    }
  }
  void decode(float* x) const {
    for (std::size_t g = 0; g < kGroups; ++g) {
      const auto [step, offset] = grid_at(this->multiples_of(g));
      for (std::size_t i = 0; i < kGroup; ++i) *x++ = step * this->level(g, i) - offset;
    }
  }
};

// Gives each group the better of the two multiples, from `lowest` to -lowest - 1, that are next to its ideal step.
// error(g, step) judges them, and then store(g, multiple, step) is called. Returns the step unit.
template <std::size_t Groups, class Error, class Store>
std::uint16_t choose_signed_multiples(const float (&ideal)[Groups], int lowest, Error error, Store store) {
  const float largest = *std::ranges::max_element(ideal, {}, [](float step) { return std::abs(step); });
  const std::uint16_t step_unit = covering_f16(largest / lowest);
  const float unit = widen_f16(step_unit);
  for (std::size_t g = 0; g < Groups; ++g) {
    int multiple = lower_neighbour(ideal[g], unit, lowest, -lowest - 1);
    if (error(g, unit * (multiple + 1)) < error(g, unit * multiple)) ++multiple;
    store(g, multiple, unit * multiple);
  }
  return step_unit;
}

// Groups of 16, with levels and multiples on both sides of 0.
template <class Layout>
struct StoredCentredGroups : Layout {
  static constexpr std::size_t kValues = 256;
  static constexpr float kLimit = kF16Overflow;

  void encode(const float* x) {
    const auto groups = groups_of_block<16>(x, -Layout::kZero, Layout::kZero - 1);
    float ideal[16];
    for (std::size_t g = 0; g < 16; ++g) ideal[g] = groups[g].fit_centred().step;
    this->step_unit = choose_signed_multiples(
        ideal, Layout::kLeastMultiple, [&](std::size_t g, float step) { return groups[g].error({.step = step}); },
        [&](std::size_t g, int multiple, float step) {
          this->set_multiple(g, multiple);
          std::int8_t levels[16];
          groups[g].round_to({.step = step}, levels);
          for (std::size_t i = 0; i < 16; ++i) this->set_code(g, i, levels[i] + Layout::kZero);
        });
  }
  void decode(float* x) const {
    for (std::size_t g = 0; g < 16; ++g) {
      const float step = widen_f16(this->step_unit) * this->multiple_of(g);
      for (std::size_t i = 0; i < 16; ++i) *x++ = step * (this->code(g, i) - Layout::kZero);
    }
  }
};

// Two bits for each value i of 16 groups g. Each run of 32 bytes holds 128 values, the first 32 in its lowest bits.
struct BitPairs {
  std::uint8_t bytes[64];

  int at(std::size_t g, std::size_t i) const { return (bytes[g / 8 * 32 + g % 2 * 16 + i] >> (g % 8 / 2 * 2)) & 3; }
  void set(std::size_t g, std::size_t i, int bits) { bytes[g / 8 * 32 + g % 2 * 16 + i] |= bits << (g % 8 / 2 * 2); }
};

struct Q2KLayout {
  static constexpr std::size_t kGroup = 16;
  static constexpr int kMaxLevel = 3, kMaxMultiple = 15;
  std::uint8_t multiples[16];
  BitPairs pairs;
  std::uint16_t step_unit, offset_unit;

  std::pair<int, int> multiples_of(std::size_t g) const { return {multiples[g] & 15, multiples[g] >> 4}; }
  void set_multiples(std::size_t g, int step, int offset) { multiples[g] = step | (offset << 4); }
  int level(std::size_t g, std::size_t i) const { return pairs.at(g, i); }
  void set_level(std::size_t g, std::size_t i, int value) { pairs.set(g, i, value); }
};

struct Q3KLayout {
  static constexpr int kZero = 4, kLeastMultiple = -32;
  std::uint8_t high[32];
  BitPairs low;
  std::uint8_t low_multiples[8], high_multiples[4];  // 4 and 2 bits of each multiple + 32
  std::uint16_t step_unit;

  int multiple_of(std::size_t g) const {
    return (((low_multiples[g % 8] >> (g / 8 * 4)) & 15) | (((high_multiples[g % 4] >> (g / 4 * 2)) & 3) << 4)) - 32;
  }
  void set_multiple(std::size_t g, int multiple) {
    low_multiples[g % 8] |= ((multiple + 32) & 15) << (g / 8 * 4);
    high_multiples[g % 4] |= ((multiple + 32) >> 4) << (g / 4 * 2);
  }
  int code(std::size_t g, std::size_t i) const { return low.at(g, i) | (((high[g % 2 * 16 + i] >> (g / 2)) & 1) << 2); }
  void set_code(std::size_t g, std::size_t i, int value) {
    low.set(g, i, value & 3);
    high[g % 2 * 16 + i] |= (value >> 2) << (g / 2);
  }
};

// Q4_K and Q5_K.
template <int Bits>
struct SixBitLayout {
  static constexpr std::size_t kGroup = 32, kNibbles = (Bits - 4) * 32;
  static constexpr int kMaxLevel = (1 << Bits) - 1, kMaxMultiple = 63;
  std::uint16_t step_unit, offset_unit;
  // Groups 0 to 3 have a byte each for step and offset. Groups 4 to 7 use those bytes' top bits, and one more byte.
  std::uint8_t multiples[12];
  // Fifth bits come first, with group g's in bit g of 32 bytes. Then each run of 32 bytes holds an even group in its
  // low halves and the next in its high ones.
  std::uint8_t bytes[Bits * 32];

  std::pair<int, int> multiples_of(std::size_t g) const {
    if (g < 4) return {multiples[g] & 63, multiples[g + 4] & 63};
    return {(multiples[g + 4] & 15) | ((multiples[g - 4] >> 6) << 4),
            (multiples[g + 4] >> 4) | ((multiples[g] >> 6) << 4)};
  }
  void set_multiples(std::size_t g, int step, int offset) {
    if (g < 4) {
      multiples[g] = step;
      multiples[g + 4] = offset;
      return;
    }
    multiples[g + 4] = (step & 15) | ((offset & 15) << 4);
    multiples[g - 4] |= (step >> 4) << 6;
    multiples[g] |= (offset >> 4) << 6;
  }
  int level(std::size_t g, std::size_t i) const {
    const int fifth = Bits == 5 ? (bytes[i] >> g) & 1 : 0;
    return ((bytes[kNibbles + g / 2 * 32 + i] >> (g % 2 * 4)) & 15) | (fifth << 4);
  }
  void set_level(std::size_t g, std::size_t i, int value) {
    bytes[kNibbles + g / 2 * 32 + i] |= (value & 15) << (g % 2 * 4);
    bytes[i] |= (value >> 4) << g;
  }
};

struct Q6KLayout {
  static constexpr int kZero = 32, kLeastMultiple = -128;
  std::uint8_t low[128];  // each run of 64 bytes holds 128 values, the first 64 in its low halves
  BitPairs high;
  std::int8_t multiples[16];
  std::uint16_t step_unit;

  int multiple_of(std::size_t g) const { return multiples[g]; }
  void set_multiple(std::size_t g, int multiple) { multiples[g] = static_cast<std::int8_t>(multiple); }
  int code(std::size_t g, std::size_t i) const {
    return ((low[g / 8 * 64 + g % 4 * 16 + i] >> (g % 8 / 4 * 4)) & 15) | (high.at(g, i) << 4);
  }
  void set_code(std::size_t g, std::size_t i, int value) {
    low[g / 8 * 64 + g % 4 * 16 + i] |= (value & 15) << (g % 8 / 4 * 4);
    high.set(g, i, value >> 4);
  }
};

struct StoredIq4Xs {
  static constexpr std::size_t kValues = 256;
  static constexpr float kLimit = kF16Overflow;
  std::uint16_t step_unit;
  std::uint16_t high_multiples;  // 2 bits of each multiple + 32
  std::uint8_t low_multiples[4];
  CodebookCodes codes[8];

  void encode(const float* x) {
    float ideal[8];
    for (std::size_t g = 0; g < 8; ++g) ideal[g] = kIq4Codebook.fit(x + g * 32);
    step_unit = choose_signed_multiples(
        ideal, -32, [&](std::size_t g, float step) { return kIq4Codebook.error(x + g * 32, step); },
        [&](std::size_t g, int multiple, float step) {
          low_multiples[g / 2] |= ((multiple + 32) & 15) << (g % 2 * 4);
          high_multiples |= ((multiple + 32) >> 4) << (g * 2);
          codes[g].encode(kIq4Codebook, step, x + g * 32);
        });
  }
  void decode(float* x) const {
    for (std::size_t g = 0; g < 8; ++g) {
      const int multiple = ((low_multiples[g / 2] >> (g % 2 * 4)) & 15) | (((high_multiples >> (g * 2)) & 3) << 4);
      codes[g].decode(kIq4Codebook, widen_f16(step_unit) * (multiple - 32), x + g * 32);
    }
  }
};

using StoredQ2K = StoredShiftedGroups<Q2KLayout>;
using StoredQ3K = StoredCentredGroups<Q3KLayout>;
using StoredQ4K = StoredShiftedGroups<SixBitLayout<4>>;
using StoredQ5K = StoredShiftedGroups<SixBitLayout<5>>;
using StoredQ6K = StoredCentredGroups<Q6KLayout>;

static_assert(sizeof(StoredQ2K) == 84 && sizeof(StoredQ3K) == 110 && sizeof(StoredQ4K) == 144 &&
              sizeof(StoredQ5K) == 176 && sizeof(StoredQ6K) == 210 && sizeof(StoredIq4Xs) == 136);

}  // namespace powerinfer
