#pragma once

#include "plugins/cpu/product.hpp"

namespace powerinfer::cpu {

// Runs feed-forward operations, and owns their working memory.
class FeedForward {
 public:
  FeedForward(std::size_t max_neurons, std::size_t max_tokens);

  // `scores` has no data where there is no predictor.
  void run(const Step& step, const pi_feed_forward& op, PackedInput& packed, Activations input, Activations scores,
           Activations result) const;

 private:
  Memory yields_;
  Memory gates_;
};

}  // namespace powerinfer::cpu
