#include "tests/conformance/script.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/conformance/samples.hpp"

namespace powerinfer::testing {

Network::Network(Random& random, std::optional<TensorType> gate_type, TensorType up_type, TensorType down_type,
                 std::size_t width, std::size_t neurons, bool has_neuron_rows)
    : up(StoredMatrix::random(random, up_type, neurons, width)),
      down(has_neuron_rows ? StoredMatrix::random(random, down_type, neurons, width)
                           : StoredMatrix::random(random, down_type, width, neurons)),
      up_bias(random_bias(random, neurons)),
      down_bias(random_bias(random, width)),
      neuron_major(has_neuron_rows),
      up_activation(gate_type ? PI_IDENTITY : PI_RELU) {
  if (!gate_type) return;
  gate = StoredMatrix::random(random, *gate_type, neurons, width);
  gate_bias = random_bias(random, neurons);
}

Mixture::Mixture(Random& random, const Types& types, std::size_t width, std::size_t neurons, pi_routing choice)
    : stacks(random, types[0], types[1], types[2], width, choice.experts * neurons, false), routing(choice) {
  stacks.down = StoredMatrix::random(random, types[2], choice.experts * width, neurons);
  stacks.down_bias = random_bias(random, choice.experts * width);
  stacks.gate_activation = PI_SILU;
}

pi_id Script::tensor(const StoredMatrix& matrix, const Layout& layout) {
  if (matrix.rows == 0) return 0;
  const std::size_t margin = layout.sliced ? 3 * layout_of(matrix.type).block_bytes : 0;
  const std::size_t stride = margin + matrix.row_bytes();
  Stored stored{matrix, layout.picks, std::vector(matrix.rows * stride, std::byte{0xFF})};
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const std::size_t picked_as = row / std::max<std::size_t>(layout.expert_rows, 1);
    if (!layout.picks.empty() && !std::ranges::binary_search(layout.picks, picked_as)) continue;
    std::copy_n(&matrix.bytes[row * matrix.row_bytes()], matrix.row_bytes(), &stored.bytes[row * stride + margin]);
  }
  const Stored& kept = *stored_.emplace_back(std::make_shared<Stored>(std::move(stored)));
  tensors.push_back({.type = static_cast<std::uint32_t>(matrix.type),
                     .rows = static_cast<std::uint32_t>(matrix.rows),
                     .columns = static_cast<std::uint32_t>(matrix.columns),
                     .row_bytes = static_cast<std::uint32_t>(stride),
                     .data = &kept.bytes[margin],
                     .flags = layout.flags,
                     .picks = kept.picks.empty() ? nullptr : kept.picks.data(),
                     .pick_count = static_cast<std::uint32_t>(kept.picks.size()),
                     .expert_rows = layout.expert_rows});
  return static_cast<pi_id>(tensors.size() - 1);
}

pi_id Script::append(pi_op op, std::size_t width) {
  if (outputs_only_[op.inputs[0]]) op.outputs_only = 1;
  if (op.kind != PI_SEND) {
    op.result = static_cast<pi_id>(widths.size());
    widths.push_back(static_cast<std::uint32_t>(width));
    outputs_only_.push_back(op.outputs_only != 0);
  }
  return ops.emplace_back(op).result;
}

pi_id Script::input(const StoredMatrix& table, const Layout& layout) {
  pi_op op{.kind = PI_EMBED_TOKEN, .reserved = {}};
  op.embed.table = tensor(table, layout);
  return append(op, table.columns);
}

pi_id Script::positions(const StoredMatrix& table, std::uint32_t offset) {
  pi_op op{.kind = PI_EMBED_POSITION, .reserved = {}};
  op.embed = {tensor(table), offset};
  return append(op, table.columns);
}

pi_id Script::norm(pi_op_kind kind, pi_id x, const StoredMatrix& weight, const StoredMatrix& bias, float epsilon) {
  pi_op op{.kind = kind, .inputs = {x}, .reserved = {}};
  op.norm = {tensor(weight), tensor(bias), epsilon};
  return append(op, widths[x]);
}

pi_id Script::project(pi_id x, const StoredMatrix& weight, const StoredMatrix& bias, pi_activation activation,
                      const Layout& layout) {
  pi_op op{.kind = PI_PROJECT, .inputs = {x}, .reserved = {}};
  op.project = {{tensor(weight, layout), tensor(bias)}, activation};
  return append(op, weight.rows);
}

pi_id Script::rotate(pi_id x, const pi_rotate& rotation) {
  pi_op op{.kind = PI_ROTATE, .inputs = {x}, .reserved = {}};
  op.rotate = rotation;
  return append(op, widths[x]);
}

pi_id Script::attend(pi_id queries, pi_id keys, pi_id values, pi_attend options) {
  const std::uint32_t head_size = cache.value().head_size;
  pi_op op{.kind = PI_ATTEND, .inputs = {queries, keys, values}, .reserved = {}};
  op.attend = options;
  op.attend.heads = widths[queries] / head_size;
  // Not quite the usual scale, which a kernel might assume.
  op.attend.scale = 1.25F / std::sqrt(static_cast<float>(head_size));
  return append(op, widths[queries]);
}

