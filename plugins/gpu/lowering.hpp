#pragma once

#include <chrono>
#include <compare>

#include "plugins/gpu/workspace.hpp"

namespace powerinfer::gpu {

// How long a kernel waits for the host. A display's watchdog allows 2 s.
constexpr std::chrono::milliseconds kAwaitLimit{500};

// The steps that one set of graphs serves.
struct Bucket {
  std::uint32_t tokens;  // at most
  std::uint32_t outputs;
  bool counters;  // messages are signalled in memory, not by events

  auto operator<=>(const Bucket&) const = default;
};

// Turns a command list into launches, fusing neighbouring operations where it can.
class Lowering {
 public:
  Lowering(const Workspace& workspace, const Queue& queue, const Bucket& bucket);

  // Queues the operations up to `end`, from where the last call stopped. The first call starts with the step's data,
  // and the one that reaches the last operation ends with the results.
  void queue_until(std::size_t end);

 private:
  const pi_op& take() { return space_.ops[next_++]; }
  // The operation `ahead` of the next, if it is of that kind and has the same rows as `like`.
  const pi_op* peek(pi_op_kind kind, const pi_op& like, std::size_t ahead = 0) const;
  const Floats& buffer(pi_id id) const { return space_.buffers[id]; }
  Count count_of(bool outputs_only) const;
  Count count_of(const pi_op& op) const { return count_of(op.outputs_only != 0); }
  bool is_tiled(const pi_op& op) const;
  Linear linear_of(pi_linear linear, std::uint32_t activation, float threshold = 0) const;

  bool reads_packed(const pi_op& op) const;
  Packed packed_of(pi_id id) const;
  Packed packed_if_next_read(pi_id id);
  Input input_of(const pi_op& op, bool packed);
  Floats written(pi_id id);
  Output output_of(const pi_op& op, pi_id busy = 0);

  void embed(const pi_op& op);
  void normalize(const pi_op& op);
  void project(const pi_op& first);
  void rotate(const pi_op& op);
  void attend(const pi_op& op, Rotate store);
  void feed_forward(const pi_op& op);
  void sum_rows(const pi_op& op, const Floats& yields, float* partials);
  Routes route(const pi_op& op);
  void experts(const pi_op& op);
  void scale(const pi_op& op);
  void copy(const pi_op& op);
  void send(const pi_op& first);
  void receive(const pi_op& op);
  void finish();
  float* area_of(const pi_op& message) const;
  Transfer to_host(pi_id id, Count count, float* area) const;

  const Workspace& space_;
  Queue queue_;
  Bucket bucket_;
  bool reproducible_;
  StepData step_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  pi_id packed_ = 0;  // the buffer whose rows are in packed_input
};

}  // namespace powerinfer::gpu
