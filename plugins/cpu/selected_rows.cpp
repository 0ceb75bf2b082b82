#include "plugins/cpu/selected_rows.hpp"

namespace powerinfer::cpu {
namespace {

std::size_t runs_of(const Matrix& matrix) {
  return divide_up(matrix.columns / kUnit, matrix.kernels->across->run_units);
}

std::size_t staged_row_bytes(const Matrix& matrix) {
  return runs_of(matrix) * matrix.kernels->across->staged_run_bytes;
}

}  // namespace

SelectedRows::SelectedRows(const Weights& weights, std::span<const pi_op> ops, std::size_t max_tokens) {
  for (const pi_op& op : ops) {
    if (!suits(weights, op)) continue;
    for (const pi_id id : {op.feed_forward.gate.weight, op.feed_forward.up.weight}) {
      if (id == 0) continue;
      const Matrix& matrix = weights.matrix(id);
      token_bytes_ = std::max(token_bytes_, runs_of(matrix) * matrix.kernels->across->run_units * kSpreadUnitBytes);
      stage_bytes_ = std::max(stage_bytes_, kStagedNeurons * staged_row_bytes(matrix));
    }
  }
  spread_ = Memory(token_bytes_ * max_tokens);
  stages_ = Memory(2 * stage_bytes_ * weights.device().pool.threads());
}

bool SelectedRows::suits(const Weights& weights, const pi_op& op) {
  const auto has_kernels = [&](pi_id id) {
    const Matrix& matrix = weights.matrix(id);
    // Padding may waste a quarter.
    return matrix.kernels->across != nullptr &&
           3 * runs_of(matrix) * matrix.kernels->across->run_units <= 4 * (matrix.columns / kUnit);
  };
  return op.kind == PI_FEED_FORWARD && op.inputs[1] != 0 && has_kernels(op.feed_forward.up.weight) &&
         (op.feed_forward.gate.weight == 0 || has_kernels(op.feed_forward.gate.weight));
}

void SelectedRows::spread(const Step& step, const Matrix& up, const PackedInput& input) {
  step.for_each_token(up.columns, [&](std::size_t token) {
    up.kernels->across->spread(input.units_of(token), up.columns / kUnit,
                               spread_.as<std::uint8_t>() + token * token_bytes_);
  });
}

Stage SelectedRows::stage_of(const Matrix& matrix, Role role, std::size_t thread, std::size_t first) const {
  return {stages_.as<std::uint8_t>() + (2 * thread + role) * stage_bytes_, staged_row_bytes(matrix), first};
}

}  // namespace powerinfer::cpu
