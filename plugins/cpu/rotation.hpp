#pragma once

#include "plugins/cpu/memory.hpp"
#include "plugins/cpu/step.hpp"

namespace powerinfer::cpu {

// Rotary positions. Sines and cosines are computed once a step, and serve every layer with the same frequencies.
class Rotation {
 public:
  Rotation(std::size_t max_pairs, std::size_t max_tokens);

  void start_step() { frequencies_ = 0; }
  void run(const Step& step, const pi_rotate& op, Activations input, Activations result);

 private:
  Memory turns_;  // for each token, the cosines and then the sines
  pi_id frequencies_ = 0;
};

}  // namespace powerinfer::cpu
