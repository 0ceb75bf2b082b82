#include "plugins/cpu/paging.hpp"

#include <array>
#include <set>

#include "plugins/common/op_kinds.hpp"

namespace powerinfer::cpu {
namespace {

constexpr std::size_t kWholeBlockBytes = 2 << 20;
// Smaller blocks skip more neurons, but were slower: a disk gives far fewer bytes a second for small reads.
constexpr std::size_t kNeuronBlockBytes = 128 << 10;
constexpr std::size_t kOpsAhead = 12;
constexpr std::uint64_t kAgingTokens = 512;
constexpr std::uint64_t kStepsPerMeasurement = 16;

// The rest is for page tables, for pages of keys and values that come before the next measurement, and for other
// programs.
std::uint64_t budget() { return spare_memory() / 16 * 15; }

// Those that are read from the file, with zeros to fill up.
std::array<pi_id, 3> paged_matrices(const Weights& weights, const pi_op& op) {
  std::array<pi_id, 3> ids{};
  if (op.kind == PI_PROJECT) ids = {op.project.linear.weight};
  if (is_network(op)) ids = {op.feed_forward.gate.weight, op.feed_forward.up.weight, op.feed_forward.down.weight};
  for (pi_id& id : ids) {
    if ((weights.matrix(id).flags & PI_TENSOR_MAPPED) == 0 || weights.matrix(id).copy != nullptr) id = 0;
  }
  return ids;
}

bool reads_all(const pi_op& op) {
  return op.kind == PI_PROJECT || (op.kind == PI_FEED_FORWARD && op.feed_forward.neuron_major == 0);
}

Bytes bytes_of_rows(const Matrix& matrix, std::size_t first, std::size_t count) {
  return {static_cast<const std::byte*>(matrix.data) + first * matrix.row_bytes,
          (count - 1) * matrix.row_bytes + matrix.data_bytes()};
}

}  // namespace

std::unique_ptr<Paging> Paging::if_needed(const Weights& weights, std::span<const pi_op> ops) {
  std::set<pi_id> seen{0};
  std::uint64_t bytes = 0;
  for (const pi_op& op : ops) {
    for (const pi_id id : paged_matrices(weights, op)) {
      const Matrix& matrix = weights.matrix(id);
      if (!seen.insert(id).second) continue;
      bytes += matrix.picks != nullptr ? matrix.data_bytes() * matrix.pick_count * std::max(matrix.expert_rows, 1U)
                                       : matrix.bytes();
    }
  }
  return bytes > budget() ? std::make_unique<Paging>(weights, ops) : nullptr;
}

Paging::Paging(const Weights& weights, std::span<const pi_op> ops)
    : weights_(weights), ops_(ops), shelves_(weights.count()) {
  for (const pi_op& op : ops) {
    for (const pi_id id : paged_matrices(weights, op)) {
      const Matrix& matrix = weights.matrix(id);
      Shelf& shelf = shelves_[id];
      if (id == 0 || shelf.blocks != 0) continue;
      shelf.block_rows = op.kind == PI_EXPERTS
                             ? matrix.expert_rows
                             : divide_up(reads_all(op) ? kWholeBlockBytes : kNeuronBlockBytes, matrix.row_bytes);
      for (std::size_t row = 0; row < matrix.rows; row += shelf.block_rows) {
        const Pager::BlockId block =
            pager_.add(bytes_of_rows(matrix, row, std::min(shelf.block_rows, matrix.rows - row)), reads_all(op));
        if (shelf.blocks++ == 0) shelf.first = block;
      }
      if (op.kind == PI_FEED_FORWARD) used_.resize(std::max<std::size_t>(used_.size(), matrix.rows));
    }
  }
}

void Paging::start_step(const pi_batch& batch) {
  if (steps_++ % kStepsPerMeasurement == 0 || batch.token_count > PI_PAGE_TOKENS) pager_.set_budget(budget());
  ahead_ = 0;
  young_tokens_ += batch.token_count;
  if (young_tokens_ < kAgingTokens) return;
  young_tokens_ = 0;
  pager_.age();
}

void Paging::use_whole(const pi_op& op) {
  for (const pi_id id : paged_matrices(weights_, op)) {
    for (Pager::BlockId block = 0; block < shelves_[id].blocks; ++block)
      pager_.use(shelves_[id].first + block, 1, time_of(op));
  }
}

// Which of them will fire is not known yet, so it asks for all their rows.
void Paging::use_selected(const Step& step, const pi_op& op, Activations scores) {
  const Matrix& up = weights_.matrix(op.feed_forward.up.weight);
  if (used_.size() < up.rows) return;
  std::fill_n(used_.begin(), up.rows, 0);
  for (std::size_t token = 0; token < (scores.data != nullptr ? step.tokens : 1); ++token) {
    for (std::size_t i = 0; i < (up.picks != nullptr ? up.pick_count : up.rows); ++i) {
      const std::size_t neuron = up.picks != nullptr ? up.picks[i] : i;
      used_[neuron] |= scores.data == nullptr || scores[token][neuron] >= op.feed_forward.score_threshold ? 1 : 0;
    }
  }
  for (const pi_id id : paged_matrices(weights_, op)) {
    const Shelf& shelf = shelves_[id];
    for (Pager::BlockId block = 0; block < shelf.blocks; ++block) {
      const std::size_t first = block * shelf.block_rows;
      const std::span neurons(&used_[first], std::min(shelf.block_rows, up.rows - first));
      if (std::ranges::count(neurons, 1) != 0) pager_.use(shelf.first + block, 1, time_of(op));
    }
  }
}

bool Paging::use_expert(const pi_op& op, std::uint32_t expert, std::uint32_t tokens) {
  bool is_there = true;
  for (const pi_id id : paged_matrices(weights_, op)) {
    if (id != 0) is_there &= pager_.use(shelves_[id].first + expert, tokens, time_of(op));
  }
  return is_there;
}

void Paging::request(const Step& step) {
  const std::span<const Bytes> ranges = pager_.take_missing();
  step.pool.run(ranges.size(), [&](std::size_t begin, std::size_t end) {
    for (const Bytes range : ranges.subspan(begin, end - begin)) request_file_pages(range.data(), range.size());
  });
}

void Paging::before(const Step& step, const pi_op& op, Activations scores) {
  if (op.kind == PI_FEED_FORWARD && !reads_all(op)) use_selected(step, op, scores);
  for (const std::size_t end = std::min(&op - ops_.data() + kOpsAhead, ops_.size()); ahead_ < end; ++ahead_) {
    const pi_op& coming = ops_[ahead_];
    if (reads_all(coming) && (coming.outputs_only == 0 || step.batch.output_count != 0)) use_whole(coming);
  }
  request(step);
}

void Paging::after(const Step& step, const pi_op& op) {
  const std::span<const Bytes> ranges = pager_.take_surplus(time_of(op));
  step.pool.run(ranges.size(), [&](std::size_t begin, std::size_t end) {
    for (const Bytes range : ranges.subspan(begin, end - begin)) evict_file_pages(range.data(), range.size());
  });
}

}  // namespace powerinfer::cpu
