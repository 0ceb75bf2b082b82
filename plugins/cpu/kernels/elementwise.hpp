#pragma once

#include <algorithm>
#include <cmath>

#include "plugins/cpu/kernels/vectors.hpp"

namespace powerinfer::cpu {

template <class V, class Function>
void map_floats(float* x, std::size_t count, Function function) {
  for (std::size_t i = 0; i < count; i += V::kLanes) {
    V::store_some(x + i, function(V::load_some(x + i, count - i)), count - i);
  }
}

// cap * tanh(x / cap)
template <class V>
POWERINFER_INLINE inline typename V::Floats soft_capped(typename V::Floats x, float cap) {
  const auto ratio = x * (1 / cap);
  const auto square = ratio * ratio;
  // Near zero, the form with an exponential would cancel its own digits.
  auto series = V::splat(62.0F / 2835);
  for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) series = V::fma(series, square, V::splat(term));
  return square < 0.0625F ? x * series : cap - 2 * cap / (V::exp(2 * ratio) + 1);
}

// Every activation lets a NaN through, so that a broken model shows in its logits.
template <class V>
void activate(std::uint32_t activation, float threshold, float* x, std::size_t count) {
  using Floats = typename V::Floats;
  switch (activation) {
    case PI_RELU:
      return map_floats<V>(x, count, [threshold](Floats v) { return v <= threshold ? Floats{} : v; });
    case PI_RELU_SQUARED:
      return map_floats<V>(x, count, [](Floats v) { return v <= 0 ? Floats{} : v * v; });
    case PI_SILU:
      return map_floats<V>(x, count, [](Floats v) { return v / (1 + V::exp(-v)); });
    case PI_GELU_TANH:
      // (1 + tanh z) / 2 is the logistic function of 2z.
      return map_floats<V>(x, count,
                           [](Floats v) { return v / (1 + V::exp(-1.59576912F * (v + 0.044715F * v * v * v))); });
    case PI_GELU:
      for (std::size_t i = 0; i < count; ++i) x[i] *= 0.5F * erfcf(x[i] * -0.70710678F);
      return;
    case PI_SIGMOID:
      return map_floats<V>(x, count, [](Floats v) { return 1 / (1 + V::exp(-v)); });
    case PI_CLAMPED_SWISH:
      return map_floats<V>(x, count, [threshold](Floats v) {
        v = v > threshold ? V::splat(threshold) : v;
        return v / (1 + V::exp(-1.702F * v));
      });
    case PI_CLAMPED_PLUS_ONE:
      return map_floats<V>(x, count, [threshold](Floats v) {
        v = v > threshold ? V::splat(threshold) : v;
        return 1 + (v < -threshold ? V::splat(-threshold) : v);
      });
    case kSoftCap:
      return map_floats<V>(x, count, [threshold](Floats v) { return soft_capped<V>(v, threshold); });
    default:
      return;
  }
}

template <class V>
void normalize(const float* x, std::size_t count, bool centre, float epsilon, const float* weight, const float* bias,
               float* y) {
  using Floats = typename V::Floats;
  Floats total{};
  for (std::size_t i = 0; centre && i < count; i += V::kLanes) total += V::load_some(x + i, count - i);
  const float mean = V::sum(total) / static_cast<float>(count);
  Floats squares{};
  for (std::size_t i = 0; i < count; i += V::kLanes) {
    Floats deviation = V::load_some(x + i, count - i) - mean;
    if (count - i < V::kLanes)
      deviation = V::lane_numbers() < static_cast<std::uint32_t>(count - i) ? deviation : Floats{};
    squares = V::fma(deviation, deviation, squares);
  }
  const float variance = V::sum(squares) / static_cast<float>(count);
  // A sum that overflowed would scale everything to a plausible zero.
  const float scale = variance < INFINITY ? 1 / sqrtf(variance + epsilon) : NAN;
  for (std::size_t i = 0; i < count; i += V::kLanes) {
    const std::size_t left = count - i;
    const Floats offset = bias != nullptr ? V::load_some(bias + i, left) : Floats{};
    V::store_some(y + i, V::fma((V::load_some(x + i, left) - mean) * scale, V::load_some(weight + i, left), offset),
                  left);
  }
}

// Bit i: whether values[i] passes, for up to 64 values. Bits from `count` on mean nothing.
template <class V, class Test>
POWERINFER_INLINE inline std::uint64_t passing_bits(const float* values, std::size_t count, Test test) {
  if constexpr (V::kWorksOnBytes) {
    if (count == 64) {
      typename V::Ints masks[16];
      for (std::size_t i = 0; i < 16; ++i) masks[i] = test(load<typename V::Floats>(values + 4 * i));
      return V::bits_of_masks(masks);
    }
  }
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < count; i += V::kLanes)
    bits |= V::sign_bits(test(V::load_some(values + i, count - i))) << i;
  return bits;
}

// Which neurons pass cannot be predicted, so this branches once for 64 of them.
template <class V, class Test>
std::size_t list_where(const float* values, std::size_t begin, std::size_t end, std::uint32_t* list, Test test) {
  constexpr std::size_t kBits = 64;
  std::size_t count = 0;
  for (; begin < end; begin += kBits) {
    const std::size_t left = std::min(end - begin, kBits);
    std::uint64_t bits = passing_bits<V>(values + begin, left, test);
    for (bits &= UINT64_MAX >> (kBits - left); bits != 0; bits &= bits - 1) {
      list[count++] = static_cast<std::uint32_t>(begin + __builtin_ctzll(bits));
    }
  }
  return count;
}

template <class V>
std::size_t list_at_least(const float* values, std::size_t begin, std::size_t end, float threshold,
                          std::uint32_t* list) {
  return list_where<V>(values, begin, end, list, [threshold](typename V::Floats v) { return v >= threshold; });
}

template <class V>
std::size_t list_nonzero(const float* values, std::size_t begin, std::size_t end, std::uint32_t* list) {
  return list_where<V>(values, begin, end, list, [](typename V::Floats v) { return v != 0; });
}

template <class V>
void to_halves(const float* x, std::size_t count, Half* halves) {
  std::size_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) V::store_halves(halves + i, load<typename V::Floats>(x + i));
  if (i == count) return;
  Half last[V::kLanes];
  V::store_halves(last, V::load_some(x + i, count - i));
  std::memcpy(halves + i, last, (count - i) * sizeof(Half));
}

template <class V>
std::int32_t read_memory(const std::uint8_t* bytes, std::size_t count, std::size_t streams) {
  using Ints = typename V::Ints;
  const std::size_t run = count / streams;
  const std::size_t lead = streams <= 2 ? kStreamLead / streams : 4 * kCacheLine;
  Ints digest{};
  for (std::size_t at = 0; at < run; at += kCacheLine) {
    for (const std::uint8_t* line = bytes + at; line < bytes + count; line += run) {
      prefetch<kCacheLine>(line + lead);
      for (std::size_t i = 0; i < kCacheLine; i += sizeof(Ints)) digest ^= load<Ints>(line + i);
    }
  }
  return V::spread_max(digest)[0];
}

}  // namespace powerinfer::cpu
