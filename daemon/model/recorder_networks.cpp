#include <cmath>

#include "daemon/model/recorder.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

float threshold(const Metadata& metadata, std::string_view key) {
  const auto value = static_cast<float>(metadata.real(key).value_or(0));
  if (std::isnan(value)) fail(ErrorKind::kBadModel, "{} is not a number; convert the model again", key);
  return value;
}

pi_shares shares_of(const ArchitectureKeys& keys, pi_shares usual) {
  enum : std::int64_t { kUnstated, kSoftmax, kSigmoid, kSoftmaxOfChosen };  // GGUF's numbers
  const std::string& key = keys.key("expert_gating_func");
  const std::int64_t function = keys.metadata().integer(key).value_or(kUnstated);
  const bool add_to_one = keys.metadata().flag(keys.key("expert_weights_norm")).value_or(usual != PI_SOFTMAX_OF_ALL);
  if (function == kUnstated || function == kSoftmax) return add_to_one ? PI_SOFTMAX_OF_CHOSEN : PI_SOFTMAX_OF_ALL;
  if (function == kSoftmaxOfChosen) return PI_SOFTMAX_OF_CHOSEN;
  if (function == kSigmoid && add_to_one) return PI_SIGMOID_OF_CHOSEN;
  fail(ErrorKind::kUnsupportedModel,
       "its key {} is {}, but only softmax and normalised sigmoid routers are supported; use another model", key,
       function);
}

}  // namespace

Recorder::Value Recorder::predict(Value x, Layer layer) {
  if (!sparse_ || (prepared_ && !has(layer + "fc1"))) return {};
  const std::uint32_t rank = catalog_.rows(layer + "fc1.weight");
  const Value hidden = project(x, take_linear(layer + "fc1", width_of(x), rank), PI_RELU);
  return project(hidden, take_linear(layer + "fc2", rank, dimensions_.neurons));
}

Recorder::Value Recorder::feed_forward(Value x, Value scores, Layer layer, Neurons neurons) {
  const std::uint32_t width = width_of(x);
  const std::uint32_t count = dimensions_.neurons;
  if (prepared_ && scores.id == 0) scores = estimate(x, layer);
  pi_op op = blank_op(PI_FEED_FORWARD);
  pi_feed_forward& network = op.feed_forward;
  network = {.gate_activation = activation_,
             .up_activation = neurons == Neurons::kGated ? PI_IDENTITY : activation_,
             .activation_threshold = threshold(keys_.metadata(), "powerinfer.activation_threshold"),
             .score_threshold = threshold(keys_.metadata(), "powerinfer.sparse_threshold"),
             .neuron_major = sparse_,
             .first_counter = layer.number * count};
  const bool is_gated = neurons != Neurons::kUngated;
  if (is_gated && !has(layer + "ffn_gate") && catalog_.rows(layer + "ffn_up.weight") == 2 * count) {
    const std::vector<pi_linear> halves = take_fused(layer + "ffn_up", width, {count, count});
    network.gate = halves[0];
    network.up = halves[1];
  } else {
    network.up = take_linear(layer + "ffn_up", width, count);
    if (is_gated) network.gate = take_linear(layer + "ffn_gate", width, count);
  }
  if (sparse_) {
    network.down = {add_tensor(catalog_.take(layer + "ffn_down_t.weight", width, count)),
                    take_bias(layer + "ffn_down_t", width)};
  } else {
    network.down = take_linear(layer + "ffn_down", count, width);
  }
  if (prepared_) add_prepared_parts(network, layer);
  return record(op, {x, scores}, width);
}

Recorder::Value Recorder::route(Value x, Layer layer) {
  return project(x, take_linear(layer + "ffn_gate_inp", width_of(x), dimensions_.experts));
}

pi_linear Recorder::take_stack(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
  const pi_id weight = add_tensor(catalog_.take_stack(name + ".weight", columns, rows, dimensions_.experts));
  if (!catalog_.has(name + ".bias")) return {weight, 0};
  pi_tensor bias = catalog_.take_unquantised(name + ".bias", rows, dimensions_.experts);
  bias.columns *= bias.rows;
  bias.row_bytes *= bias.rows;
  bias.rows = 1;
  return {weight, add_tensor(bias)};
}

Recorder::Value Recorder::experts(Value x, Value scores, Layer layer, pi_shares usual, std::optional<float> limit) {
  for (const char* name : {"ffn_up.0", "ffn_gate_up_exps"}) {
    if (!has(layer + name)) continue;
    fail(ErrorKind::kUnsupportedModel,
         "tensor {}.weight shows that its experts are not in one stack each for gate, up and down; download another "
         "GGUF file of this model, or give `pi prepare` its safetensors",
         layer + name);
  }
  const std::uint32_t width = width_of(x);
  pi_op op = blank_op(PI_EXPERTS);
  op.feed_forward = {
      .gate = take_stack(layer + "ffn_gate_exps", width, dimensions_.neurons),
      .up = take_stack(layer + "ffn_up_exps", width, dimensions_.neurons),
      .down = take_stack(layer + "ffn_down_exps", dimensions_.neurons, width),
      .gate_activation = activation_,
      .up_activation = limit ? PI_CLAMPED_PLUS_ONE : PI_IDENTITY,
      .activation_threshold = limit.value_or(threshold(keys_.metadata(), "powerinfer.activation_threshold")),
      .first_counter = layer.number * dimensions_.experts,
      .routing = {dimensions_.experts, dimensions_.chosen_experts, shares_of(keys_, usual)}};
  return record(op, {x, scores}, width);
}

Recorder::Value Recorder::shared_expert(Value x, Layer layer) {
  const std::uint32_t width = width_of(x);
  const std::uint32_t count = keys_.size("expert_shared_feed_forward_length", keys_.size("feed_forward_length"));
  pi_op op = blank_op(PI_FEED_FORWARD);
  op.feed_forward = {.gate = take_linear(layer + "ffn_gate_shexp", width, count),
                     .up = take_linear(layer + "ffn_up_shexp", width, count),
                     .down = take_linear(layer + "ffn_down_shexp", count, width),
                     .gate_activation = activation_,
                     .activation_threshold = threshold(keys_.metadata(), "powerinfer.activation_threshold")};
  const Value result = record(op, {x}, width);
  return scale(result, 1, project(x, take_linear(layer + "ffn_gate_inp_shexp", width, 1), PI_SIGMOID));
}

}  // namespace powerinfer
