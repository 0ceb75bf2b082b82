#include "plugins/metal/lowering.hpp"

#include <algorithm>

namespace powerinfer::metal {
namespace {

bool turn_alike(const pi_rotate& a, const pi_rotate& b) {
  return a.frequencies == b.frequencies && a.head_size == b.head_size && a.split_halves == b.split_halves &&
         a.magnitude == b.magnitude;
}

}  // namespace

Commands Lowering::run() && {
  space_.declare_use(commands_);
  while (!rest_.empty()) {
    const pi_op& op = take();
    rows_ = rows_of(op, batch_);
    if (rows_ != 0) add(op);
  }
  return std::move(commands_);
}

const pi_op* Lowering::peek(pi_op_kind kind, const pi_op& like) const {
  return !rest_.empty() && rest_[0].kind == kind && rest_[0].outputs_only == like.outputs_only ? rest_.data() : nullptr;
}

Address<float> Lowering::written(pi_id id) {
  if (rounded_ == id) rounded_ = 0;
  return buffer(id);
}

Linear Lowering::linear_of(pi_linear linear, uint32_t activation, float threshold, float soft_cap) const {
  return {weights_[linear.weight].matrix, weights_[linear.bias].floats, activation, threshold, soft_cap};
}

bool Lowering::reads_rounded(const pi_op& op) const {
  const auto is_quantized = [&](pi_linear linear) { return weights_[linear.weight].is_quantized(); };
  if (is_network(op)) {
    return is_quantized(op.feed_forward.gate) || is_quantized(op.feed_forward.up);
  }
  return op.kind == PI_PROJECT && is_quantized(op.project.linear);
}

Address<float> Lowering::rounded_if_next_read(pi_id id) {
  const auto next = std::ranges::find_if(rest_, [&](const pi_op& op) { return reads_rounded(op) || op.result == id; });
  if (next == rest_.end() || next->inputs[0] != id) return {};
  rounded_ = id;
  return space_.rounded.on_gpu<float>();
}

Address<const float> Lowering::input_for(const Tensor& matrix, pi_id id) {
  if (!matrix.is_quantized()) return buffer(id);
  const Address<float> rounded = space_.rounded.on_gpu<float>();
  if (std::exchange(rounded_, id) != id)
    commands_.add("round", grid_for(width(id)), Round{buffer(id), rounded, width(id)});
  return rounded;
}

Output Lowering::output_of(const pi_op& op, pi_id busy) {
  Output output{.result = written(op.result)};
  const pi_op* sum = peek(PI_ADD, op);
  if (sum == nullptr || sum->result == busy || (sum->inputs[0] == op.result) == (sum->inputs[1] == op.result)) {
    return output;
  }
  output.addend = buffer(sum->inputs[sum->inputs[0] == op.result ? 1 : 0]);
  output.sum = written(take().result);
  return output;
}

void Lowering::add(const pi_op& op) {
  switch (op.kind) {
    case PI_EMBED_TOKEN:
    case PI_EMBED_POSITION:
      return embed(op);
    case PI_RMS_NORM:
    case PI_LAYER_NORM:
      return normalize(op);
    case PI_PROJECT:
      return project(op);
    case PI_ROTATE:
      return rotate(op);
    case PI_ATTEND:
      return attend(op);
    case PI_FEED_FORWARD:
      return feed_forward(op);
    case PI_EXPERTS:
      return experts(op);
    default:
      return copy(op);
  }
}

void Lowering::embed(const pi_op& op) {
  const Tensor& table = weights_[op.embed.table];
  commands_.add(table.kernel("embed"), grid_for(divide_up(table.matrix.columns, kPieceValues)),
                Embed{table.matrix, tokens(), written(op.result), op.kind == PI_EMBED_POSITION, op.embed.offset});
}

void Lowering::normalize(const pi_op& op) {
  const uint32_t columns = std::min(weights_[op.norm.weight].matrix.columns, width(op.result));
  const uint32_t span = (space_.is_tiled(rows_) ? divide_up(columns, kThreads) : 4) * kThreads;
  const Address<float> result = written(op.result);
  const Address<float> rounded = columns % kLanes == 0 ? rounded_if_next_read(op.result) : Address<float>{};
  commands_.add("normalize", {divide_up(columns, span), rows_ * (width(op.result) / columns)},
                Normalize{buffer(op.inputs[0]), weights_[op.norm.weight].floats, weights_[op.norm.bias].floats, result,
                          rounded, columns, span, op.kind == PI_LAYER_NORM, op.norm.epsilon});
}

void Lowering::copy(const pi_op& op) {
  Copy task{.input = buffer(op.inputs[0]), .width = width(op.result), .factor = 1};
  if (op.kind == PI_ADD) {
    task.output = {.addend = buffer(op.inputs[1]), .sum = written(op.result)};
  } else if (op.kind == PI_SCALE) {
    task.factor = op.scale.factor;
    task.factors = buffer(op.inputs[1]);
    task.output = output_of(op);
  } else {
    task.sources = space_.outputs.on_gpu<const uint32_t>();
    task.output = {.result = written(op.result)};
  }
  commands_.add("copy", grid_for(task.width), task);
}

void Lowering::multiply(const Tensor& like, Address<const float> input, std::span<const Projection> parts,
                        const Routes& routes, uint32_t choices) {
  Project task{.input = input, .routes = routes, .tokens = rows_};
  std::ranges::copy(parts, task.parts);
  uint32_t outputs = 0;
  for (const Projection& part : parts) outputs = std::max(outputs, part.linear.weights.rows);
  const auto count = static_cast<uint32_t>(parts.size());
  if (routes.tiles || (!routes.choices && space_.is_tiled(rows_))) {
    const uint32_t tiles = routes.tiles ? expert_tiles_for(choices, routes.experts) : divide_up(rows_, kTileTokens);
    commands_.add(like.kernel("project_tiles"), {tiles, divide_up(outputs, kTileSide), count}, task);
  } else {
    commands_.add(like.kernel("project"), {routes.choices ? choices : rows_, divide_up(outputs, kProjectedRows), count},
                  task);
  }
}

void Lowering::project(const pi_op& first) {
  const Tensor& matrix = weights_[first.project.linear.weight];
  const Address<const float> input = input_for(matrix, first.inputs[0]);
  const auto joins = [&](const pi_op* next) {
    return next != nullptr && next->inputs[0] == first.inputs[0] &&
           weights_[next->project.linear.weight].type == matrix.type &&
           std::none_of(&first, next, [&](const pi_op& op) { return op.result == next->result; });
  };
  std::size_t count = 1;
  for (; count < std::size(Project{}.parts) && joins(peek(PI_PROJECT, first)); ++count) take();
  std::vector<Projection> parts;
  for (const pi_op& op : std::span(&first, count)) {
    parts.push_back(
        {linear_of(op.project.linear, op.project.activation, 0, op.project.soft_cap),
         count == 1 ? output_of(op, matrix.is_quantized() ? 0 : op.inputs[0]) : Output{written(op.result)}});
  }
  multiply(matrix, input, parts);
}

void Lowering::rotate(const pi_op& op) {
  const auto part_of = [&](const pi_op& own) {
    return Rotation{buffer(own.inputs[0]), written(own.result), width(own.result)};
  };
  Rotate task{.parts = {part_of(op)},
              .turns = space_.turns.at(op.rotate.frequencies).on_gpu<const float>(),
              .pairs = weights_[op.rotate.frequencies].matrix.columns,
              .head_size = op.rotate.head_size,
              .split_halves = op.rotate.split_halves,
              .magnitude = op.rotate.magnitude};
  // Two share a dispatch only if neither touches what the other writes.
  const pi_op* next = peek(PI_ROTATE, op);
  const bool joins = next != nullptr && turn_alike(op.rotate, next->rotate) && next->inputs[0] != op.result &&
                     next->result != op.result && next->result != op.inputs[0];
  if (joins) task.parts[1] = part_of(take());
  Grid grid = grid_for(std::max(task.parts[0].width, task.parts[1].width));
  grid.z = joins ? 2 : 1;
  commands_.add("rotate", grid, task);
}

void Lowering::attend(const pi_op& op) {
  const CacheLayer cache = space_.cache->layer(op.attend.layer, space_.page_list.on_gpu<const Page>());
  commands_.add(space_.cache->kernel("store"), {cache.heads, rows_},
                Store{cache, tokens(), buffer(op.inputs[1]), buffer(op.inputs[2])});
  const uint32_t splits = std::min(space_.most_splits, splits_for(window_of(op.attend)));
  const uint32_t each = splits == 1 ? rows_ : kMaxVectorTokens;
  for (uint32_t first = 0; first < rows_; first += each) {
    const uint64_t start = uint64_t{first} * width(op.result);
    const uint32_t count = std::min(each, rows_ - first);
    const Attend task{.cache = cache,
                      .tokens = tokens() + first,
                      .queries = buffer(op.inputs[0]) + start,
                      .sinks = weights_[op.attend.sinks].floats,
                      .result = written(op.result) + start,
                      .partials = space_.partials.on_gpu<float>(),
                      .heads = op.attend.heads,
                      .most_splits = splits,
                      .window = window_of(op.attend),
                      .scale = op.attend.scale,
                      .soft_cap = op.attend.soft_cap};
    commands_.add(space_.cache->kernel("attend"), {task.heads, count, splits}, task);
    if (splits != 1) commands_.add("join_splits", {task.heads, count}, task);
  }
}

}  // namespace powerinfer::metal
