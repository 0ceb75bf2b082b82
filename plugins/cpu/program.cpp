#include "plugins/cpu/program.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "plugins/common/failure.hpp"
#include "plugins/common/ops.hpp"
#include "plugins/cpu/stopwatch.hpp"

namespace powerinfer::cpu {
namespace {

std::size_t most_neurons(const Weights& weights, std::span<const pi_op> ops) {
  std::size_t most = 0;
  for (const pi_op& op : ops) {
    if (op.kind == PI_FEED_FORWARD) most = std::max<std::size_t>(most, weights.matrix(op.feed_forward.up.weight).rows);
  }
  return most;
}

std::size_t widest_input(const Weights& weights, const pi_program_spec& spec) {
  std::size_t widest = most_neurons(weights, {spec.ops, spec.op_count});
  for (pi_id id = 0; id < spec.buffer_count; ++id) {
    if (id != spec.result) widest = std::max<std::size_t>(widest, spec.buffer_widths[id]);
  }
  return widest;
}

void embed(const Step& step, const pi_op& op, Activations result) {
  const Matrix& table = step.weights.matrix(op.embed.table);
  step.for_each_token(result.width, [&](std::size_t i) {
    const pi_token& token = step.batch.tokens[i];
    table.decode_row(op.kind == PI_EMBED_TOKEN ? token.id : token.position + op.embed.offset, result[i]);
  });
  step.work.bytes_read += step.tokens * table.row_bytes;
}

void normalize_parts(const Step& step, const pi_op& op, Activations input, Activations result) {
  const std::size_t part = step.weights.matrix(op.norm.weight).columns;
  step.for_each_token(result.width, [&](std::size_t token) {
    for (std::size_t first = 0; first < result.width; first += part) {
      step.kernels.normalize(input[token] + first, part, op.kind == PI_LAYER_NORM, op.norm.epsilon,
                             step.weights.vector(op.norm.weight), step.weights.vector(op.norm.bias),
                             result[token] + first);
    }
  });
}

}  // namespace

Program::Program(const Weights& weights, const Cache* cache, const pi_program_spec& spec)
    : weights_(weights),
      cache_(cache),
      ops_(known_ops(spec, "cpu")),
      result_(spec.result),
      packed_(widest_input(weights, spec), spec.max_tokens),
      feed_forward_(weights, ops_, most_neurons(weights, ops_), spec.max_tokens),
      paging_(Paging::if_needed(weights, ops_)),
      experts_(weights, ops_, spec.max_tokens, paging_.get()),
      rotation_(kMaxHeadSize / 2, spec.max_tokens) {
  for (pi_id id = 0; id < spec.buffer_count; ++id) {
    const std::size_t width = spec.buffer_widths[id];
    const Memory& memory = memory_.emplace_back(id != result_ ? width * spec.max_tokens * sizeof(float) : 0);
    buffers_.push_back({memory.as<float>(), width});
  }
}

void Program::run(const pi_batch& batch, pi_work& work) {
  Device& device = weights_.device();
  work = {.struct_size = work.struct_size};
  if (result_ != 0) buffers_[result_].data = batch.results;
  device.pool.limit(batch.threads);
  weights_.for_each_copies([&](Copies& copies) { batch.settle != 0 ? copies.finish(device.pool) : copies.hold_off(); });
  rotation_.start_step();
  if (paging_ != nullptr) paging_->start_step(batch);
  for (std::span<const pi_op> ops = ops_; !ops.empty();) {
    const pi_op& op = ops.front();
    const std::size_t tokens = rows_of(op, batch);
    pi_op_cost* const cost = batch.op_costs != nullptr ? batch.op_costs + (&op - ops_.data()) : nullptr;
    const Step step{device.kernels, device.pool, weights_, batch, work, tokens, cost};
    const OpStopwatch stopwatch(cost, work);
    std::size_t done = 1;
    if (paging_ != nullptr && step.tokens != 0) {
      paging_->before(step, op, buffers_[op.inputs[1]]);
      if (op.kind == PI_ATTEND) select_experts_early(step, op);
    }
    if (is_message(op)) {
      exchange(*batch.peer, op);
    } else if (step.tokens != 0 && op.kind == PI_PROJECT) {
      done = run_projections(step, ops);
    } else if (step.tokens != 0) {
      run_op(step, op);
    }
    if (paging_ != nullptr) paging_->after(step, ops[done - 1]);
    ops = ops.subspan(done);
  }
  if (batch.output_count != 0) weights_.for_each_copies([](Copies& copies) { copies.start(); });
}

// Where the router comes before attention, as in SmallThinker, the disk can read while the host attends.
void Program::select_experts_early(const Step& step, const pi_op& attention) {
  const std::span<const pi_op> rest(&attention, ops_.data() + ops_.size());
  const auto mixture = std::ranges::find(rest, PI_EXPERTS, &pi_op::kind);
  if (mixture == rest.end() || mixture->outputs_only != attention.outputs_only) return;
  const pi_id scores = mixture->inputs[1];
  if (std::ranges::count(rest.begin(), mixture, scores, &pi_op::result) == 0)
    experts_.select(step, *mixture, buffers_[scores]);
}

void Program::exchange(const pi_peer& peer, const pi_op& op) {
  pi_text error;
  const pi_status status = op.kind == PI_SEND
                               ? peer.give(peer.context, op.message.number, buffers_[op.inputs[0]].data, &error)
                               : peer.take(peer.context, op.message.number, buffers_[op.result].data, &error);
  if (status != PI_OK) throw Failure(status, error.text);
}

std::size_t Program::run_projections(const Step& step, std::span<const pi_op> ops) {
  std::array<Projection, 4> projections;
  const pi_id input = ops.front().inputs[0];
  std::size_t count = 0;
  for (const pi_op& op : ops.first(std::min(ops.size(), projections.size()))) {
    if (op.kind != PI_PROJECT || op.inputs[0] != input) break;
    projections[count] = {Linear::of(weights_, op.project.linear, op.project.activation), buffers_[op.result]};
    projections[count++].linear.soft_cap = op.project.soft_cap;
  }
  project(step, packed_, buffers_[input], {projections.data(), count});
  return count;
}

void Program::run_op(const Step& step, const pi_op& op) {
  const Activations input = buffers_[op.inputs[0]];
  const Activations second = buffers_[op.inputs[1]];
  const Activations result = buffers_[op.result];
  switch (op.kind) {
    case PI_EMBED_TOKEN:
    case PI_EMBED_POSITION:
      return embed(step, op, result);
    case PI_RMS_NORM:
    case PI_LAYER_NORM:
      return normalize_parts(step, op, input, result);
    case PI_ROTATE:
      return rotation_.run(step, op.rotate, input, result);
    case PI_ATTEND:
      cache_->store(step, op.attend.layer, second, buffers_[op.inputs[2]]);
      return cache_->attend(step, op.attend, input, result);
    case PI_FEED_FORWARD:
      return feed_forward_.run(step, op, packed_, input, second, result);
    case PI_EXPERTS:
      if (!experts_.has_selected(op)) experts_.select(step, op, second);
      return experts_.compute(step, op, input, result);
    case PI_ADD:
      return step.for_each_token(result.width, [&](std::size_t token) {
        std::transform(input[token], input[token] + result.width, second[token], result[token], std::plus());
      });
    case PI_SCALE:
      return step.for_each_token(result.width, [&](std::size_t token) {
        const float factor = op.inputs[1] != 0 ? op.scale.factor * *second[token] : op.scale.factor;
        std::transform(input[token], input[token] + result.width, result[token], [=](float x) { return x * factor; });
      });
    case PI_KEEP_OUTPUTS:
      return step.for_each_token(result.width, [&](std::size_t row) {
        std::copy_n(input[step.batch.outputs[row]], result.width, result[row]);
      });
  }
}

}  // namespace powerinfer::cpu
