#include "daemon/model/recorder.hpp"

#include <algorithm>
#include <numeric>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

pi_activation activation_named(const std::string& name) {
  if (name == "relu" || name == "fatrelu") return PI_RELU;
  if (name == "relu2") return PI_RELU_SQUARED;
  if (name == "silu") return PI_SILU;
  if (name == "gelu") return PI_GELU;
  if (name == "gelu_tanh") return PI_GELU_TANH;
  if (name == "clamped_swish") return PI_CLAMPED_SWISH;
  fail(ErrorKind::kUnsupportedModel, "the activation {:.80} is not supported; a newer release may have it", name);
}

}  // namespace

Recorder::Recorder(const Gguf& gguf, const std::string& activation, std::size_t context)
    : sparse_(gguf.sparse),
      prepared_(gguf.prepared),
      keys_(gguf.metadata),
      catalog_(gguf),
      graph_{.architecture = keys_.architecture(), .activation = activation, .dimensions = Dimensions::read(keys_)},
      activation_(activation_named(activation)),
      context_(std::min<std::size_t>(dimensions_.context, context != 0 ? context : SIZE_MAX)) {
  if (dimensions_.layers > gguf.tensors.size()) {
    fail(ErrorKind::kBadModel, "it claims {} layers but has {} tensors; convert or download the model again",
         dimensions_.layers, gguf.tensors.size());
  }
  if (catalog_.has(sparse_ ? "blk.0.ffn_down.weight" : "blk.0.ffn_down_t.weight")) {
    fail(ErrorKind::kBadModel, "its magic is {}, but its tensors are those of a {} model; convert the model again",
         sparse_ ? kSparseMagic : kDenseMagic, sparse_ ? "dense" : "sparse");
  }
}

std::string Recorder::Layer::operator+(std::string_view name) const { return fmt::format("blk.{}.{}", number, name); }

std::vector<Recorder::Layer> Recorder::layers() const {
  std::vector<Layer> all(dimensions_.layers);
  for (std::uint32_t number = 0; number < all.size(); ++number) all[number] = {number};
  return all;
}

Recorder::Value Recorder::record(pi_op op, std::initializer_list<Value> inputs, std::uint32_t width) {
  std::transform(inputs.begin(), inputs.end(), op.inputs, [](Value input) { return input.id; });
  op.result = static_cast<pi_id>(graph_.value_widths.size());
  graph_.value_widths.push_back(width);
  graph_.ops.push_back(op);
  return {op.result};
}

pi_id Recorder::add_tensor(pi_tensor tensor) {
  graph_.tensors.push_back(tensor);
  return static_cast<pi_id>(graph_.tensors.size() - 1);
}

pi_id Recorder::take_bias(const std::string& name, std::uint32_t size) {
  return catalog_.has(name + ".bias") ? add_tensor(catalog_.take(name + ".bias", size, 1)) : 0;
}

pi_linear Recorder::take_linear(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
  return {add_tensor(catalog_.take(name + ".weight", columns, rows)), take_bias(name, rows)};
}

std::vector<pi_linear> Recorder::take_fused(const std::string& name, std::uint32_t columns,
                                            std::initializer_list<std::uint32_t> parts) {
  const std::uint32_t all_rows = std::accumulate(parts.begin(), parts.end(), 0U);
  pi_tensor weight = catalog_.take(name + ".weight", columns, all_rows);
  pi_tensor bias = catalog_.has(name + ".bias") ? catalog_.take_unquantised(name + ".bias", all_rows, 1) : pi_tensor{};
  std::vector<pi_linear> linears;
  for (const std::uint32_t rows : parts) {
    weight.rows = bias.columns = rows;
    bias.row_bytes = static_cast<std::uint32_t>(bytes_of(static_cast<TensorType>(bias.type), rows));
    linears.push_back({add_tensor(weight), bias.data != nullptr ? add_tensor(bias) : 0});
    weight.data = static_cast<const std::byte*>(weight.data) + std::size_t{rows} * weight.row_bytes;
    if (bias.data != nullptr) bias.data = static_cast<const std::byte*>(bias.data) + bias.row_bytes;
  }
  return linears;
}

Recorder::Value Recorder::project(Value x, pi_linear linear, pi_activation activation, double soft_cap) {
  pi_op op = blank_op(PI_PROJECT);
  op.project = {linear, activation, static_cast<float>(soft_cap)};
  return record(op, {x}, graph_.tensors[linear.weight].rows);
}

Recorder::Value Recorder::embed_tokens() {
  embedding_ = add_tensor(catalog_.take("token_embd.weight", dimensions_.width, dimensions_.vocabulary));
  pi_op op = blank_op(PI_EMBED_TOKEN);
  op.embed = {.table = embedding_};
  return record(op, {}, dimensions_.width);
}

Recorder::Value Recorder::embed_positions(std::uint32_t offset) {
  const std::string name = "position_embd.weight";
  const std::uint32_t rows = std::max(catalog_.rows(name), offset + 1);
  graph_.dimensions.context = std::min(dimensions_.context, rows - offset);
  pi_op op = blank_op(PI_EMBED_POSITION);
  op.embed = {add_tensor(catalog_.take(name, dimensions_.width, rows)), offset};
  return record(op, {}, dimensions_.width);
}

Recorder::Value Recorder::norm(pi_op_kind kind, Value x, const std::string& name, std::uint32_t size, double epsilon) {
  pi_op op = blank_op(kind);
  op.norm = {add_tensor(catalog_.take(name + ".weight", size, 1)), take_bias(name, size), static_cast<float>(epsilon)};
  return record(op, {x}, width_of(x));
}

Recorder::Value Recorder::rms_norm(Value x, const std::string& name) {
  return norm(PI_RMS_NORM, x, name, width_of(x), keys_.real("attention.layer_norm_rms_epsilon"));
}

Recorder::Value Recorder::layer_norm(Value x, const std::string& name, std::optional<double> default_epsilon) {
  return norm(PI_LAYER_NORM, x, name, width_of(x), keys_.real("attention.layer_norm_epsilon", default_epsilon));
}

Recorder::Value Recorder::add(Value a, Value b) { return record(blank_op(PI_ADD), {a, b}, width_of(a)); }

Recorder::Value Recorder::scale(Value x, double factor, Value gate) {
  pi_op op = blank_op(PI_SCALE);
  op.scale = {static_cast<float>(factor)};
  return record(op, {x, gate}, width_of(x));
}

void Recorder::logits(Value x, double soft_cap) {
  const pi_linear output =
      has("output") ? take_linear("output", width_of(x), dimensions_.vocabulary) : pi_linear{embedding_, 0};
  project(x, output, PI_IDENTITY, soft_cap);
}

Graph Recorder::finish() {
  keys_.require_all_followed();
  catalog_.require_all_taken();
  return std::move(graph_);
}

}  // namespace powerinfer
