#include <cmath>

#include "daemon/model/recorder.hpp"

namespace powerinfer {

Recorder::Heads Recorder::project_heads(Value x, Layer layer) {
  const std::uint32_t query_rows = dimensions_.heads * dimensions_.head_size;
  const std::uint32_t key_rows = dimensions_.kv_heads * dimensions_.head_size;
  if (has(layer + "attn_qkv")) {
    const std::vector<pi_linear> parts = take_fused(layer + "attn_qkv", width_of(x), {query_rows, key_rows, key_rows});
    return {project(x, parts[0]), project(x, parts[1]), project(x, parts[2])};
  }
  const auto part = [&](const char* name, std::uint32_t rows) {
    return project(x, take_linear(layer + name, width_of(x), rows));
  };
  return {part("attn_q", query_rows), part("attn_k", key_rows), part("attn_v", key_rows)};
}

Recorder::Heads Recorder::normalize_heads(Heads heads, Layer layer) {
  const double epsilon = keys_.real("attention.layer_norm_rms_epsilon");
  return {norm(PI_RMS_NORM, heads.queries, layer + "attn_q_norm", dimensions_.head_size, epsilon),
          norm(PI_RMS_NORM, heads.keys, layer + "attn_k_norm", dimensions_.head_size, epsilon), heads.values};
}

pi_rotate Recorder::rotation(Pairs pairs, const RotaryOptions& options) {
  Rotary rotary = Rotary::read(keys_, catalog_, dimensions_.head_size, context_, options);
  const std::vector<float>& frequencies =
      *graph_.frequencies.emplace_back(std::make_unique<const std::vector<float>>(std::move(rotary.frequencies)));
  const auto count = static_cast<std::uint32_t>(frequencies.size());
  const pi_tensor tensor{PI_F32, 1, count, static_cast<std::uint32_t>(count * sizeof(float)), frequencies.data()};
  return {add_tensor(tensor), dimensions_.head_size, pairs == Pairs::kSplitHalves, rotary.magnitude};
}

Recorder::Heads Recorder::rotate(Heads heads, const pi_rotate& rotation) {
  pi_op op = blank_op(PI_ROTATE);
  op.rotate = rotation;
  return {record(op, {heads.queries}, width_of(heads.queries)), record(op, {heads.keys}, width_of(heads.keys)),
          heads.values};
}

Recorder::Value Recorder::attend(Heads heads, Layer layer, Attention attention) {
  const auto stated_scale = static_cast<float>(keys_.real("attention.scale", 0));
  const auto scale_by = static_cast<float>(attention.scale_by != 0 ? attention.scale_by : dimensions_.head_size);
  pi_op op = blank_op(PI_ATTEND);
  op.attend = {.layer = layer.number,
               .heads = dimensions_.heads,
               .scale = stated_scale != 0 ? stated_scale : 1 / std::sqrt(scale_by),
               .window = attention.window < dimensions_.context ? attention.window : 0,
               .soft_cap = static_cast<float>(attention.soft_cap)};
  if (attention.sinks) op.attend.sinks = add_tensor(catalog_.take(layer + "attn_sinks.weight", dimensions_.heads, 1));
  const Value mixed = record(op, {heads.queries, heads.keys, heads.values}, width_of(heads.queries));
  return project(mixed, take_linear(layer + "attn_output", width_of(mixed), dimensions_.width));
}

}  // namespace powerinfer
