#pragma once

#include <algorithm>

#include "plugins/cpu/weights.hpp"

namespace powerinfer::cpu {

// A row of floats for each token.
struct Activations {
  float* data = nullptr;
  std::size_t width = 0;

  float* operator[](std::size_t token) const { return data + token * width; }
};

// What an operation works with.
struct Step {
  const Kernels& kernels;
  ThreadPool& pool;
  const Weights& weights;
  const pi_batch& batch;
  pi_work& work;
  std::size_t tokens;  // rows of the operation's result
  pi_op_cost* cost;    // null unless the operation is timed

  // For light work of about `width` operations a token, which is shared out only where that pays.
  template <class Task>
  void for_each_token(std::size_t width, const Task& task) const {
    constexpr std::size_t kWorthSharing = 8192;
    const std::size_t grain = divide_up(kWorthSharing, width);
    pool.run(divide_up(tokens, grain), [&](std::size_t begin, std::size_t end) {
      for (std::size_t token = begin * grain; token < std::min(end * grain, tokens); ++token) task(token);
    });
  }
};

}  // namespace powerinfer::cpu
