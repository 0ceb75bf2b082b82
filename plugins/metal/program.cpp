#include "plugins/metal/program.hpp"

#include <algorithm>
#include <bitset>
#include <utility>

#include "plugins/common/failure.hpp"
#include "plugins/metal/lowering.hpp"

namespace powerinfer::metal {

void Program::run(const pi_batch& batch, pi_work& work) {
  Gpu& gpu = space_.weights.gpu();
  gpu.require_alive();
  space_.stage(batch);
  for (std::span<const pi_op> rest = space_.ops; !rest.empty();) {
    const auto message = std::ranges::find_if(rest, is_message);
    gpu.run(Lowering(space_, batch, {rest.begin(), message}).run());
    if (message == rest.end()) break;
    exchange(*batch.peer, *message);
    rest = {message + 1, rest.end()};
  }
  copy_results(batch);
  work = {.struct_size = work.struct_size};
  for (const pi_op& op : space_.ops) count(op, batch, work);
}

void Program::exchange(const pi_peer& peer, const pi_op& op) const {
  pi_text error{};
  const bool sends = op.kind == PI_SEND;
  float* rows = space_.buffers[sends ? op.inputs[0] : op.result].on_host<float>();
  const pi_status status = sends ? peer.give(peer.context, op.message.number, rows, &error)
                                 : peer.take(peer.context, op.message.number, rows, &error);
  if (status != PI_OK) throw Failure(status, error.text);
}

void Program::copy_results(const pi_batch& batch) const {
  const std::size_t width = space_.widths[space_.result];
  const float* rows = space_.buffers[space_.result].on_host<const float>();
  for (std::size_t i = 0; i < batch.output_count; ++i) {
    const std::size_t row = space_.ops.back().outputs_only != 0 ? i : batch.outputs[i];
    std::copy_n(rows + row * width, width, batch.results + i * width);
  }
}

void Program::count(const pi_op& op, const pi_batch& batch, pi_work& work) const {
  const uint64_t rows = rows_of(op, batch);
  if (rows == 0) return;
  if (op.kind == PI_EMBED_TOKEN || op.kind == PI_EMBED_POSITION) {
    work.bytes_read += rows * space_.weights[op.embed.table].row_bytes;
  } else if (op.kind == PI_PROJECT) {
    work.bytes_read += space_.weights[op.project.linear.weight].matrix_bytes();
  } else if (op.kind == PI_ATTEND) {
    work.bytes_read += positions_seen(batch, op.attend) * space_.cache->position_bytes();
  } else if (op.kind == PI_FEED_FORWARD) {
    count_network(op, rows, work);
  } else if (op.kind == PI_EXPERTS) {
    count_experts(op, rows, work);
  }
}

// These are the rows that some token needs, though a prompt's tiles read every row.
void Program::count_network(const pi_op& op, uint64_t rows, pi_work& work) const {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& up = space_.weights[network.up.weight];
  const Tensor& down = space_.weights[network.down.weight];
  const uint32_t* tally = space_.tallies.on_host<const uint32_t>() + space_.index_of(op) * kTallySize;
  const uint64_t down_rows =
      network.neuron_major != 0 && network.skip_nothing == 0 ? tally[kDownRows] : down.pick_count;
  work.bytes_read += uint64_t{tally[kGateRows]} * space_.weights[network.gate.weight].row_bytes +
                     uint64_t{tally[kUpRows]} * up.row_bytes + down_rows * down.row_bytes;
  work.neurons_offered += rows * up.pick_count;
  work.neurons_computed += tally[kComputed];
  work.neurons_fired += tally[kFired];
  work.audit_found += tally[kAuditFound];
  work.audit_missed += tally[kAuditMissed];
}

void Program::count_experts(const pi_op& op, uint64_t rows, pi_work& work) const {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& up = space_.weights[network.up.weight];
  const Choice* choices = space_.choices.on_host<const Choice>(space_.choice_offsets.at(space_.index_of(op)));
  uint32_t* counters = space_.activations.on_host<uint32_t>() + network.first_counter;
  std::bitset<PI_MAX_EXPERTS> used;
  for (const Choice& choice : std::span(choices, rows * network.routing.chosen)) {
    if (choice.expert >= network.routing.experts) continue;
    used.set(choice.expert);
    ++counters[choice.expert];
    work.neurons_computed += up.matrix.rows;
    work.neurons_fired += up.matrix.rows;
  }
  for (const pi_linear& stack : {network.gate, network.up, network.down}) {
    work.bytes_read += used.count() * space_.weights[stack.weight].matrix_bytes();
  }
  work.neurons_offered += rows * up.pick_count * up.matrix.rows;
}

void Program::move_activations_to(uint32_t* counts) const {
  space_.weights.gpu().require_alive();
  uint32_t* own = space_.activations.on_host<uint32_t>();
  for (std::size_t i = 0; i < space_.activations.bytes() / sizeof *own; ++i) counts[i] += std::exchange(own[i], 0);
}

}  // namespace powerinfer::metal
