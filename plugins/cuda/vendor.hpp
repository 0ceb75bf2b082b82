#pragma once

// Lets a kernel index its own arrays where they are, with no copy for each thread.
#define PI_KERNEL_ARGUMENT __grid_constant__
#define PI_KERNEL_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)

#include "plugins/runtime/device_code.hpp"

// This has never run on a GPU.
namespace powerinfer::gpu {

constexpr unsigned kEveryLane = 0xffffffff;

PI_DEVICE constexpr unsigned warp_size() { return 32; }

template <class Value>
PI_DEVICE Value shuffle(Value value, unsigned lane) {
  return __shfl_sync(kEveryLane, value, static_cast<int>(lane));
}

template <class Value>
PI_DEVICE Value shuffle_xor(Value value, unsigned mask) {
  return __shfl_xor_sync(kEveryLane, value, static_cast<int>(mask));
}

PI_DEVICE std::uint64_t ballot(bool vote) { return __ballot_sync(kEveryLane, vote); }
PI_DEVICE int dot4(int a, int b, int sum) { return __dp4a(a, b, sum); }

PI_DEVICE std::uint32_t pick_bytes(std::uint32_t first_four, std::uint32_t last_four, std::uint32_t numbers) {
  return __byte_perm(first_four, last_four, numbers & 0x7777);
}

PI_DEVICE float half_to_float(std::uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

PI_DEVICE std::uint16_t float_to_half(float value) {
  std::uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

PI_DEVICE std::uint32_t load_acquire(const std::uint32_t* word) {
  std::uint32_t value;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

PI_DEVICE void store_release(std::uint32_t* word, std::uint32_t value) {
  asm volatile("st.release.sys.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

PI_DEVICE std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

PI_DEVICE void pause() { __nanosleep(100); }

}  // namespace powerinfer::gpu
