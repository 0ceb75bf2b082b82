#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "plugins/emulated/kernel_calls.hpp"
#include "plugins/gpu/driver.hpp"
#include "plugins/runtime/grid.hpp"

// The kernels' language, on the CPU. plugins/runtime/device_code.hpp says what each name means.
#define PI_DEVICE inline
// A stream's thread runs one block at a time.
#define PI_SHARED static thread_local
#define PI_UNROLL
#define PI_NO_UNROLL

namespace powerinfer::gpu {
namespace emulated {

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class Value>
constexpr bool kShuffles =
    std::is_same_v<Value, float> || std::is_same_v<Value, int> || std::is_same_v<Value, unsigned>;

}  // namespace emulated

inline unsigned thread_index() { return emulated::running().fiber->thread; }
inline unsigned block_x() { return emulated::running().block.x; }
inline unsigned block_y() { return emulated::running().block.y; }
inline unsigned block_z() { return emulated::running().block.z; }
inline unsigned grid_x() { return emulated::running().grid.x; }
inline unsigned grid_y() { return emulated::running().grid.y; }
inline unsigned grid_z() { return emulated::running().grid.z; }
inline unsigned warp_size() { return emulated::running().warp_size; }

[[gnu::always_inline]] inline void sync_block(emulated::Site site = emulated::here()) {
  switch_to(emulated::running(), arrive_at_barrier(emulated::running(), site));
}

template <class Value>
[[gnu::always_inline]] inline Value shuffle(Value value, unsigned lane, emulated::Site site = emulated::here()) {
  static_assert(emulated::kShuffles<Value>);
  switch_to(emulated::running(),
            arrive_at_warp_call(emulated::running(), emulated::same_bits<std::uint32_t>(value), site));
  return emulated::same_bits<Value>(emulated::running().offers[lane & (warp_size() - 1)]);
}

template <class Value>
[[gnu::always_inline]] inline Value shuffle_xor(Value value, unsigned mask, emulated::Site site = emulated::here()) {
  const Value other = shuffle(value, thread_index() ^ mask, site);
  // The vendors disagree about a mask that leaves the warp.
  return mask < warp_size() ? other : emulated::same_bits<Value>(~0U);
}

[[gnu::always_inline]] inline std::uint64_t ballot(bool vote, emulated::Site site = emulated::here()) {
  switch_to(emulated::running(), arrive_at_warp_call(emulated::running(), vote ? 1 : 0, site));
  return emulated::running().votes;
}

inline int count_ones(std::uint64_t bits) { return __builtin_popcountll(bits); }
inline float float_from_bits(std::uint32_t bits) { return emulated::same_bits<float>(bits); }
inline std::uint32_t bits_of(float value) { return emulated::same_bits<std::uint32_t>(value); }

inline std::uint32_t pick_bytes(std::uint32_t first_four, std::uint32_t last_four, std::uint32_t numbers) {
  const std::uint64_t bytes = first_four | std::uint64_t{last_four} << 32;
  std::uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= static_cast<std::uint32_t>(bytes >> (numbers >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return picked;
}

#ifdef __F16C__
inline int dot4(int a, int b, int sum) {
  const __m128i pairs =
      _mm_madd_epi16(_mm_cvtepi8_epi16(_mm_cvtsi32_si128(a)), _mm_cvtepi8_epi16(_mm_cvtsi32_si128(b)));
  const auto both = static_cast<std::uint64_t>(_mm_cvtsi128_si64(pairs));
  return static_cast<int>(static_cast<std::uint32_t>(both + (both >> 32) + sum));
}
inline float half_to_float(std::uint16_t half) { return _cvtsh_ss(half); }
inline std::uint16_t float_to_half(float value) { return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); }
#else
inline int dot4(int a, int b, int sum) {
  auto total = static_cast<unsigned>(sum);
  for (int bit = 0; bit < 32; bit += 8)
    total += static_cast<std::int8_t>(a >> bit) * static_cast<std::int8_t>(b >> bit);
  return static_cast<int>(total);
}
// On ARM, GCC 12 has only the older name in C++.
#ifdef __aarch64__
using HalfFloat = __fp16;
#else
using HalfFloat = _Float16;
#endif
inline float half_to_float(std::uint16_t half) { return emulated::same_bits<HalfFloat>(half); }
inline std::uint16_t float_to_half(float value) {
  return emulated::same_bits<std::uint16_t>(static_cast<HalfFloat>(value));
}
#endif

inline unsigned atomic_add(unsigned* sum, unsigned term) { return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED); }
inline unsigned long long atomic_add(unsigned long long* sum, unsigned long long term) {
  return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}
inline void fence_device() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
inline void fence_system() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
using emulated::load_acquire;
using emulated::nanoseconds;
using emulated::store_release;
inline void pause() { switch_to(emulated::running(), arrive_at_pause(emulated::running())); }

template <class Kernel>
void launch_kernel(driver::Stream* stream, Grid grid, const Kernel& kernel) {
  require_launchable<Kernel>();
  const emulated::KernelBody body = [](const void* arguments) { (*static_cast<const Kernel*>(arguments))(); };
  emulated::launch(stream, {body, std::make_shared<Kernel>(kernel), grid, Kernel::kThreads});
}

}  // namespace powerinfer::gpu
