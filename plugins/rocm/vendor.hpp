#pragma once

#include <hip/hip_runtime.h>

#define PI_KERNEL_ARGUMENT
// HIP's second bound counts something else.
#define PI_KERNEL_BOUNDS(threads, blocks) __launch_bounds__(threads)

#include "plugins/runtime/device_code.hpp"

// This has never run on a GPU.
namespace powerinfer::gpu {

// Old compilers do not name the card's family, and new ones do not give the size of a warp.
#if __clang_major__ < 17
PI_DEVICE constexpr unsigned warp_size() { return __AMDGCN_WAVEFRONT_SIZE; }
#elif defined(__GFX8__) || defined(__GFX9__)
PI_DEVICE constexpr unsigned warp_size() { return 64; }
#else
PI_DEVICE constexpr unsigned warp_size() { return 32; }
#endif

// A warp's lanes run in step, so these need none of the _sync forms, which ROCm 5 lacks.
template <class Value>
PI_DEVICE Value shuffle(Value value, unsigned lane) {
  return __shfl(value, static_cast<int>(lane % warp_size()), warp_size());
}

template <class Value>
PI_DEVICE Value shuffle_xor(Value value, unsigned mask) {
  return __shfl_xor(value, static_cast<int>(mask), warp_size());
}

PI_DEVICE std::uint64_t ballot(bool vote) { return __ballot(vote); }

// ROCm's library picks the card's instruction, or works without one.
PI_DEVICE int dot4(int a, int b, int sum) {
  return amd_mixed_dot(char4(a, a >> 8, a >> 16, a >> 24), char4(b, b >> 8, b >> 16, b >> 24), sum, false);
}

// The instruction takes each number in a byte, and the last four first.
PI_DEVICE std::uint32_t pick_bytes(std::uint32_t first_four, std::uint32_t last_four, std::uint32_t numbers) {
  const std::uint32_t pairs = (numbers & 0xFF) | (numbers & 0xFF00) << 8;
  return __builtin_amdgcn_perm(last_four, first_four, (pairs | pairs << 4) & 0x07070707);
}

PI_DEVICE float half_to_float(std::uint16_t half) { return __builtin_bit_cast(_Float16, half); }
PI_DEVICE std::uint16_t float_to_half(float value) {
  return __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(value));
}

// These have the system's scope.
PI_DEVICE std::uint32_t load_acquire(const std::uint32_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
PI_DEVICE void store_release(std::uint32_t* word, std::uint32_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

// The steady clock runs at 25 MHz from Vega to the MI200, and at 100 MHz on RDNA and from the MI300 on. ROCm 5.2 has no
// call that gives the rate.
PI_DEVICE std::uint64_t nanoseconds() {
#ifndef __HIP_DEVICE_COMPILE__
  return 0;  // The pass for the host only parses this, and ROCm 5 hides the clock from it.
#elif defined(__gfx900__) || defined(__gfx902__) || defined(__gfx904__) || defined(__gfx906__) || \
    defined(__gfx908__) || defined(__gfx909__) || defined(__gfx90a__) || defined(__gfx90c__) ||   \
    defined(__gfx9_generic__)
  return wall_clock64() * 40;
#else
  return wall_clock64() * 10;
#endif
}

PI_DEVICE void pause() { __builtin_amdgcn_s_sleep(2); }

}  // namespace powerinfer::gpu
