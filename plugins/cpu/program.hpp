#pragma once

#include <span>
#include <vector>

#include "plugins/cpu/cache.hpp"
#include "plugins/cpu/experts.hpp"
#include "plugins/cpu/feed_forward.hpp"
#include "plugins/cpu/rotation.hpp"

namespace powerinfer::cpu {

// A command list with all the memory that it needs, so that running it allocates nothing.
class Program {
 public:
  Program(const Weights& weights, const Cache* cache, const pi_program_spec& spec);

  void run(const pi_batch& batch, pi_work& work);
  void move_activations_to(std::uint32_t* counts) {
    feed_forward_.move_activations_to(counts);
    experts_.move_activations_to(counts);
  }

 private:
  void exchange(const pi_peer& peer, const pi_op& op);
  void select_experts_early(const Step& step, const pi_op& attention);
  void run_op(const Step& step, const pi_op& op);
  // Runs the leading projections that share an input, and returns how many there were.
  std::size_t run_projections(const Step& step, std::span<const pi_op> ops);

  const Weights& weights_;
  const Cache* cache_;
  std::vector<pi_op> ops_;
  pi_id result_;
  std::vector<Memory> memory_;
  std::vector<Activations> buffers_;
  PackedInput packed_;
  FeedForward feed_forward_;
  std::unique_ptr<Paging> paging_;  // null if the weights fit in memory
  Experts experts_;
  Rotation rotation_;
};

}  // namespace powerinfer::cpu
