#pragma once

#include <algorithm>
#include <map>

#include "plugins/common/ops.hpp"
#include "plugins/metal/cache.hpp"
#include "plugins/metal/weights.hpp"

namespace powerinfer::metal {

// Up to this many tokens, a product for each is faster than tiles. Partial sums have room for as many.
constexpr uint32_t kMaxVectorTokens = 8;
constexpr uint32_t kMaxSplits = 16;

// How many threadgroups share the attention of a head that sees so many positions.
inline uint32_t splits_for(uint32_t positions) {
  return std::min(divide_up(positions, 2 * kSimds * kPageTokens), kMaxSplits);
}

inline uint32_t window_of(const pi_attend& attend) { return attend.window != 0 ? attend.window : UINT32_MAX; }

// See GroupChoices.
inline uint32_t expert_tiles_for(uint32_t choices, uint32_t experts) { return choices / kTileTokens + experts + 1; }

// A command list, and the buffers that it works in.
struct Workspace {
  Workspace(const Weights& own_weights, const Cache* own_cache, const pi_program_spec& spec);

  // Writes what the kernels need to know of a step.
  void stage(const pi_batch& batch);
  void declare_use(Commands& commands) const;
  // Whether so many rows go through the kernels for prompts, whose sums have another order.
  bool is_tiled(uint32_t rows) const { return rows > kMaxVectorTokens && !weights.gpu().is_reproducible(); }
  std::size_t index_of(const pi_op& op) const { return &op - ops.data(); }

  const Weights& weights;
  const Cache* cache;
  std::vector<pi_op> ops;
  std::vector<uint32_t> widths;
  uint32_t max_tokens;
  pi_id result;

  std::vector<Buffer> buffers;
  Buffer rounded;  // some buffer's rows, rounded to 8 bits
  Buffer gates;
  Buffer yields;
  Buffer partials;
  Buffer tallies;  // kTallySize counts for each operation
  Buffer activations;

  // For experts. Each operation has choices of its own, which the host counts after the step.
  Buffer choices;
  std::map<std::size_t, std::size_t> choice_offsets;  // by the operation's index
  Buffer choice_order;
  Buffer expert_tiles;
  Buffer terms;

  // Of the step.
  Buffer tokens;
  Buffer outputs;
  Buffer page_list;
  std::map<pi_id, Buffer> turns;  // by frequencies
  std::vector<uint32_t> used_pages;
  uint32_t most_splits = 1;

 private:
  void check_ops() const;
  void allocate();
  void allocate_for_experts();
  void grow(Buffer& buffer, std::size_t bytes) const;
  void stage_tokens(const pi_batch& batch);
  void stage_turns(const pi_batch& batch) const;
};

}  // namespace powerinfer::metal
