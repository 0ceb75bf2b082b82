#include "plugins/cpu/copies.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

namespace powerinfer::cpu {
namespace {

// Of all models: promised to copies, and not yet taken from the system.
std::atomic<std::uint64_t> promised_bytes = 0;

bool can_interleave(const Matrix& matrix) {
  return (matrix.flags & PI_TENSOR_WHOLE) != 0 && matrix.kernels->interleave != nullptr &&
         matrix.rows % kInterleaveGrain == 0 && matrix.expert_rows % kInterleaveGrain == 0 &&
         matrix.columns % kUnit == 0 && matrix.row_bytes == matrix.data_bytes();
}

}  // namespace

Copies::Copies(std::span<Matrix> matrices) {
  std::uint64_t all_bytes = 0;
  for (const Matrix& matrix : matrices) all_bytes += matrix.bytes();
  // The system can page a mapped file out, but not a copy. So unless the model fits with room to spare, copy only what
  // every token reads, and only if that is small.
  const std::uint64_t unused = spare_memory();
  const std::uint64_t spare = unused - std::min<std::uint64_t>(unused, promised_bytes);
  const bool fits = all_bytes <= spare / 3 * 2;
  std::vector<std::pair<Matrix*, std::size_t>> offsets;
  std::size_t copied_bytes = 0;
  for (Matrix& matrix : matrices) {
    if (!can_interleave(matrix) || (!fits && matrix.expert_rows != 0)) continue;
    // Floats gain only by becoming one stream.
    if (!matrix.kernels->takes_quantized && !(fits && matrix.streams_alone)) continue;
    offsets.emplace_back(&matrix, copied_bytes);
    copied_bytes += round_up(matrix.bytes(), 64);
  }
  if (!fits && copied_bytes > spare / 3) return;
  memory_ = Memory(copied_bytes);
  for (const auto& [matrix, offset] : offsets) matrix->copy = &entries_.emplace_back(*matrix, offset).ready;
  for (const Entry& entry : entries_) promised_bytes += entry.matrix.bytes();
  constexpr std::size_t kWorthAThread = 16 << 20;
  try {
    // A model that does not fit is copied now, since paging needs to know what memory is left.
    if (fits && copied_bytes >= kWorthAThread) thread_ = std::thread([this] { work_in_background(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): then it is done now
  }
  if (!thread_.joinable()) copy_unclaimed();
}

Copies::~Copies() {
  advance(Stage::kStopped);
  if (thread_.joinable()) thread_.join();
  for (const Entry& entry : entries_) promised_bytes -= entry.ready == nullptr ? entry.matrix.bytes() : 0;
}

void Copies::advance(Stage stage) {
  if (stage_ >= stage) return;
  const std::lock_guard lock(mutex_);
  stage_ = std::max<Stage>(stage_, stage);
  changed_.notify_one();
}

void Copies::finish(ThreadPool& pool) {
  if (!thread_.joinable()) return;
  start();
  pool.run(pool.threads(), [this](std::size_t, std::size_t) { copy_unclaimed(); });
  thread_.join();
}

void Copies::work_in_background() {
  // A request that caused the load has its first step sooner than this.
  constexpr auto kIdleTime = std::chrono::milliseconds(250);
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, kIdleTime, [this] { return stage_ != Stage::kLoaded; }))
    changed_.wait(lock, [this] { return stage_ != Stage::kHeldOff; });
  lock.unlock();
  copy_unclaimed();
}

void Copies::copy_unclaimed() {
  for (std::size_t index = 0; stage_ != Stage::kStopped && (index = next_++) < entries_.size();) {
    Entry& entry = entries_[index];
    std::uint8_t* const copy = memory_.as<std::uint8_t>() + entry.offset;
    entry.matrix.kernels->interleave(entry.matrix, copy);
    entry.ready.store(copy, std::memory_order_release);
    promised_bytes -= entry.matrix.bytes();
    if ((entry.matrix.flags & PI_TENSOR_MAPPED) != 0) release_file_pages(entry.matrix.data, entry.matrix.bytes());
  }
}

}  // namespace powerinfer::cpu
