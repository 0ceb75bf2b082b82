#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "daemon/engine/audit.hpp"
#include "daemon/engine/command_list.hpp"
#include "daemon/engine/loaded_weights.hpp"
#include "daemon/engine/op_profile.hpp"
#include "daemon/engine/prefix_cache.hpp"
#include "daemon/engine/split_step.hpp"

namespace powerinfer {

enum class Logits { kNone, kLast, kAll };

// Tokens to append to a sequence.
struct Chunk {
  Sequence& sequence;
  std::span<const Token> tokens;
  Logits logits;

  std::size_t logit_rows() const { return logits == Logits::kAll ? tokens.size() : logits == Logits::kLast ? 1 : 0; }
};

bool are_finite(std::span<const float> logits);
// Throws backend_failed. A step leaves this to its caller, so that one text's overflow fails no other.
void require_finite_logits(std::span<const float> logits);

// For how many tokens each neuron of a sparse model fired, or each expert of a mixture was chosen.
struct Activations {
  std::vector<std::uint32_t> counts;  // layer after layer
  std::vector<std::uint64_t> tokens;  // that each layer saw: the last sees only those whose logits are wanted
};

// Runs one model on the host, on a GPU, or split between them. It belongs to one thread at a time, except where stated.
class Engine {
 public:
  // Loads nothing. The graph and the devices outlive it.
  Engine(const Graph& graph, const Device& host, std::size_t batch_size, Backing backing = Backing::kMemory);

  // Moves only what the last placement had elsewhere, and frees before it allocates. Sequences keep their keys and
  // values, also if this throws and a later call succeeds. Until one does, steps place everything on the host.
  void place(const Device* device, Placement placement);
  // Frees everything on both sides. The sequences that have tokens are of no further use.
  void release() noexcept;

  const Device& host() const { return *programs_[kHost].device; }
  // Null unless something is on it.
  const Device* device() const { return programs_[kDevice].device; }
  const Placement& placement() const { return placement_; }
  // By the device's own count. Any thread may ask.
  std::uint64_t device_bytes() const { return device_bytes_; }
  std::size_t batch_size() const { return batch_size_; }
  PagePool& pages() { return pages_; }
  const PagePool& pages() const { return pages_; }
  PrefixCache& prefixes() { return prefixes_; }

  // Computes at most batch_size() tokens, of different sequences, and writes the wanted rows of logits in order. Their
  // pages must fit the placement's reserve. After an error, the sequences are of no further use.
  StepWork step(std::span<const Chunk> chunks, std::span<float> logits, Pass pass = {});
  // For the steps from now on: the most threads that the host uses, or 0 for all.
  void limit_threads(std::uint32_t threads) { threads_ = threads; }
  std::uint32_t thread_limit() const { return threads_; }
  // The next step is for a measurement: it waits for the plugins' background work, and times the host's operations.
  void measure_next_step() { measures_ = true; }
  // Adds those times, once that step is over.
  void add_costs_to(OpProfile& profile) const { profile.add(graph_, host_ops_, op_costs_); }

  // Takes up the audit's proposals. If there are any, later results differ, and the prefix cache is emptied.
  std::vector<MarginChange> adjust_margins();
  const Audit& audit() const { return audit_; }

  // Since the last call or placement.
  std::uint64_t counted_tokens() const { return counted_tokens_; }
  Activations take_activations();

  // Of the neurons lately, and of those that fired. Any thread may ask.
  std::optional<double> computed_share() const { return computed_share_.value(); }
  std::optional<double> device_share() const { return device_share_.value(); }

 private:
  std::size_t step_tokens() const { return device() != nullptr ? placement_.step_tokens : batch_size_; }
  void drop_programs() noexcept;
  void compile(Pass pass);
  std::size_t check(std::span<const Chunk> chunks) const;
  StepWork run_batch(float*& logits, bool measured);

  const Graph& graph_;
  std::size_t batch_size_;
  Backing backing_;
  Placement placement_;
  bool is_placed_ = false;
  std::array<LoadedWeights, 2> weights_;
  PagePool pages_;
  PrefixCache prefixes_{pages_};
  std::array<SideProgram, 2> programs_;
  std::optional<Pass> compiled_for_;
  std::uint32_t threads_ = 0;
  bool measures_ = false;
  std::vector<pi_op> host_ops_;
  std::vector<pi_op_cost> op_costs_;  // of those
  std::vector<pi_token> tokens_;
  std::vector<const std::uint32_t*> page_tables_;
  std::vector<std::uint32_t> outputs_;
  std::uint64_t counted_tokens_ = 0;
  std::uint64_t counted_outputs_ = 0;
  std::atomic<std::uint64_t> device_bytes_ = 0;
  Audit audit_{graph_};
  RecentShare computed_share_;
  RecentShare device_share_;
};

}  // namespace powerinfer
