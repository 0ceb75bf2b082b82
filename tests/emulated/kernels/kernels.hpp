#pragma once

#include <cstdint>

#include "plugins/gpu/driver.hpp"
#include "plugins/runtime/grid.hpp"

// Small kernels, right and wrong. Between them they use every name of the vendor layer, and every vendor compiles them.
namespace powerinfer::gpu::probes {

constexpr unsigned kBlockThreads = 192;

// Each thread adds 1 to its own element of `visits`, [z][y][x][thread]. Each block writes its number to its place in
// `order`, whose first element counts the blocks that have come.
void visit(driver::Stream* stream, Grid grid, unsigned* visits, unsigned* order);

// sums[block] is the sum of the block's values, by shuffles and shared variables.
void sum_blocks(driver::Stream* stream, unsigned blocks, const float* values, float* sums, bool with_barrier);

// out[thread] is the next thread's index, read from a shared variable with no barrier after the write.
void read_neighbour_unsafely(driver::Stream* stream, unsigned* out);

// out[block] is what the block found in a shared variable, before setting that to 1.
void read_shared_unset(driver::Stream* stream, unsigned blocks, float* out);

struct WarpView {
  unsigned warp_size;
  unsigned from_lane_5;  // that lane's thread index
  int from_partner;      // minus the thread index of the lane whose number differs in bit 1
  std::uint64_t thirds;  // the lanes whose thread index is a multiple of 3
  int count_of_thirds;
};
void view_warps(driver::Stream* stream, WarpView* views);

struct Arithmetic {
  int a, b, sum;
  float value;
  std::uint32_t picked;
  std::uint16_t half;
  unsigned long long total;
};
// Sets sum to dot4(a, b, sum), picked to pick_bytes(a, b, picked), half and value to minus value rounded to a half, and
// adds 2^32 for each thread to total.
void calculate(driver::Stream* stream, Arithmetic* numbers);

enum class Divergence { kLaneReturns, kLaneAtBarrier, kTwoWarpCalls, kTwoBarriers, kThreadsReturnBeforeBarrier };
void diverge(driver::Stream* stream, Divergence how, unsigned* survivors);

struct Mailbox {
  std::uint32_t asked, answered;
  unsigned question, answer;
};
// Waits until `asked` is not 0, then answers with twice the question. It gives up after a minute.
void answer(driver::Stream* stream, Mailbox* mailbox);

}  // namespace powerinfer::gpu::probes