pi_op Script::network_op(pi_op_kind kind, pi_id x, pi_id scores, const Network& network, std::uint32_t experts) {
  const auto linear = [&](const StoredMatrix& weight, const StoredMatrix& bias) {
    Layout layout = network.layout;
    if (experts != 0) layout.expert_rows = static_cast<std::uint32_t>(weight.rows / experts);
    return pi_linear{tensor(weight, layout), tensor(bias)};
  };
  pi_op op{.kind = kind, .inputs = {x, scores}, .reserved = {}};
  op.feed_forward = {.gate = linear(network.gate, network.gate_bias),
                     .up = linear(network.up, network.up_bias),
                     .down = linear(network.down, network.down_bias),
                     .gate_activation = network.gate_activation,
                     .up_activation = network.up_activation,
                     .activation_threshold = network.threshold,
                     .score_threshold = Network::kScoreThreshold,
                     .neuron_major = network.neuron_major,
                     .skip_nothing = network.skip_nothing,
                     .first_counter = counters,
                     .gate_floors = tensor(network.gate_floors),
                     .yield_floors = tensor(network.yield_floors)};
  return op;
}

pi_id Script::feed_forward(pi_id x, pi_id scores, const Network& network) {
  const pi_op op = network_op(PI_FEED_FORWARD, x, scores, network, 0);
  if (pi_skips(&op) != 0) counters += network.up.rows;
  return append(op, widths[x]);
}

pi_id Script::experts(pi_id x, pi_id scores, const Mixture& mixture) {
  pi_op op = network_op(PI_EXPERTS, x, scores, mixture.stacks, mixture.routing.experts);
  op.feed_forward.routing = mixture.routing;
  counters += mixture.routing.experts;
  return append(op, widths[x]);
}

pi_id Script::scale(pi_id x, float factor, pi_id second_factor) {
  pi_op op{.kind = PI_SCALE, .inputs = {x, second_factor}, .reserved = {}};
  op.scale.factor = factor;
  return append(op, widths[x]);
}

pi_id Script::add(pi_id a, pi_id b) { return append({.kind = PI_ADD, .inputs = {a, b}, .reserved = {}}, widths[a]); }

pi_id Script::keep_outputs(pi_id x) {
  return append({.kind = PI_KEEP_OUTPUTS, .outputs_only = 1, .inputs = {x}, .reserved = {}}, widths[x]);
}

void Script::send(pi_id x) {
  pi_op op{.kind = PI_SEND, .inputs = {x}, .reserved = {}};
  op.message.number = messages_++;
  append(op, 0);
}

pi_id Script::receive(const StoredMatrix& table, bool outputs_only) {
  pi_op op{.kind = PI_RECEIVE, .outputs_only = outputs_only, .reserved = {}};
  op.message.number = messages_++;
  answers[op.message.number] = table;
  return append(op, table.columns);
}

Script Script::with_shared_buffers() const {
  std::vector<std::size_t> last_use(widths.size());
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const pi_id value : ops[i].inputs) last_use[value] = i;
  }
  Script shared = *this;
  shared.widths = {0};
  Indices buffer_of(widths.size());
  Indices holder{0};  // of each buffer
  for (std::size_t i = 0; i < ops.size(); ++i) {
    pi_op& op = shared.ops[i];
    for (pi_id& value : op.inputs) value = buffer_of[value];
    if (op.result == 0) continue;
    const auto is_free = [&](pi_id value) { return widths[value] == widths[op.result] && last_use[value] < i; };
    const auto free = i + 1 < ops.size() ? std::ranges::find_if(holder, is_free) : holder.end();
    const pi_id buffer = buffer_of[op.result] = static_cast<pi_id>(free - holder.begin());
    if (buffer == holder.size()) {
      holder.emplace_back();
      shared.widths.push_back(widths[op.result]);
    }
    holder[buffer] = std::exchange(op.result, buffer);
  }
  return shared;
}

Step::Step(std::uint32_t count, std::uint32_t position) {
  add(0, count, position, first_indices((position + count - 1) / PI_PAGE_TOKENS + 1));
}

Step& Step::add(std::uint32_t first_id, std::uint32_t count, std::uint32_t position, const Indices& pages) {
  for (std::uint32_t i = 0; i < count; ++i) {
    outputs.push_back(static_cast<std::uint32_t>(tokens.size()));
    tokens.push_back({first_id + i, position + i, static_cast<std::uint32_t>(page_tables.size())});
  }
  const std::size_t reached = std::min<std::size_t>(pages.size(), (position + count - 1) / PI_PAGE_TOKENS + 1);
  page_tables.emplace_back(pages.begin(), pages.begin() + static_cast<std::ptrdiff_t>(reached));
  return *this;
}

Step Step::with_outputs(Indices wanted) const {
  Step step = *this;
  step.outputs = std::move(wanted);
  return step;
}

std::vector<pi_token> Step::rows_of(const pi_op& op) const {
  if (op.outputs_only == 0) return tokens;
  std::vector<pi_token> rows;
  for (const std::uint32_t output : outputs) rows.push_back(tokens[output]);
  return rows;
}

}  // namespace powerinfer::testing
