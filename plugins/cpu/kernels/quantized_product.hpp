#pragma once

#include <algorithm>

#include "plugins/cpu/kernels/vectors.hpp"

// Quantised weights times 8-bit activations, straight from the file's layout. Each lane works on one row, so any rows
// can share a pass, no sum crosses lanes, and a block that has been unpacked serves every token of the tile.
namespace powerinfer::cpu {

template <class V>
void quantize(const float* x, std::size_t count, QuantizedUnit* units, std::size_t stride) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  for (; count >= kUnit; count -= kUnit, x += kUnit, units += stride) {
    // Compared as integers, a NaN is the largest magnitude, so it reaches the scale and from there the result.
    Ints largest{};
    for (std::size_t i = 0; i < V::kPerUnit; ++i) {
      const Ints magnitude = load<Ints>(x + i * V::kLanes) & 0x7FFFFFFF;
      largest = magnitude > largest ? magnitude : largest;
    }
    const auto peak = as<Floats>(V::spread_max(largest));
    const Floats inverse = peak > 1e-30F ? 127.0F / peak : Floats{};
    Ints halves[2] = {};
    for (std::size_t i = 0; i < V::kPerUnit; ++i) {
      const Floats shifted = load<Floats>(x + i * V::kLanes) * inverse + V::kRounder;
      const Ints steps = as<Ints>(as<typename V::Words>(shifted) << 24) >> 24;
      V::store_i8(units->steps + i * V::kLanes, steps);
      halves[2 * i / V::kPerUnit] += steps;
    }
    const auto first = static_cast<float>(V::sum(halves[0]));
    const auto second = static_cast<float>(V::sum(halves[1]));
    const float scale = peak[0] / 127;
    units->scale = scale;
    units->sum_times_minus_8 = -8 * scale * (first + second);
    units->half_sums_times_minus_32[0] = -32 * scale * first;
    units->half_sums_times_minus_32[1] = -32 * scale * second;
  }
}

// Unpacks every block of rows [first, first + kLanes), and meanwhile prefetches the next kLanes rows, one after the
// other: memory is faster read in order than in kLanes streams. Lanes past the end repeat the last row.
template <class V, class Format, class Visit>
POWERINFER_INLINE inline void sweep_rows(const pi_tensor& matrix, const Rows& rows, std::size_t first, Visit visit) {
  constexpr std::size_t kSweepBytes = V::kLanes * Format::kBlockBytes;
  const std::uint8_t* starts[V::kLanes];
  for (std::size_t i = 0; i < V::kLanes; ++i) starts[i] = rows.start(matrix, std::min(first + i, rows.count - 1));
  const std::size_t blocks = matrix.row_bytes / Format::kBlockBytes;
  const std::size_t parts = rows.list != nullptr ? V::kLanes : 1;
  std::size_t block = 0;
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t next = first + V::kLanes + part;
    const std::uint8_t* ahead = rows.start(matrix, next < rows.count ? next : first);
    for (const std::size_t end = (part + 1) * blocks / parts; block < end; ++block, ahead += kSweepBytes) {
      prefetch<kSweepBytes>(ahead);
      Format::unpack(starts, block, visit);
    }
  }
}

template <class V, class Format>
void multiply_one_token(const pi_tensor& matrix, const Rows& rows, const QuantizedUnit* x, float* y) {
  for (std::size_t first = 0; first < rows.count; first += V::kLanes) {
    typename V::Floats sum{};
    sweep_rows<V, Format>(matrix, rows, first,
                          [&](std::size_t unit, const auto& step) POWERINFER_INLINE { sum = step(sum, x[unit]); });
    V::store_some(y + first, sum, rows.count - first);
  }
}

template <class V, class Format>
void multiply_quantized(const pi_tensor& matrix, const Rows& rows, const void* packed, std::size_t tokens, float* y,
                        std::size_t y_stride) {
  const auto* x = static_cast<const QuantizedUnit*>(packed);
  if (tokens == 1) return multiply_one_token<V, Format>(matrix, rows, x, y);
  typename V::Floats sums[kTileTokens];
  for (std::size_t first = 0; first < rows.count; first += V::kLanes) {
    for (std::size_t token = 0; token < tokens; ++token) sums[token] = typename V::Floats{};
    sweep_rows<V, Format>(matrix, rows, first, [&](std::size_t unit, const auto& step) POWERINFER_INLINE {
      const QuantizedUnit* column = x + unit * tokens;
      for (std::size_t token = 0; token < tokens; ++token) sums[token] = step(sums[token], column[token]);
    });
    for (std::size_t token = 0; token < tokens; ++token) {
      V::store_some(y + token * y_stride + first, sums[token], rows.count - first);
    }
  }
}

}  // namespace powerinfer::cpu
