// Lowers feed-forward networks, and mixtures of them.
#include <algorithm>

#include "plugins/metal/lowering.hpp"

namespace powerinfer::metal {
namespace {

constexpr uint32_t kNoAudit = UINT32_MAX;
// With fewer choices for the average expert, tiles would be nearly empty.
constexpr uint32_t kMinTiledChoices = 4;

Output skipping(const Output& output, uint64_t floats) {
  return {output.result + floats, output.addend + floats, output.sum + floats};
}

}  // namespace

Selection Lowering::selection_of(const pi_op& op) const {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& up = weights_[network.up.weight];
  const bool is_audited =
      op.inputs[1] != 0 && batch_.audited_rows != 0 && batch_.audited_counter == network.first_counter;
  return {.picked = up.picked,
          .scores = buffer(op.inputs[1]),
          .gate_floors = weights_[network.gate_floors].floats,
          .threshold = network.score_threshold,
          .neurons = up.matrix.rows,
          .skips = static_cast<uint32_t>(pi_skips(&op)),
          .first_audited = is_audited ? rows_ - std::min(batch_.audited_rows, rows_) : kNoAudit};
}

void Lowering::multiply_neurons(const pi_op& op, pi_linear matrix, uint32_t activation, const Selection& selection,
                                Address<float> result) {
  const Tensor& tensor = weights_[matrix.weight];
  const Address<const float> input = input_for(tensor, op.inputs[0]);
  const Linear linear = linear_of(matrix, activation, op.feed_forward.activation_threshold);
  const bool may_skip = selection.scores || (selection.gates && selection.skips != 0);
  // The tokens of a prompt select nearly every row between them. Each one's own selection is applied afterwards.
  if (!selection.picked && (!may_skip || space_.is_tiled(rows_))) {
    const Projection part{linear, {result}};
    return multiply(tensor, input, {&part, 1});
  }
  commands_.add(tensor.kernel("project_selected"), {rows_, divide_up(selection.neurons, kSelectedSpan)},
                ProjectSelected{input, linear, selection, result});
}

void Lowering::feed_forward(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& down = weights_[network.down.weight];
  const Address<float> yields = space_.yields.on_gpu<float>();
  Selection selection = selection_of(op);
  if (network.gate.weight != 0) {
    multiply_neurons(op, network.gate, network.gate_activation, selection, space_.gates.on_gpu<float>());
    selection.gates = space_.gates.on_gpu<const float>();
  }
  multiply_neurons(op, network.up, network.up_activation, selection, yields);
  commands_.add("yield", {divide_up(selection.neurons, kThreads)},
                Yield{.selection = selection,
                      .values = yields,
                      .yield_floors = weights_[network.yield_floors].floats,
                      .activations = space_.activations.on_gpu<uint32_t>() + network.first_counter,
                      .tally = space_.tallies.on_gpu<atomic_uint>() + space_.index_of(op) * kTallySize,
                      .tokens = rows_,
                      .rounds = network.neuron_major == 0 && down.is_quantized()});

  const Projection part{linear_of(network.down), output_of(op)};
  if (network.neuron_major == 0) return multiply(down, yields, {&part, 1});
  if (down.picked || !space_.is_tiled(rows_)) return sum_rows(down, part, network.skip_nothing == 0);
  commands_.add(down.kernel("project_tiles"),
                {divide_up(rows_, kTileTokens), divide_up(down.matrix.columns, kTileSide)},
                Project{.input = yields, .parts = {part}, .tokens = rows_, .transposed = 1});
}

void Lowering::sum_rows(const Tensor& down, const Projection& part, bool skips_zeros) {
  const Matrix& matrix = down.matrix;
  const uint32_t slices = divide_up(matrix.rows, kSliceNeurons);
  const Address<float> partials = space_.partials.on_gpu<float>();
  for (uint32_t first = 0; first < rows_; first += kMaxVectorTokens) {
    const uint32_t count = std::min(kMaxVectorTokens, rows_ - first);
    const Address<const float> yields = space_.yields.on_gpu<const float>() + uint64_t{first} * matrix.rows;
    commands_.add(down.kernel("sum_rows"), {count, divide_up(matrix.columns, kLanes * kPieceValues), slices},
                  SumRows{matrix, yields, down.picked, partials, slices, skips_zeros});
    commands_.add("sum_slices", {divide_up(matrix.columns, kThreads), count},
                  SumSlices{partials, part.linear.biases, skipping(part.output, uint64_t{first} * matrix.columns),
                            matrix.columns, slices});
  }
}

Routes Lowering::route(const pi_op& op) {
  const auto [experts, chosen, shares] = op.feed_forward.routing;
  const auto choices = space_.choices.on_gpu<Choice>(space_.choice_offsets.at(space_.index_of(op)));
  commands_.add("choose_experts", {divide_up(rows_, kSimds)},
                Choose{buffer(op.inputs[1]), weights_[op.feed_forward.up.weight].picked, choices, rows_, experts,
                       chosen, shares});
  Routes routes{.choices = choices, .experts = experts};
  if (rows_ == 1) return routes;
  const GroupChoices task{choices, space_.choice_order.on_gpu<uint32_t>(), space_.expert_tiles.on_gpu<ExpertTile>(),
                          rows_ * chosen, experts};
  commands_.add("group_choices", {divide_up(experts + 1, kSimds)}, task);
  routes.order = task.order;
  if (space_.is_tiled(rows_) && task.count >= kMinTiledChoices * experts) routes.tiles = task.tiles;
  return routes;
}

void Lowering::experts(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& gate = weights_[network.gate.weight];
  const Tensor& up = weights_[network.up.weight];
  const Tensor& down = weights_[network.down.weight];
  const Address<float> gates = space_.gates.on_gpu<float>();
  const Address<float> yields = space_.yields.on_gpu<float>();
  const Address<float> terms = space_.terms.on_gpu<float>();
  const uint32_t choices = rows_ * network.routing.chosen;
  Routes routes = route(op);

  routes.choices_per_input = network.routing.chosen;
  const Projection factors[] = {
      {linear_of(network.gate, network.gate_activation, network.activation_threshold), {gates}},
      {linear_of(network.up, network.up_activation, network.activation_threshold), {yields}}};
  const bool are_alike = gate.type == up.type;
  multiply(gate, input_for(gate, op.inputs[0]), std::span(factors).first(are_alike ? 2 : 1), routes, choices);
  if (!are_alike) multiply(up, input_for(up, op.inputs[0]), std::span(factors).last(1), routes, choices);
  commands_.add("gate_experts", {divide_up(up.matrix.rows, kThreads), choices},
                GateExperts{routes.choices, gates, yields, routes.experts, up.matrix.rows, down.is_quantized()});

  routes.choices_per_input = 1;
  const Projection part{linear_of(network.down), {terms}};
  multiply(down, yields, {&part, 1}, routes, choices);
  commands_.add(
      "sum_experts", grid_for(width(op.result)),
      SumExperts{routes.choices, terms, output_of(op), routes.experts, network.routing.chosen, width(op.result)});
}

}  // namespace powerinfer::metal
