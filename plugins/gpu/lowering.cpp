#include "plugins/gpu/lowering.hpp"

#include <algorithm>

namespace powerinfer::gpu {
namespace {

bool turn_alike(const pi_rotate& a, const pi_rotate& b) {
  return a.frequencies == b.frequencies && a.head_size == b.head_size && a.split_halves == b.split_halves &&
         a.magnitude == b.magnitude;
}

}  // namespace

Lowering::Lowering(const Workspace& workspace, const Queue& queue, const Bucket& bucket)
    : space_(workspace),
      queue_(queue),
      bucket_(bucket),
      reproducible_(workspace.weights.device().has_option(PI_OPTION_REPRODUCIBLE)),
      step_(workspace.step, bucket.tokens, workspace.cache_pages()) {}

void Lowering::queue_until(std::size_t end) {
  if (next_ == 0) driver::upload(queue_.stream, space_.step, space_.staged_step, step_.bytes);
  for (end_ = end; next_ < end_;) {
    switch (const pi_op& op = take(); op.kind) {
      case PI_EMBED_TOKEN:
      case PI_EMBED_POSITION:
        embed(op);
        break;
      case PI_RMS_NORM:
      case PI_LAYER_NORM:
        normalize(op);
        break;
      case PI_PROJECT:
        project(op);
        break;
      case PI_ROTATE:
        rotate(op);
        break;
      case PI_ATTEND:
        attend(op, {.keys = buffer(op.inputs[1])});
        break;
      case PI_FEED_FORWARD:
        feed_forward(op);
        break;
      case PI_EXPERTS:
        experts(op);
        break;
      case PI_SCALE:
        scale(op);
        break;
      case PI_SEND:
        send(op);
        break;
      case PI_RECEIVE:
        receive(op);
        break;
      default:
        copy(op);
    }
  }
  if (end_ == space_.ops.size()) finish();
}

const pi_op* Lowering::peek(pi_op_kind kind, const pi_op& like, std::size_t ahead) const {
  if (next_ + ahead >= end_) return nullptr;
  const pi_op& op = space_.ops[next_ + ahead];
  return op.kind == kind && op.outputs_only == like.outputs_only ? &op : nullptr;
}

Count Lowering::count_of(bool outputs_only) const {
  if (outputs_only) return {&step_.header->output_count, bucket_.outputs};
  return {&step_.header->token_count, bucket_.tokens};
}

bool Lowering::is_tiled(const pi_op& op) const { return !reproducible_ && count_of(op).most > kMaxVectorTokens; }

Linear Lowering::linear_of(pi_linear linear, std::uint32_t activation, float threshold) const {
  return {space_.weights[linear.weight].matrix, space_.weights[linear.bias].floats, activation, threshold};
}

bool Lowering::reads_packed(const pi_op& op) const {
  const auto quantized = [&](pi_linear linear) { return is_quantized(space_.weights[linear.weight].matrix.type); };
  if (is_network(op)) return quantized(op.feed_forward.gate) || quantized(op.feed_forward.up);
  return op.kind == PI_PROJECT && quantized(op.project.linear);
}

Packed Lowering::packed_of(pi_id id) const { return {space_.packed_input, buffer(id).width / kUnit}; }

// Where the kernel that writes a buffer should also quantise it, which saves a launch. Empty if that is of no use.
Packed Lowering::packed_if_next_read(pi_id id) {
  for (const pi_op& op : std::span(space_.ops).subspan(next_)) {
    if (reads_packed(op) && op.inputs[0] == id) return packed_of(packed_ = id);
    if (reads_packed(op) || op.result == id) break;
  }
  return {};
}

Input Lowering::input_of(const pi_op& op, bool packed) {
  const pi_id id = op.inputs[0];
  if (packed && packed_ != id) {
    enqueue(queue_, Prepare{.count = count_of(op), .input = buffer(id), .packed = packed_of(packed_ = id)});
  }
  return {buffer(id), packed_of(id)};
}

Floats Lowering::written(pi_id id) {
  if (packed_ == id) packed_ = 0;
  return buffer(id);
}

// Takes in a following addition, unless that would overwrite the buffer that the kernel is `busy` reading.
Output Lowering::output_of(const pi_op& op, pi_id busy) {
  Output output{.result = written(op.result).data, .stride = buffer(op.result).stride};
  const pi_op* add = peek(PI_ADD, op);
  if (add == nullptr || add->result == busy || (add->inputs[0] == op.result) == (add->inputs[1] == op.result)) {
    return output;
  }
  output.addend = buffer(add->inputs[add->inputs[0] == op.result ? 1 : 0]).data;
  output.sum = written(take().result).data;
  return output;
}

void Lowering::embed(const pi_op& op) {
  enqueue(queue_, Embed{count_of(op), space_.weights[op.embed.table].matrix, step_.tokens, op.kind == PI_EMBED_POSITION,
                        op.embed.offset, written(op.result)});
}

void Lowering::normalize(const pi_op& op) {
  const Tensor& weight = space_.weights[op.norm.weight];
  Prepare prepare{count_of(op),    buffer(op.inputs[0]),     weight.floats,     space_.weights[op.norm.bias].floats,
                  op.norm.epsilon, op.kind == PI_LAYER_NORM, written(op.result)};
  if (weight.matrix.columns < prepare.input.width)
    return enqueue(queue_, NormalizeHeads{prepare, weight.matrix.columns});
  prepare.packed = packed_if_next_read(op.result);
  enqueue(queue_, prepare);
}

void Lowering::project(const pi_op& first) {
  const pi_op* const ops = &first;
  std::uint32_t count = 1;
  for (; count < Project::kMaxParts; ++count, ++next_) {
    const pi_op* next = peek(PI_PROJECT, first);
    if (next == nullptr || next->inputs[0] != first.inputs[0]) break;
    if (std::any_of(ops, next, [&](const pi_op& op) { return op.result == next->result; })) break;
  }
  const bool packed = std::any_of(ops, ops + count, [&](const pi_op& op) { return reads_packed(op); });
  Project project{
      .count = count_of(first), .input = input_of(first, packed), .part_count = count, .tiled = is_tiled(first)};
  for (std::uint32_t i = 0; i < count; ++i) {
    const Floats result = written(ops[i].result);
    project.parts[i] = {linear_of(ops[i].project.linear, ops[i].project.activation),
                        {.result = result.data, .stride = result.stride}};
    project.parts[i].linear.soft_cap = ops[i].project.soft_cap;
  }
  if (count == 1) project.parts[0].output = output_of(first, packed ? 0 : first.inputs[0]);
  enqueue(queue_, project);
}

void Lowering::rotate(const pi_op& op) {
  const Tensor& frequencies = space_.weights[op.rotate.frequencies];
  Rotate rotate{.count = count_of(op),
                .tokens = step_.tokens,
                .frequencies = frequencies.floats,
                .pairs = frequencies.matrix.columns,
                .head_size = op.rotate.head_size,
                .split_halves = op.rotate.split_halves != 0,
                .magnitude = op.rotate.magnitude,
                .queries = buffer(op.inputs[0]),
                .turned_queries = written(op.result)};
  const pi_op* keys = peek(PI_ROTATE, op);
  const pi_op* attention = peek(PI_ATTEND, op, 1);
  if (keys == nullptr || attention == nullptr) return enqueue(queue_, rotate);
  // One kernel does all three only if none of them reads what another writes.
  const auto is_turned = [&](pi_id id) { return id == op.result || id == keys->result; };
  if (!turn_alike(op.rotate, keys->rotate) || is_turned(keys->inputs[0]) || is_turned(attention->inputs[2]) ||
      keys->result == op.result || attention->inputs[1] != keys->result ||
      op.rotate.head_size != space_.cache->layer(attention->attend.layer).head_size) {
    return enqueue(queue_, rotate);
  }
  rotate.keys = buffer(keys->inputs[0]);
  rotate.turned_keys = written(take().result);
  attend(take(), rotate);
}

void Lowering::attend(const pi_op& op, Rotate store) {
  const CacheLayer cache = space_.cache->layer(op.attend.layer);
  if (cache.quantized) {
    // A unit's keys are turned by threads that lie far apart, so they are rounded afterwards.
    if (store.frequencies != nullptr) enqueue(queue_, store);
    enqueue(queue_,
            StoreQuantized{count_of(op), step_.tokens, step_.pages, buffer(op.inputs[1]), buffer(op.inputs[2]), cache});
  } else {
    store.count = count_of(op);
    store.tokens = step_.tokens;
    store.pages = step_.pages;
    store.head_size = cache.head_size;
    store.values = buffer(op.inputs[2]);
    store.cache = cache;
    enqueue(queue_, store);
  }
  enqueue(queue_, Attend{.count = count_of(op),
                         .tokens = step_.tokens,
                         .pages = step_.pages,
                         .cache = cache,
                         .heads = op.attend.heads,
                         .scale = op.attend.scale,
                         .window = op.attend.window,
                         .soft_cap = op.attend.soft_cap,
                         .sinks = space_.weights[op.attend.sinks].floats,
                         .queries = buffer(op.inputs[0]),
                         .result = written(op.result),
                         .packed = cache.head_size % kUnit == 0 ? packed_if_next_read(op.result) : Packed{},
                         .reproducible = reproducible_,
                         .partials = space_.scratch,
                         .partial_floats = space_.scratch_floats,
                         .tickets = space_.tickets});
}

void Lowering::feed_forward(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  const Linear down = linear_of(network.down, PI_IDENTITY);
  const std::uint32_t neurons = space_.weights[network.up.weight].matrix.rows;
  const Floats yields{space_.scratch, neurons, blocks_for(neurons, kUnit) * kUnit};
  const bool packs = network.neuron_major == 0 && is_quantized(down.matrix.type);
  const Yield yield{.count = count_of(op),
                    .input = input_of(op, reads_packed(op)),
                    .gate = linear_of(network.gate, network.gate_activation, network.activation_threshold),
                    .up = linear_of(network.up, network.up_activation, network.activation_threshold),
                    .scores = buffer(op.inputs[1]),
                    .score_threshold = network.score_threshold,
                    .gate_floors = space_.weights[network.gate_floors].floats,
                    .yield_floors = space_.weights[network.yield_floors].floats,
                    .first_counter = network.first_counter,
                    .skips = pi_skips(&op) != 0,
                    .multiplied = is_tiled(op),
                    .gates = yields.data + std::size_t{yields.stride} * space_.max_tokens,
                    .yields = yields,
                    .packed = {packs ? space_.packed_yields : nullptr, neurons / kUnit},
                    .fired_bytes = network.neuron_major != 0 && network.skip_nothing == 0 ? down.matrix.row_bytes : 0,
                    .activations = space_.activations + space_.offsets[&op - space_.ops.data()],
                    .header = step_.header};
  if (yield.multiplied) {
    // Many tokens select nearly every row between them. Each token's own selection is applied afterwards.
    enqueue(queue_, Project{yield.count,
                            yield.input,
                            {{yield.up, {.result = yields.data, .stride = yields.stride}},
                             {yield.gate, {.result = yield.gates, .stride = yields.stride}}},
                            network.gate.weight != 0 ? 2U : 1U,
                            true});
  }
  enqueue(queue_, yield);
  if (network.neuron_major != 0) return sum_rows(op, yields, yield.gates);
  enqueue(queue_, Project{yield.count, {yields, yield.packed}, {{down, output_of(op)}}, 1, is_tiled(op)});
}

void Lowering::sum_rows(const pi_op& op, const Floats& yields, float* partials) {
  const Tensor& down = space_.weights[op.feed_forward.down.weight];
  // Only the network's own shape counts, so a token's sum has the same order in every batch. The scratch memory that
  // the yields leave is twice the widest input, and the tickets are enough for any matrix that fits there twice.
  const std::uint32_t widest_units = blocks_for(std::max(down.file_rows, buffer(op.inputs[0]).width), kUnit);
  const std::uint32_t room = 2 * widest_units / blocks_for(down.matrix.columns, kUnit);
  const std::uint32_t slices = is_tiled(op) ? 1 : std::clamp(std::min(room, down.matrix.rows / 256), 1U, 8U);
  enqueue(queue_, SumRows{count_of(op), down.matrix, space_.weights[op.feed_forward.down.bias].floats, yields,
                          op.feed_forward.skip_nothing == 0, slices, partials, space_.tickets, output_of(op)});
}

Routes Lowering::route(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  const Tensor& up = space_.weights[network.up.weight];
  Routes routes = space_.routes;
  routes.chosen = network.routing.chosen;
  // No group is empty, and only an expert's last one is not full.
  const std::uint32_t choices = count_of(op).most * routes.chosen;
  routes.group_count = std::min(choices, choices / kTileTokens + up.kept);
  if (!is_tiled(op)) routes.groups = nullptr;
  enqueue(queue_, Route{.count = count_of(op),
                        .scores = buffer(op.inputs[1]),
                        .shares = network.routing.shares,
                        .places = up.places,
                        .routes = routes,
                        .expert_neurons = up.matrix.rows,
                        .expert_bytes = data_bytes(space_.weights[network.gate.weight].matrix) + data_bytes(up.matrix) +
                                        data_bytes(space_.weights[network.down.weight].matrix),
                        .activations = space_.activations + space_.offsets[&op - space_.ops.data()],
                        .header = step_.header});
  return routes;
}

void Lowering::experts(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  const Linear gate = linear_of(network.gate, network.gate_activation, network.activation_threshold);
  const Linear up = linear_of(network.up, network.up_activation, network.activation_threshold);
  const Linear down = linear_of(network.down, PI_IDENTITY);
  const Count count = count_of(op);
  const Routes routes = route(op);
  const Floats yields{space_.scratch, up.matrix.rows, blocks_for(up.matrix.rows, 8) * 8};
  const Packed packed{is_quantized(down.matrix.type) ? space_.packed_yields : nullptr, yields.width / kUnit};
  float* const gates = yields.data + std::size_t{yields.stride} * count.most * routes.chosen;
  enqueue(queue_, Project{.count = count,
                          .input = input_of(op, reads_packed(op)),
                          .parts = {{gate, {.result = gates, .stride = yields.stride}},
                                    {up, {.result = yields.data, .stride = yields.stride}}},
                          .part_count = 2,
                          .tiled = is_tiled(op),
                          .routes = routes});
  enqueue(queue_, GateChoices{count, routes, gates, yields, packed});
  enqueue(queue_, MixExperts{count, routes, {yields, packed}, down, gates, output_of(op)});
}

void Lowering::scale(const pi_op& op) {
  const Floats& from = buffer(op.inputs[0]);
  enqueue(queue_, Scale{{count_of(op), from.data, nullptr, from.width, from.stride, output_of(op, op.inputs[1])},
                        op.scale.factor,
                        buffer(op.inputs[1])});
}

void Lowering::copy(const pi_op& op) {
  const Floats& from = buffer(op.inputs[0]);
  Transfer transfer{.count = count_of(op), .from = from.data, .width = from.width, .from_stride = from.stride};
  if (op.kind == PI_ADD) {
    transfer.to = {.addend = buffer(op.inputs[1]).data, .sum = written(op.result).data, .stride = from.stride};
  } else {
    transfer.sources = step_.outputs;
    transfer.to = output_of(op, op.inputs[0]);
  }
  enqueue(queue_, transfer);
}

float* Lowering::area_of(const pi_op& message) const {
  return space_.messages + space_.offsets[&message - space_.ops.data()];
}

Transfer Lowering::to_host(pi_id id, Count count, float* area) const {
  const Floats& from = buffer(id);
  return {count, from.data, nullptr, from.width, from.stride, {.result = area, .stride = from.width}};
}

void Lowering::send(const pi_op& first) {
  Publish publish{.header = step_.header, .signals = space_.signals};
  for (const pi_op* op = &first;; op = &take()) {
    publish.parts[publish.part_count++] = to_host(op->inputs[0], count_of(*op), area_of(*op));
    if (bucket_.counters) publish.sent = op->message.number + 1;
    if (publish.part_count == Publish::kMaxParts || peek(PI_SEND, first) == nullptr) break;
  }
  enqueue(queue_, publish);
}

void Lowering::receive(const pi_op& op) {
  if (bucket_.counters) {
    enqueue(queue_,
            Await{op.message.number + 1, std::chrono::nanoseconds(kAwaitLimit).count(), step_.header, space_.signals});
  }
  const std::uint32_t width = buffer(op.result).width;
  enqueue(queue_, Transfer{count_of(op), area_of(op), nullptr, width, width, output_of(op)});
}

void Lowering::finish() {
  Publish publish{.reports = true, .header = step_.header, .signals = space_.signals};
  if (space_.result != 0) {
    Transfer& results = publish.parts[publish.part_count++];
    results = to_host(space_.result, count_of(true), reinterpret_cast<float*>(space_.returned));
    if (space_.ops.back().outputs_only == 0) results.sources = step_.outputs;
  }
  enqueue(queue_, publish);
}

}  // namespace powerinfer::gpu
