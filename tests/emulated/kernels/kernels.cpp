#include "tests/emulated/kernels/kernels.hpp"

#include POWERINFER_VENDOR_HEADER

namespace powerinfer::gpu::probes {
namespace {

struct Visit {
  static constexpr unsigned kThreads = kBlockThreads;
  unsigned* visits;
  unsigned* order;

  PI_DEVICE void operator()() const {
    if (block_z() >= grid_z()) return;
    const unsigned block = (block_z() * grid_y() + block_y()) * grid_x() + block_x();
    ++visits[block * kThreads + thread_index()];
    if (thread_index() == 0) order[1 + atomic_add(order, 1U)] = block;
  }
};

template <bool kWithBarrier>
struct SumBlocks {
  static constexpr unsigned kThreads = kBlockThreads;
  const float* values;
  float* sums;

  PI_DEVICE void operator()() const {
    PI_SHARED float of_warp[kThreads / 32];
    float sum = values[block_x() * kThreads + thread_index()];
    PI_UNROLL
    for (unsigned mask = warp_size() / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    if (thread_index() % warp_size() == 0) of_warp[thread_index() / warp_size()] = sum;
    if (kWithBarrier) sync_block();
    if (thread_index() != 0) return;
    PI_NO_UNROLL
    for (unsigned warp = 1; warp < kThreads / warp_size(); ++warp) sum += of_warp[warp];
    sums[block_x()] = sum;
  }
};

struct ReadNeighbour {
  static constexpr unsigned kThreads = kBlockThreads;
  unsigned* out;

  PI_DEVICE void operator()() const {
    PI_SHARED unsigned indices[kThreads];
    indices[thread_index()] = thread_index();
    out[thread_index()] = indices[thread_index() ^ 1];
  }
};

struct ReadShared {
  static constexpr unsigned kThreads = 64;
  float* out;

  PI_DEVICE void operator()() const {
    PI_SHARED float values[2048];
    if (thread_index() == 0) out[block_x()] = values[block_x() % 2 * 2047];
    sync_block();
    for (unsigned i = thread_index(); i < 2048; i += kThreads) values[i] = 1;
  }
};

struct ViewWarps {
  static constexpr unsigned kThreads = kBlockThreads;
  WarpView* views;

  PI_DEVICE void operator()() const {
    const unsigned from_lane = shuffle(thread_index(), 5);
    const int from_partner = shuffle_xor(-static_cast<int>(thread_index()), 2);
    const std::uint64_t thirds = ballot(thread_index() % 3 == 0);
    views[thread_index()] = {warp_size(), from_lane, from_partner, thirds, count_ones(thirds)};
  }
};

struct Calculate {
  static constexpr unsigned kThreads = 64;
  Arithmetic* numbers;

  PI_DEVICE void operator()() const {
    atomic_add(&numbers->total, 1ULL << 32);
    fence_device();
    if (thread_index() != 0) return;
    numbers->sum = dot4(numbers->a, numbers->b, numbers->sum);
    numbers->picked = pick_bytes(numbers->a, numbers->b, numbers->picked);
    numbers->half = float_to_half(float_from_bits(bits_of(numbers->value) ^ 0x80000000U));
    numbers->value = half_to_float(numbers->half);
  }
};

struct Diverge {
  static constexpr unsigned kThreads = kBlockThreads;
  Divergence how;
  unsigned* survivors;

  PI_DEVICE void operator()() const {
    const bool odd_one = thread_index() == 70;
    unsigned count = 1;
    if (how == Divergence::kTwoBarriers) {
      if (thread_index() < 64) sync_block();
      if (thread_index() >= 64) sync_block();
    } else if (how == Divergence::kThreadsReturnBeforeBarrier) {
      if (thread_index() != 70) return;
      sync_block();
    } else if (!odd_one) {
      count = shuffle(count, 0);
    } else if (how == Divergence::kLaneAtBarrier) {
      sync_block();
    } else if (how == Divergence::kTwoWarpCalls) {
      count = shuffle(count, 1);
    }
    atomic_add(survivors, count);
  }
};

struct Answer {
  static constexpr unsigned kThreads = 64;
  Mailbox* mailbox;

  PI_DEVICE void operator()() const {
    if (thread_index() == 0) {
      const std::uint64_t start = nanoseconds();
      while (load_acquire(&mailbox->asked) == 0 && nanoseconds() - start < 60'000'000'000) pause();
    }
    sync_block();
    if (thread_index() == 1) mailbox->answer = 2 * mailbox->question;
    fence_system();
    sync_block();
    if (thread_index() == 2) store_release(&mailbox->answered, 1);
  }
};

}  // namespace

void visit(driver::Stream* stream, Grid grid, unsigned* visits, unsigned* order) {
  launch_kernel(stream, grid, Visit{visits, order});
}

void sum_blocks(driver::Stream* stream, unsigned blocks, const float* values, float* sums, bool with_barrier) {
  if (with_barrier)
    launch_kernel(stream, Grid{blocks}, SumBlocks<true>{values, sums});
  else
    launch_kernel(stream, Grid{blocks}, SumBlocks<false>{values, sums});
}

void read_neighbour_unsafely(driver::Stream* stream, unsigned* out) {
  launch_kernel(stream, Grid{1}, ReadNeighbour{out});
}

void read_shared_unset(driver::Stream* stream, unsigned blocks, float* out) {
  launch_kernel(stream, Grid{blocks}, ReadShared{out});
}

void view_warps(driver::Stream* stream, WarpView* views) { launch_kernel(stream, Grid{1}, ViewWarps{views}); }
void calculate(driver::Stream* stream, Arithmetic* numbers) { launch_kernel(stream, Grid{1}, Calculate{numbers}); }

void diverge(driver::Stream* stream, Divergence how, unsigned* survivors) {
  launch_kernel(stream, Grid{1}, Diverge{how, survivors});
}

void answer(driver::Stream* stream, Mailbox* mailbox) { launch_kernel(stream, Grid{1}, Answer{mailbox}); }

}  // namespace powerinfer::gpu::probes
