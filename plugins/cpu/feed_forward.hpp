#pragma once

#include "plugins/cpu/selected_rows.hpp"

namespace powerinfer::cpu {

// Runs feed-forward operations, and owns their working memory.
class FeedForward {
 public:
  FeedForward(const Weights& weights, std::span<const pi_op> ops, std::size_t max_neurons, std::size_t max_tokens);

  // `scores` has no data where there is no predictor.
  void run(const Step& step, const pi_op& op, PackedInput& packed, Activations input, Activations scores,
           Activations result);
  void move_activations_to(std::uint32_t* counts);

 private:
  Memory yields_;
  Memory gates_;
  SelectedRows selected_rows_;
  std::vector<std::uint32_t> activations_;
};

}  // namespace powerinfer::cpu
