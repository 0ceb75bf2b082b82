#pragma once

#include <span>

#include "plugins/cpu/product.hpp"

namespace powerinfer::cpu {

// Multiplies each token by the gate and up rows that a predictor has selected for it, with the kernels that are made
// for that. Many tokens share the work of rearranging a row, through a stage that each thread has.
class SelectedRows {
 public:
  enum Role { kGate, kUp };
  static constexpr std::size_t kStagedNeurons = 128;

  SelectedRows(const Weights& weights, std::span<const pi_op> ops, std::size_t max_tokens);

  // This is a matter of the network alone, so that no token's bits depend on its step.
  static bool suits(const Weights& weights, const pi_op& op);
  static bool pays_to_stage(const Step& step) { return step.tokens >= 12; }

  // The input has each token in a tile of its own.
  void spread(const Step& step, const Matrix& up, const PackedInput& input);
  // For the neurons from `first` on.
  Stage stage_of(const Matrix& matrix, Role role, std::size_t thread, std::size_t first) const;
  const void* token(std::size_t number) const { return spread_.as<std::uint8_t>() + number * token_bytes_; }

 private:
  std::size_t token_bytes_ = 0;
  std::size_t stage_bytes_ = 0;
  Memory spread_;
  Memory stages_;
};

}  // namespace powerinfer::cpu
