#pragma once

#include <math.h>

#include <cstdint>

#include "plugins/runtime/launch.hpp"

// The language that plugins/gpu/kernels is written in. Here is what CUDA and ROCm spell alike; each one's vendor.hpp
// defines the rest, and the PI_KERNEL macros. None of it has run on a GPU.
#define PI_DEVICE __device__ __forceinline__
// A block's variable, whose contents are undefined when the block starts. A kernel may have 48 KiB of them.
#define PI_SHARED __shared__
#define PI_UNROLL _Pragma("unroll")
#define PI_NO_UNROLL _Pragma("unroll 1")

namespace powerinfer::gpu {

// Blocks have one dimension.
PI_DEVICE unsigned thread_index() { return threadIdx.x; }
PI_DEVICE unsigned block_x() { return blockIdx.x; }
PI_DEVICE unsigned block_y() { return blockIdx.y; }
PI_DEVICE unsigned block_z() { return blockIdx.z; }
PI_DEVICE unsigned grid_x() { return gridDim.x; }
PI_DEVICE unsigned grid_y() { return gridDim.y; }
PI_DEVICE unsigned grid_z() { return gridDim.z; }

// Every thread that has not returned must reach it.
PI_DEVICE void sync_block() { __syncthreads(); }

// Every lane of the warp must reach each of these, and shuffle(value, lane) and shuffle_xor(value, mask), which take a
// float, an int or an unsigned. warp_size() is 32 or 64; when emulated it is not a constant.
PI_DEVICE std::uint64_t ballot(bool vote);

PI_DEVICE int count_ones(std::uint64_t bits) { return static_cast<int>(__popcll(bits)); }
// sum plus the products of four pairs of signed bytes.
PI_DEVICE int dot4(int a, int b, int sum);
// Byte i of the result is that one of the eight whose number is in the low three bits of nibble i of `numbers`.
PI_DEVICE std::uint32_t pick_bytes(std::uint32_t first_four, std::uint32_t last_four, std::uint32_t numbers);
PI_DEVICE float half_to_float(std::uint16_t half);
// To the nearest, and in a tie to the even.
PI_DEVICE std::uint16_t float_to_half(float value);
PI_DEVICE float float_from_bits(std::uint32_t bits) { return __uint_as_float(bits); }
PI_DEVICE std::uint32_t bits_of(float value) { return __float_as_uint(value); }

// Each gives the old value.
PI_DEVICE unsigned atomic_add(unsigned* sum, unsigned term) { return atomicAdd(sum, term); }
PI_DEVICE unsigned long long atomic_add(unsigned long long* sum, unsigned long long term) {
  return atomicAdd(sum, term);
}
PI_DEVICE void fence_device() { __threadfence(); }
PI_DEVICE void fence_system() { __threadfence_system(); }
// These two are ordered with the host too.
PI_DEVICE std::uint32_t load_acquire(const std::uint32_t* word);
PI_DEVICE void store_release(std::uint32_t* word, std::uint32_t value);

PI_DEVICE std::uint64_t nanoseconds();
// For a loop that waits on the host or another stream. It must not wait on a thread of its own kernel.
PI_DEVICE void pause();

// A kernel may say how many of its blocks should fit on a multiprocessor. Left to guess, ptxas spills registers to fit
// one more.
template <class Kernel, class = void>
constexpr unsigned kResidentBlocksOf = 0;
template <class Kernel>
constexpr unsigned kResidentBlocksOf<Kernel, decltype(void(Kernel::kResidentBlocks))> = Kernel::kResidentBlocks;

template <class Kernel>
__global__ void PI_KERNEL_BOUNDS(Kernel::kThreads, kResidentBlocksOf<Kernel>)
    run_kernel(PI_KERNEL_ARGUMENT const Kernel kernel) {
  kernel();
}

// A kernel is a struct with `static constexpr unsigned kThreads` and `PI_DEVICE void operator()() const`.
template <class Kernel>
void launch_kernel(driver::Stream* stream, Grid grid, const Kernel& kernel) {
  require_launchable<Kernel>();
  runtime::launch(stream, reinterpret_cast<const void*>(&run_kernel<Kernel>), grid, Kernel::kThreads, &kernel);
}

}  // namespace powerinfer::gpu
