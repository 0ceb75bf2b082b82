// Moving rows, on the device and between it and the host.
#include <algorithm>

#include "plugins/gpu/kernels/common.hpp"

namespace powerinfer::gpu {
namespace {

constexpr uint32_t kCopyThreads = 128;
constexpr uint32_t kCopyBatch = 4;

// A grid's x is the row, and its y the stretch of columns.
PI_DEVICE void copy_stretch(const Transfer& transfer, float factor = 1) {
  const uint32_t row = block_x();
  if (row >= *transfer.count.actual) return;
  const uint32_t source = transfer.sources != nullptr ? transfer.sources[row] : row;
  const float* from = transfer.from + std::size_t{source} * transfer.from_stride;
  in_batches<kCopyBatch>(
      block_y() * kCopyThreads + thread_index(), transfer.width, grid_y() * kCopyThreads,
      [&](uint32_t column) { return from[column]; },
      [&](uint32_t column, float value) { put(transfer.to, row, column, value * factor); });
}

uint32_t stretches_of(const Transfer& transfer) { return blocks_for(transfer.width, kCopyThreads * kCopyBatch); }

struct CopyRows : Transfer {
  static constexpr unsigned kThreads = kCopyThreads;
  PI_DEVICE void operator()() const { copy_stretch(*this); }
};

struct ScaleRows : Scale {
  static constexpr unsigned kThreads = kCopyThreads;
  PI_DEVICE void operator()() const {
    copy_stretch(*this, row_factors.data != nullptr ? factor * *row_of(row_factors, block_x()) : factor);
  }
};

struct PublishRows : Publish {
  static constexpr unsigned kThreads = kCopyThreads;

  PI_DEVICE void operator()() const {
    if (header->stopped != 0) return;
    if (block_z() < part_count) copy_stretch(parts[block_z()]);
    if (reports && thread_index() + block_x() + block_y() + block_z() == 0) signals->tally = header->tally;
    if (sent == 0) return;
    fence_system();
    if (arrives_last(&header->ticket, grid_x() * grid_y() * grid_z()) && thread_index() == 0) {
      store_release(&signals->sent, sent);
    }
  }
};

struct AwaitMessage : Await {
  static constexpr unsigned kThreads = 64;

  PI_DEVICE void operator()() const {
    if (thread_index() != 0 || header->stopped != 0) return;
    const uint64_t start = nanoseconds();
    while (load_acquire(&signals->given) < given) {
      const bool abandoned = load_acquire(&signals->abandoned) != 0;
      if (abandoned || nanoseconds() - start > patience_ns) {
        header->stopped = 1;
        header->token_count = header->output_count = 0;
        if (!abandoned) store_release(&signals->timed_out, 1);
        return;
      }
      pause();
    }
  }
};

struct SweepMemory : Sweep {
  static constexpr unsigned kThreads = 256;

  PI_DEVICE void operator()() const {
    uint32_t seen = 0;
    in_batches<4>(
        block_x() * kThreads + thread_index(), static_cast<uint32_t>(bytes / sizeof(Words)), grid_x() * kThreads,
        [&](uint32_t i) { return load<Words>(data, i); },
        [&](uint32_t /*i*/, const Words& words) { seen |= words.at[0] | words.at[1] | words.at[2] | words.at[3]; });
    // This never happens, but the compiler cannot know, so it keeps the loads.
    if (seen != 0) *data = 0;
  }
};

}  // namespace

void enqueue(const Queue& queue, const Transfer& transfer) {
  launch_kernel(queue.stream, Grid{transfer.count.most, stretches_of(transfer)}, CopyRows{transfer});
}

void enqueue(const Queue& queue, const Scale& scale) {
  launch_kernel(queue.stream, Grid{scale.count.most, stretches_of(scale)}, ScaleRows{scale});
}

void enqueue(const Queue& queue, const Publish& publish) {
  uint32_t rows = 1;
  uint32_t stretches = 1;
  for (uint32_t i = 0; i < publish.part_count; ++i) {
    rows = std::max(rows, publish.parts[i].count.most);
    stretches = std::max(stretches, stretches_of(publish.parts[i]));
  }
  launch_kernel(queue.stream, Grid{rows, stretches, std::max(publish.part_count, 1U)}, PublishRows{publish});
}

void enqueue(const Queue& queue, const Await& await) { launch_kernel(queue.stream, Grid{1}, AwaitMessage{await}); }

void enqueue(const Queue& queue, const Sweep& sweep) {
  launch_kernel(queue.stream, Grid{8 * queue.multiprocessors}, SweepMemory{sweep});
}

}  // namespace powerinfer::gpu
