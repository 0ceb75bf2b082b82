#pragma once

#include <algorithm>

#include "plugins/cpu/kernels/float_product.hpp"
#include "plugins/cpu/kernels/small_formats.hpp"

// The scaled sum of rows: the down projection of neuron-major weights, and the way to decode a single row.
namespace powerinfer::cpu {

// Adds rows [first, first + Group) to units [begin, end) of y, and prefetches that part of the next group.
template <class V, class Format, std::size_t Group>
void add_row_group(const pi_tensor& matrix, const Rows& rows, std::size_t first, const float* factors,
                   std::size_t begin, std::size_t end, float* y) {
  using Floats = typename V::Floats;
  constexpr std::size_t kSweepBytes = divide_up(Group * Format::kBlockBytes, Format::kBlockUnits);
  const std::uint8_t* starts[Group];
  Floats scales[Group];
  for (std::size_t i = 0; i < Group; ++i) {
    starts[i] = rows.start(matrix, first + i);
    scales[i] = V::splat(factors[first + i]);
  }
  std::size_t unit = begin;
  for (std::size_t part = 0; part < Group; ++part) {
    const std::uint8_t* ahead = rows.start(matrix, std::min(first + Group + part, rows.count - 1)) +
                                begin / Format::kBlockUnits * Format::kBlockBytes;
    for (const std::size_t stop = begin + (part + 1) * (end - begin) / Group; unit < stop; ++unit) {
      prefetch<kSweepBytes>(ahead);
      ahead += kSweepBytes;
      Floats sums[V::kPerUnit];
      for (std::size_t i = 0; i < V::kPerUnit; ++i) sums[i] = load<Floats>(y + unit * kUnit + i * V::kLanes);
      for (std::size_t i = 0; i < Group; ++i) Format::add_scaled(starts[i], unit, scales[i], sums);
      for (std::size_t i = 0; i < V::kPerUnit; ++i) store(y + unit * kUnit + i * V::kLanes, sums[i]);
    }
  }
}

// The same bits for Q4_0, with the scales of kLanes units converted together. Returns the unit at which it stopped.
template <class V, class Format, std::size_t Group>
std::size_t add_nibble_row_group(const pi_tensor& matrix, const Rows& rows, std::size_t first, const float* factors,
                                 std::size_t begin, std::size_t end, float* y) {
  using Floats = typename V::Floats;
  static_assert(V::kPerUnit == 2);
  const std::uint8_t* starts[Group];
  const std::uint8_t* aheads[Group];
  for (std::size_t i = 0; i < Group; ++i) {
    starts[i] = rows.start(matrix, first + i);
    aheads[i] = rows.start(matrix, std::min(first + Group + i, rows.count - 1));
  }
  for (; begin + V::kLanes <= end; begin += V::kLanes) {
    alignas(kCacheLine) float scales[Group][V::kLanes];
    for (std::size_t i = 0; i < Group; ++i) {
      prefetch<V::kLanes * Format::kBlockBytes>(aheads[i] + begin * Format::kBlockBytes);
      store(scales[i], factors[first + i] * V::scales_of_nibble_blocks(starts[i] + begin * Format::kBlockBytes));
    }
#pragma GCC unroll 2
    for (std::size_t unit = begin; unit < begin + V::kLanes; ++unit) {
      auto low = load<Floats>(y + unit * kUnit);
      auto high = load<Floats>(y + unit * kUnit + V::kLanes);
      for (std::size_t i = 0; i < Group; ++i) {
        const auto bytes = V::widen_u8(starts[i] + unit * Format::kBlockBytes + 2);
        const Floats scale = V::splat(scales[i][unit - begin]);
        low = V::fma(V::centred_nibbles(bytes), scale, low);
        high = V::fma(V::centred_nibbles(bytes >> 4), scale, high);
      }
      store(y + unit * kUnit, low);
      store(y + unit * kUnit + V::kLanes, high);
    }
  }
  return begin;
}

template <class V, class Format, std::size_t Group>
void add_row_group_quickly(const pi_tensor& matrix, const Rows& rows, std::size_t first, const float* factors,
                           std::size_t begin, std::size_t end, float* y) {
  if constexpr (std::is_same_v<Format, Q4_0<V>> && requires { &V::centred_nibbles; }) {
    begin = add_nibble_row_group<V, Format, Group>(matrix, rows, first, factors, begin, end, y);
    if (begin == end) return;
  }
  add_row_group<V, Format, Group>(matrix, rows, first, factors, begin, end, y);
}

template <class V, class Format>
void add_row_ends(const pi_tensor& matrix, const Rows& rows, const float* factors, float* y) {
  const std::size_t rest = matrix.columns % kUnit;
  typename V::Floats sums[V::kPerUnit] = {};
  std::memcpy(sums, y + matrix.columns - rest, rest * sizeof(float));
  PaddedUnit<Format> padded;
  for (std::size_t i = 0; i < rows.count; ++i) {
    padded.fill(matrix, rows.start(matrix, i));
    Format::add_scaled(padded.bytes, 0, V::splat(factors[i]), sums);
  }
  std::memcpy(y + matrix.columns - rest, sums, rest * sizeof(float));
}

template <class V, class Format>
void add_rows(const pi_tensor& matrix, const Rows& rows, const float* factors, std::size_t begin, std::size_t end,
              float* y) {
  constexpr std::size_t kGroup = 4;
  std::size_t first = 0;
  if constexpr (!requires { requires Format::kIsRare; }) {
    for (; first + kGroup <= rows.count; first += kGroup) {
      add_row_group_quickly<V, Format, kGroup>(matrix, rows, first, factors, begin / kUnit, end / kUnit, y);
    }
  }
  for (; first < rows.count; ++first) {
    add_row_group_quickly<V, Format, 1>(matrix, rows, first, factors, begin / kUnit, end / kUnit, y);
  }
  // Quantised rows always end with a unit.
  if constexpr (requires { Format::kValueBytes; }) {
    if (end % kUnit != 0) add_row_ends<V, Format>(matrix, rows, factors, y);
  }
}

}  // namespace powerinfer::cpu
