#include "plugins/cpu/feed_forward.hpp"

#include "plugins/cpu/neuron_list.hpp"
#include "plugins/cpu/stopwatch.hpp"
#include "plugins/cpu/yields.hpp"

namespace powerinfer::cpu {
namespace {

// Threads share out the columns, not the neurons, so every sum runs in the order of the neurons.
void sum_neuron_rows(const Step& step, const Linear& down, bool skip_nothing, Activations yields, Activations result) {
  const std::size_t strip = round_up(divide_up(result.width, step.pool.threads()), 4 * kUnit);
  step.pool.run(divide_up(result.width, strip), [&](std::size_t begin, std::size_t end) {
    begin *= strip;
    end = std::min(end * strip, result.width);
    for (std::size_t token = 0; token < step.tokens; ++token) {
      for (std::size_t i = begin; i < end; ++i) result[token][i] = down.bias != nullptr ? down.bias[i] : 0;
    }
    NeuronList list;
    for (std::size_t first = 0; first < yields.width; first += span_for(step)) {
      const std::size_t last = std::min(first + span_for(step), yields.width);
      RowTally tally(first, last - first);
      for (std::size_t token = 0; token < step.tokens; ++token) {
        const float* values = yields[token];
        if (skip_nothing) {
          list.list_own(*down.matrix, first, last);
        } else {
          list.count = step.kernels.list_nonzero(values, first, last, list.neurons);
        }
        for (std::size_t i = 0; i < list.count; ++i) list.values[i] = values[list.neurons[i]];
        down.matrix->kernels->add_rows(*down.matrix, list.rows(), list.values, begin, end, result[token]);
        if (begin == 0) tally.add(list);
      }
      if (begin == 0) count(step.work.bytes_read, tally.rows() * down.matrix->row_bytes);
    }
  });
}

}  // namespace

FeedForward::FeedForward(const Weights& weights, std::span<const pi_op> ops, std::size_t max_neurons,
                         std::size_t max_tokens)
    : yields_(max_neurons * max_tokens * sizeof(float)),
      gates_(max_neurons * max_tokens * sizeof(float)),
      selected_rows_(weights, ops, max_tokens) {
  for (const pi_op& op : ops) {
    if (pi_skips(&op) == 0) continue;
    const std::size_t end = std::size_t{op.feed_forward.first_counter} + weights.matrix(op.feed_forward.up.weight).rows;
    activations_.resize(std::max(activations_.size(), end));
  }
}

void FeedForward::move_activations_to(std::uint32_t* counts) {
  for (std::size_t i = 0; i < activations_.size(); ++i) counts[i] += std::exchange(activations_[i], 0);
}

void FeedForward::run(const Step& step, const pi_op& op, PackedInput& packed, Activations input, Activations scores,
                      Activations result) {
  const pi_feed_forward& network = op.feed_forward;
  const Projection down{Linear::of(step.weights, network.down), result};
  const Activations yields{yields_.as<float>(), step.weights.matrix(network.up.weight).rows};
  Yields(step, op, scores, {gates_.as<float>(), yields.width}, yields, selected_rows_)
      .compute(packed, input, pi_skips(&op) != 0 ? &activations_[network.first_counter] : nullptr);
  const DownStopwatch stopwatch(step.cost, step.work);
  if (network.neuron_major != 0) {
    sum_neuron_rows(step, down.linear, network.skip_nothing != 0, yields, result);
  } else {
    project(step, packed, yields, {&down, 1});
  }
}

}  // namespace powerinfer::cpu
