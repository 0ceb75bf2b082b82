#pragma once

#include <utility>

#include "plugins/metal/workspace.hpp"

namespace powerinfer::metal {

// The dispatches for some of a workspace's operations, among which is no message, in the step that it has staged.
// Neighbouring operations share a dispatch where they can.
class Lowering {
 public:
  Lowering(const Workspace& space, const pi_batch& batch, std::span<const pi_op> ops)
      : space_(space), weights_(space.weights), batch_(batch), rest_(ops) {}

  Commands run() &&;

 private:
  const pi_op& take() { return std::exchange(rest_, rest_.subspan(1)).front(); }

  // The next operation, if it is of that kind and has the same rows as `like`.
  const pi_op* peek(pi_op_kind kind, const pi_op& like) const;
  uint32_t width(pi_id id) const { return space_.widths[id]; }
  Address<float> buffer(pi_id id) const { return space_.buffers[id].on_gpu<float>(); }
  Address<const Token> tokens() const { return space_.tokens.on_gpu<const Token>(); }
  // A thread for each value.
  Grid grid_for(uint32_t columns) const { return {divide_up(columns, kThreads), rows_}; }

  Address<float> written(pi_id id);
  Linear linear_of(pi_linear linear, uint32_t activation = PI_IDENTITY, float threshold = 0, float soft_cap = 0) const;
  bool reads_rounded(const pi_op& op) const;
  // Where the kernel that writes a buffer should also round it, which saves a dispatch. Null if that is of no use.
  Address<float> rounded_if_next_read(pi_id id);
  // A buffer's rows, as that matrix is multiplied by them.
  Address<const float> input_for(const Tensor& matrix, pi_id id);
  // Takes in a following addition, unless that would overwrite the buffer that the kernel is `busy` reading.
  Output output_of(const pi_op& op, pi_id busy = 0);
  void add(const pi_op& op);
  void embed(const pi_op& op);
  // To the kernel, each head is a row.
  void normalize(const pi_op& op);
  void copy(const pi_op& op);
  // The parts' matrices have the type of `like`. Stacks need routes, and the number of their choices.
  void multiply(const Tensor& like, Address<const float> input, std::span<const Projection> parts,
                const Routes& routes = {}, uint32_t choices = 0);
  void project(const pi_op& first);
  void rotate(const pi_op& op);
  void attend(const pi_op& op);

  // In networks.cpp.
  Selection selection_of(const pi_op& op) const;
  // A network's `gate` or `up`, for at least the neurons that the selection needs.
  void multiply_neurons(const pi_op& op, pi_linear matrix, uint32_t activation, const Selection& selection,
                        Address<float> result);
  void feed_forward(const pi_op& op);
  void sum_rows(const Tensor& down, const Projection& part, bool skips_zeros);
  // Leaves `choices_per_input` to the caller.
  Routes route(const pi_op& op);
  void experts(const pi_op& op);

  const Workspace& space_;
  const Weights& weights_;
  const pi_batch& batch_;
  std::span<const pi_op> rest_;
  Commands commands_;
  uint32_t rows_ = 0;  // of the operation at hand
  pi_id rounded_ = 0;  // the buffer whose rows are in space_.rounded
};

}  // namespace powerinfer::metal
