#include "plugins/cpu/yields.hpp"

#include <bit>
#include <cmath>

#include "plugins/cpu/neuron_list.hpp"

namespace powerinfer::cpu {
namespace {

// From this many tokens on, a tiled product of all rows is faster than each token's own.
constexpr std::size_t kWorthTiling = 4;

// Without a branch. A NaN passes.
void apply_floors(const float* floors, const NeuronList& list, float* values) {
  for (std::size_t i = 0; floors != nullptr && i < list.count; ++i) {
    const std::uint32_t kept = std::abs(values[i]) < floors[list.neurons[i]] ? 0 : UINT32_MAX;
    values[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(values[i]) & kept);
  }
}

}  // namespace

Yields::Yields(const Step& step, const pi_op& op, Activations scores, Activations gates, Activations yields,
               SelectedRows& selected_rows)
    : step_(step),
      network_(op.feed_forward),
      gate_(Linear::of(step.weights, network_.gate, network_.gate_activation, network_.activation_threshold)),
      up_(Linear::of(step.weights, network_.up, network_.up_activation, network_.activation_threshold)),
      gate_floors_(step.weights.vector(network_.gate_floors)),
      yield_floors_(step.weights.vector(network_.yield_floors)),
      scores_(scores),
      gates_(gates),
      yields_(yields),
      selected_rows_(SelectedRows::suits(step.weights, op) ? &selected_rows : nullptr),
      stages_(selected_rows_ != nullptr && SelectedRows::pays_to_stage(step)),
      skips_(pi_skips(&op) != 0),
      needs_all_(scores.data == nullptr && up_.matrix->picks == nullptr),
      multiplies_up_(needs_all_ && (!skips_ || gate_.matrix == nullptr || step.tokens >= kWorthTiling)) {}

template <class Task>
void Yields::for_each_span(const Task& task) const {
  constexpr std::size_t kGrain = 128;
  const std::size_t grains = divide_up(yields_.width, kGrain);
  step_.pool.run(grains, [&](std::size_t from, std::size_t to, std::size_t thread) {
    // From the end: a prepared file has most of the work in its first neurons, and the last ranges are the short ones.
    const std::size_t begin = grains - to;
    const std::size_t end = std::min((grains - from) * kGrain, yields_.width);
    const std::size_t span = stages_ ? SelectedRows::kStagedNeurons : span_for(step_);
    for (std::size_t first = begin * kGrain; first < end; first += span)
      task(first, std::min(first + span, end), thread);
  });
}

void Yields::compute(PackedInput& packed, Activations input, std::uint32_t* activations) const {
  step_.work.neurons_offered += step_.tokens * (up_.matrix->picks != nullptr ? up_.matrix->pick_count : yields_.width);
  // A token that has its own rows is a tile by itself.
  packed.start(step_, input, multiplies_up_ ? kTileTokens : 1);
  if (gate_.matrix != nullptr) packed.pack_for(step_, *gate_.matrix);
  packed.pack_for(step_, *up_.matrix);
  if (needs_all_ && !skips_) return yield_all(packed);
  if (selected_rows_ != nullptr) selected_rows_->spread(step_, *up_.matrix, packed);
  for_each_span([&](std::size_t first, std::size_t last, std::size_t thread) {
    yield_span(packed, first, last, thread, activations);
  });
  if (scores_.data != nullptr && step_.batch.audited_rows != 0 && step_.batch.audited_counter == network_.first_counter)
    for_each_span(
        [&](std::size_t first, std::size_t last, std::size_t /*thread*/) { audit_span(packed, first, last); });
}

void Yields::yield_all(const PackedInput& input) const {
  const std::size_t neurons = yields_.width;
  step_.pool.run(divide_up(neurons, kRowGrain), [&](std::size_t begin, std::size_t end) {
    begin *= kRowGrain;
    end = std::min(end * kRowGrain, neurons);
    up_.apply(step_, input, begin, end, yields_);
    if (gate_.matrix == nullptr) return;
    gate_.apply(step_, input, begin, end, gates_);
    for (std::size_t token = 0; token < step_.tokens; ++token) {
      for (std::size_t i = begin; i < end; ++i) yields_[token][i] *= gates_[token][i];
    }
  });
  step_.work.bytes_read += up_.matrix->bytes() + (gate_.matrix != nullptr ? gate_.matrix->bytes() : 0);
  step_.work.neurons_computed += step_.tokens * neurons;
  step_.work.neurons_fired += step_.tokens * neurons;
}

void Yields::select(std::size_t token, std::size_t first, std::size_t last, NeuronList& chosen) const {
  if (scores_.data == nullptr) return chosen.list_own(*up_.matrix, first, last);
  if (up_.matrix->picks == nullptr) {
    chosen.count = step_.kernels.list_at_least(scores_[token], first, last, network_.score_threshold, chosen.neurons);
    return;
  }
  chosen.list_own(*up_.matrix, first, last);
  const std::size_t own = std::exchange(chosen.count, 0);
  for (std::size_t i = 0; i < own; ++i)
    chosen.add_if(scores_[token][chosen.neurons[i]] >= network_.score_threshold, chosen.neurons[i], 0);
}

// The neurons that any token selects.
void Yields::stage_span(std::size_t first, std::size_t last, std::size_t thread) const {
  std::uint32_t is_selected[SelectedRows::kStagedNeurons] = {};
  for (std::size_t token = 0; token < step_.tokens; ++token) {
    const float* const scores = scores_[token] + first;
    for (std::size_t i = 0; i < last - first; ++i) is_selected[i] |= scores[i] >= network_.score_threshold ? 1 : 0;
  }
  NeuronList list;
  list.list_own(*up_.matrix, first, last);
  const std::size_t own = std::exchange(list.count, 0);
  for (std::size_t i = 0; i < own; ++i) list.add_if(is_selected[list.neurons[i] - first] != 0, list.neurons[i], 0);
  for (const auto role : {SelectedRows::kGate, SelectedRows::kUp}) {
    const Matrix* const matrix = (role == SelectedRows::kGate ? gate_ : up_).matrix;
    if (matrix != nullptr)
      matrix->kernels->across->stage(*matrix, list.rows(), selected_rows_->stage_of(*matrix, role, thread, first));
  }
}

// Selects, computes the gate of the selected neurons, and reads `up` only where the gate fired.
void Yields::yield_span(const PackedInput& input, std::size_t first, std::size_t last, std::size_t thread,
                        std::uint32_t* activations) const {
  if (stages_) stage_span(first, last, thread);
  NeuronList list;
  float products[kMaxSpan];
  RowTally gate_rows(first, last - first);
  RowTally up_rows(first, last - first);
  std::uint64_t selected = 0;
  std::uint64_t fired = 0;
  if (needs_all_ && gate_.matrix != nullptr) gate_.apply(step_, input, first, last, gates_);
  if (multiplies_up_) up_.apply(step_, input, first, last, yields_);
  const auto multiply = [&](const Linear& linear, std::size_t token, const float* ready, RowTally& tally) {
    tally.add(list);
    if (ready != nullptr) {
      for (std::size_t i = 0; i < list.count; ++i) products[i] = ready[list.neurons[i]];
      return;
    }
    const Matrix& matrix = *linear.matrix;
    if (stages_) {
      const auto role = &linear == &gate_ ? SelectedRows::kGate : SelectedRows::kUp;
      matrix.kernels->across->multiply_staged(matrix, list.rows(),
                                              selected_rows_->stage_of(matrix, role, thread, first),
                                              selected_rows_->token(token), products);
    } else if (selected_rows_ != nullptr) {
      matrix.kernels->across->multiply(matrix, list.rows(), selected_rows_->token(token), products);
    } else {
      input.multiply(matrix, list.rows(), token, products, 0);
    }
    linear.finish(step_.kernels, list.rows(), products);
  };
  for (std::size_t token = 0; token < step_.tokens; ++token) {
    float* const yields = yields_[token];
    select(token, first, last, list);
    std::fill_n(list.values, list.count, 1.0F);
    selected += list.count;
    if (gate_.matrix != nullptr) {
      multiply(gate_, token, needs_all_ ? gates_[token] : nullptr, gate_rows);
      apply_floors(gate_floors_, list, products);
      const std::size_t candidates = std::exchange(list.count, 0);
      for (std::size_t i = 0; i < candidates; ++i)
        list.add_if(products[i] != 0 || !skips_, list.neurons[i], products[i]);
    }
    multiply(up_, token, multiplies_up_ ? yields : nullptr, up_rows);
    for (std::size_t i = 0; i < list.count; ++i) products[i] *= list.values[i];
    apply_floors(yield_floors_, list, products);
    if (scores_.data == nullptr) {
      std::fill(yields + first, yields + last, 0.0F);
    } else {
      // Zero, or NaN where the predictor is broken, which must not pass for "not selected".
      for (std::size_t i = first; i < last; ++i) yields[i] = scores_[token][i] * 0;
    }
    for (std::size_t i = 0; i < list.count; ++i) {
      const std::uint32_t fires = (yields[list.neurons[i]] += products[i]) != 0 ? 1 : 0;
      if (skips_) activations[list.neurons[i]] += fires;
      fired += fires;
    }
  }
  count(step_.work.neurons_computed, selected);
  count(step_.work.neurons_fired, skips_ ? fired : selected);
  count(step_.work.bytes_read, up_rows.rows() * up_.matrix->row_bytes +
                                   (gate_.matrix != nullptr ? gate_rows.rows() * gate_.matrix->row_bytes : 0));
}

void Yields::audit_span(const PackedInput& input, std::size_t first, std::size_t last) const {
  const Linear& audited = gate_.matrix != nullptr ? gate_ : up_;
  NeuronList list;
  list.list_own(*audited.matrix, first, last);
  std::uint64_t firing[2] = {};
  for (std::size_t token = step_.tokens - std::min<std::size_t>(step_.batch.audited_rows, step_.tokens);
       token < step_.tokens; ++token) {
    input.multiply(*audited.matrix, list.rows(), token, list.values, 0);
    audited.finish(step_.kernels, list.rows(), list.values);
    for (std::size_t i = 0; i < list.count; ++i) {
      firing[scores_[token][list.neurons[i]] >= network_.score_threshold ? 0 : 1] += list.values[i] != 0 ? 1 : 0;
    }
  }
  count(step_.work.audit_found, firing[0]);
  count(step_.work.audit_missed, firing[1]);
}

}  // namespace powerinfer::cpu
