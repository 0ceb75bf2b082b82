#include "plugins/cpu/experts.hpp"

#include <array>
#include <cmath>

#include "plugins/cpu/neuron_list.hpp"

namespace powerinfer::cpu {

Experts::Sizes Experts::largest_sizes(const Weights& weights, std::span<const pi_op> ops) {
  Sizes sizes;
  for (const pi_op& op : ops) {
    if (op.kind != PI_EXPERTS) continue;
    const pi_feed_forward& network = op.feed_forward;
    const Matrix& up = weights.matrix(network.up.weight);
    sizes.chosen = std::max<std::size_t>(sizes.chosen, network.routing.chosen);
    sizes.width = std::max<std::size_t>({sizes.width, up.columns, weights.matrix(network.down.weight).expert_rows});
    sizes.neurons = std::max<std::size_t>(sizes.neurons, up.expert_rows);
    sizes.counters = std::max(sizes.counters, std::size_t{network.first_counter} + network.routing.experts);
  }
  return sizes;
}

Experts::Experts(const Weights& weights, std::span<const pi_op> ops, std::size_t max_tokens, Paging* paging)
    : Experts(largest_sizes(weights, ops), max_tokens, paging) {}

Experts::Experts(Sizes sizes, std::size_t max_tokens, Paging* paging)
    : paging_(paging),
      choices_(sizes.chosen * max_tokens),
      slots_(choices_.size()),
      is_routed_(max_tokens),
      tokens_(choices_.size()),
      packed_(std::max(sizes.width, sizes.neurons), choices_.size()),
      gates_(sizes.neurons * choices_.size() * sizeof(float)),
      yields_(sizes.neurons * choices_.size() * sizeof(float)),
      outputs_(sizes.width * choices_.size() * sizeof(float)),
      activations_(sizes.counters) {
  groups_.reserve(std::min<std::size_t>(choices_.size(), PI_MAX_EXPERTS));
}

void Experts::move_activations_to(std::uint32_t* counts) {
  for (std::size_t i = 0; i < activations_.size(); ++i) counts[i] += std::exchange(activations_[i], 0);
}

void Experts::select(const Step& step, const pi_op& op, Activations scores) {
  const pi_routing& routing = op.feed_forward.routing;
  step.for_each_token(std::size_t{8} * routing.experts, [&](std::size_t token) {
    is_routed_[token] = route(routing, scores[token], &choices_[token * routing.chosen]) ? 1 : 0;
  });
  group_by_expert(step, op);
  selected_ = &op;
  if (paging_ == nullptr) return;
  // Those that are in memory go first, while the disk reads the others.
  auto absent = groups_.begin();
  for (Group& group : groups_) {
    if (paging_->use_expert(op, group.expert, static_cast<std::uint32_t>(group.count))) std::swap(group, *absent++);
  }
  paging_->request(step);
}

void Experts::group_by_expert(const Step& step, const pi_op& op) {
  const pi_routing& routing = op.feed_forward.routing;
  const Matrix& up = step.weights.matrix(op.feed_forward.up.weight);
  const auto for_each_choice = [&](const auto& visit) {
    for (std::uint32_t token = 0; token < step.tokens; ++token) {
      for (std::size_t k = 0; is_routed_[token] != 0 && k < routing.chosen; ++k)
        visit(token, token * routing.chosen + k);
    }
  };
  std::array<std::uint32_t, PI_MAX_EXPERTS> counts{};
  for_each_choice([&](std::uint32_t, std::size_t choice) { ++counts[choices_[choice].expert]; });

  std::array<std::uint32_t, PI_MAX_EXPERTS> next_slots;
  std::fill_n(next_slots.begin(), routing.experts, kNoSlot);
  groups_.clear();
  slot_count_ = 0;
  for (std::uint32_t i = 0; i < (up.picks != nullptr ? up.pick_count : routing.experts); ++i) {
    const std::uint32_t expert = up.picks != nullptr ? up.picks[i] : i;
    if (counts[expert] == 0) continue;
    groups_.push_back({expert, slot_count_, counts[expert]});
    next_slots[expert] = static_cast<std::uint32_t>(slot_count_);
    slot_count_ += counts[expert];
  }
  for_each_choice([&](std::uint32_t token, std::size_t choice) {
    std::uint32_t& next = next_slots[choices_[choice].expert];
    slots_[choice] = next;
    if (next != kNoSlot) tokens_[next++] = token;
  });
}

template <class RowOf>
void Experts::pack(const Step& step, std::size_t width, std::initializer_list<const Matrix*> matrices,
                   const RowOf& row_of) {
  const auto pack_groups = [&](std::size_t begin, std::size_t end) {
    for (const bool quantized : {false, true}) {
      const auto reads_it = [&](const Matrix* matrix) { return matrix->kernels->takes_quantized == quantized; };
      if (std::ranges::none_of(matrices, reads_it)) continue;
      for (const Group& group : std::span(groups_).subspan(begin, end - begin)) {
        for (std::size_t i = 0; i < group.count; ++i) {
          const std::size_t lead = i / kTileTokens * kTileTokens;
          const Tile tile{width, group.first + lead, std::min(kTileTokens, group.count - lead)};
          packed_.pack(step.kernels, quantized, tile, group.first + i, row_of);
        }
      }
    }
  };
  constexpr std::size_t kWorthSharing = 32768;
  if (slot_count_ * width < kWorthSharing) return pack_groups(0, groups_.size());
  step.pool.run(groups_.size(), pack_groups);
}

// All the chosen experts share one pass of the threads. The rows are numbered as in the stack.
template <class Task>
void Experts::for_each_band(const Step& step, const Matrix& stack, const Task& task) const {
  const std::size_t grains = divide_up(stack.expert_rows, kRowGrain);
  step.pool.run(groups_.size() * grains, [&](std::size_t begin, std::size_t end) {
    while (begin < end) {
      const Group& group = groups_[begin / grains];
      const std::size_t band = group.count == 1 ? kMaxSpan : band_rows(stack);
      const std::size_t taken = std::min({end - begin, grains - begin % grains, divide_up(band, kRowGrain)});
      const std::size_t row = begin % grains * kRowGrain;
      task(group, Rows{.count = std::min(taken * kRowGrain, stack.expert_rows - row),
                       .first = std::size_t{group.expert} * stack.expert_rows + row});
      begin += taken;
    }
  });
}

void Experts::apply(const Step& step, const Linear& linear, const Group& group, const Rows& rows,
                    Activations results) const {
  const Matrix& stack = *linear.matrix;
  const std::size_t column = rows.first % stack.expert_rows;
  const std::size_t end = group.first + group.count;
  for (std::size_t slot = group.first; slot < end; slot += kTileTokens) {
    packed_.multiply(stack, rows, {stack.columns, slot, std::min(kTileTokens, end - slot)}, results[slot] + column,
                     results.width);
  }
  for (std::size_t slot = group.first; slot < end; ++slot) linear.finish(step.kernels, rows, results[slot] + column);
}

std::size_t Experts::yield(const Step& step, const Linear& gate, const Linear& up, const Group& group,
                           const Rows& rows) const {
  const Activations gates{gates_.as<float>(), up.matrix->expert_rows};
  const Activations yields{yields_.as<float>(), gates.width};
  const std::size_t column = rows.first % gates.width;
  apply(step, gate, group, rows, gates);
  if (group.count > 1 || gate.activation != PI_RELU || up.matrix->copy != nullptr) {
    apply(step, up, group, rows, yields);
    for (std::size_t slot = group.first; slot < group.first + group.count; ++slot) {
      for (std::size_t i = column; i < column + rows.count; ++i) yields[slot][i] *= gates[slot][i];
    }
    return rows.count;
  }
  // Most of a ReLU expert's gates are 0, and then `up` need not be read.
  const float* const own_gates = gates[group.first] + column;
  float* const own_yields = yields[group.first] + column;
  NeuronList fired;
  fired.count = step.kernels.list_nonzero(own_gates, 0, rows.count, fired.neurons);
  for (std::size_t i = 0; i < fired.count; ++i) fired.neurons[i] += static_cast<std::uint32_t>(rows.first);
  packed_.multiply(*up.matrix, fired.rows(), {up.matrix->columns, group.first, 1}, fired.values, 0);
  up.finish(step.kernels, fired.rows(), fired.values);
  std::fill_n(own_yields, rows.count, 0.0F);
  for (std::size_t i = 0; i < fired.count; ++i) {
    const std::size_t neuron = fired.neurons[i] - rows.first;
    own_yields[neuron] = fired.values[i] * own_gates[neuron];
  }
  return fired.count;
}

void Experts::mix(const Step& step, std::size_t chosen, Activations result) const {
  const Activations outputs{outputs_.as<float>(), result.width};
  step.for_each_token(result.width * chosen, [&](std::size_t token) {
    float* const sum = result[token];
    std::fill_n(sum, result.width, is_routed_[token] != 0 ? 0.0F : NAN);
    for (std::size_t choice = token * chosen; is_routed_[token] != 0 && choice < (token + 1) * chosen; ++choice) {
      if (slots_[choice] == kNoSlot) continue;
      const float share = choices_[choice].share;
      const float* const output = outputs[slots_[choice]];
      for (std::size_t i = 0; i < outputs.width; ++i) sum[i] += share * output[i];
    }
  });
}

void Experts::compute(const Step& step, const pi_op& op, Activations input, Activations result) {
  const pi_feed_forward& network = op.feed_forward;
  const Linear gate = Linear::of(step.weights, network.gate, network.gate_activation, network.activation_threshold);
  const Linear up = Linear::of(step.weights, network.up, network.up_activation, network.activation_threshold);
  const Linear down = Linear::of(step.weights, network.down);
  const std::size_t neurons = up.matrix->expert_rows;
  const Activations yields{yields_.as<float>(), neurons};
  selected_ = nullptr;

  pack(step, input.width, {gate.matrix, up.matrix}, [&](std::size_t slot) { return input[tokens_[slot]]; });
  for_each_band(step, *up.matrix, [&](const Group& group, const Rows& rows) {
    count(step.work.bytes_read, yield(step, gate, up, group, rows) * up.matrix->data_bytes());
  });
  pack(step, neurons, {down.matrix}, [&](std::size_t slot) { return yields[slot]; });
  for_each_band(step, *down.matrix, [&](const Group& group, const Rows& rows) {
    apply(step, down, group, rows, {outputs_.as<float>(), result.width});
  });
  mix(step, network.routing.chosen, result);

  for (const Group& group : groups_)
    activations_[network.first_counter + group.expert] += static_cast<std::uint32_t>(group.count);
  step.work.bytes_read +=
      groups_.size() * (neurons * gate.matrix->data_bytes() + result.width * down.matrix->data_bytes());
  step.work.neurons_offered +=
      step.tokens * neurons * (up.matrix->picks != nullptr ? up.matrix->pick_count : network.routing.experts);
  step.work.neurons_computed += slot_count_ * neurons;
  step.work.neurons_fired += slot_count_ * neurons;
}

}  // namespace powerinfer::cpu
