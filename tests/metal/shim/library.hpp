#pragma once

#include <bit>
#include <cfloat>
#include <cmath>

#include "daemon/prepare/half.hpp"
#include "plugins/emulated/kernel_calls.hpp"

// What the kernels use of Metal's standard library, for threads that are fibers.
namespace metal {

struct half {
  half() = default;
  explicit half(float value) {
    const bool fits = std::fabs(value) < powerinfer::kF16Overflow;
    bits = fits ? powerinfer::narrow_to_f16(value) : std::isnan(value) ? 0x7E00 : value < 0 ? 0xFC00 : 0x7C00;
  }
  explicit operator float() const { return powerinfer::widen_f16(bits); }

  std::uint16_t bits;
};

}  // namespace metal

#include "tests/metal/vectors.hpp"

namespace metal {

namespace fibers = powerinfer::gpu::emulated;

constexpr uint kSimdWidth = 32;

inline uint min(uint a, uint b) { return a < b ? a : b; }
inline float max(float a, float b) { return a < b || std::isnan(a) ? b : a; }
inline float fabs(float x) { return std::fabs(x); }
inline float rint(float x) { return std::rint(x); }
inline bool isfinite(float x) { return std::isfinite(x); }
inline float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

namespace precise {
inline float exp(float x) { return std::exp(x); }
inline float sqrt(float x) { return std::sqrt(x); }
// As at its worst on a GPU, where it is made of exponentials that overflow.
inline float tanh(float x) { return std::fabs(x) > 44 ? NAN : std::tanh(x); }
}  // namespace precise

template <class To, class From>
inline To as_type(From from) {
  return std::bit_cast<To>(from);
}

struct atomic_uint {
  uint value;
};
enum memory_order { memory_order_relaxed };

// A command buffer's fibers share one thread.
inline void atomic_fetch_add_explicit(atomic_uint* sum, uint term, memory_order /*order*/) { sum->value += term; }

enum class mem_flags { mem_threadgroup };

inline uint own_lane() { return fibers::running().fiber->thread % kSimdWidth; }

[[gnu::always_inline]] inline void threadgroup_barrier(mem_flags /*flags*/, fibers::Site site = fibers::here()) {
  switch_to(fibers::running(), arrive_at_barrier(fibers::running(), site));
}

// Every lane's value, once all have come here. It is stricter than Metal, where some of them may stay away.
template <class T>
[[gnu::always_inline]] inline const uint* gather(T value, fibers::Site site) {
  switch_to(fibers::running(), arrive_at_warp_call(fibers::running(), as_type<uint>(value), site));
  return fibers::running().offers;
}

[[gnu::always_inline]] inline void simdgroup_barrier(mem_flags /*flags*/, fibers::Site site = fibers::here()) {
  gather(0U, site);
}

template <class T>
[[gnu::noinline]] T sum_of_lanes(const uint* offers) {
  T sums[4] = {};
  for (uint lane = 0; lane < kSimdWidth; lane += 4) {
    for (uint i = 0; i < 4; ++i) sums[i] += as_type<T>(offers[lane + i]);
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
[[gnu::always_inline]] inline T simd_sum(T value, fibers::Site site = fibers::here()) {
  return sum_of_lanes<T>(gather(value, site));
}

template <class T>
[[gnu::always_inline]] inline T simd_max(T value, fibers::Site site = fibers::here()) {
  const uint* offers = gather(value, site);
  T most = as_type<T>(offers[0]);
  for (uint lane = 1; lane < kSimdWidth; ++lane)
    most = most < as_type<T>(offers[lane]) ? as_type<T>(offers[lane]) : most;
  return most;
}

[[gnu::always_inline]] inline uint simd_min(uint value, fibers::Site site = fibers::here()) {
  return ~simd_max(~value, site);
}

[[gnu::always_inline]] inline uint simd_prefix_exclusive_sum(uint value, fibers::Site site = fibers::here()) {
  const uint* offers = gather(value, site);
  uint sum = 0;
  for (uint lane = 0, own = own_lane(); lane < own; ++lane) sum += offers[lane];
  return sum;
}

// A lane owns two neighbours in one row. One that is loaded also keeps their row and their columns, so that a product
// needs no exchange. That is why only a loaded matrix can be a factor: the others have NaN there.
struct simdgroup_float8x8 {
  float own[2];
  float row[8];
  float columns[8][2];
};

template <class T, int Columns, int Rows>
inline simdgroup_float8x8 make_filled_simdgroup_matrix(T value) {
  static_assert(std::is_same_v<T, float> && Columns == 8 && Rows == 8);
  return {{value, value}, {NAN}, {{NAN, NAN}}};
}

inline void simdgroup_load(simdgroup_float8x8& matrix, const float* from, ulong stride) {
  const float* row = from + own_lane() / 4 * stride;
  const uint column = own_lane() % 4 * 2;
  __builtin_memcpy(matrix.own, row + column, sizeof matrix.own);
  __builtin_memcpy(matrix.row, row, sizeof matrix.row);
#pragma GCC unroll 8
  for (uint i = 0; i < 8; ++i) __builtin_memcpy(matrix.columns[i], from + i * stride + column, sizeof matrix.own);
}

inline void simdgroup_store(const simdgroup_float8x8& matrix, float* to, ulong stride) {
  __builtin_memcpy(to + own_lane() / 4 * stride + own_lane() % 4 * 2, matrix.own, sizeof matrix.own);
}

inline void simdgroup_multiply_accumulate(simdgroup_float8x8& result, const simdgroup_float8x8& a,
                                          const simdgroup_float8x8& b, const simdgroup_float8x8& addend) {
  float first = addend.own[0];
  float second = addend.own[1];
#pragma GCC unroll 8
  for (uint i = 0; i < 8; ++i) {
    first += a.row[i] * b.columns[i][0];
    second += a.row[i] * b.columns[i][1];
  }
  result.own[0] = first;
  result.own[1] = second;
  result.row[0] = result.columns[0][0] = NAN;
}

}  // namespace metal
