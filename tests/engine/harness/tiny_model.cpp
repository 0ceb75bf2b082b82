#include "tests/engine/harness/tiny_model.hpp"

#include <algorithm>
#include <cmath>

#include "tests/engine/reference/matrices.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::testing {
namespace {

bool learns_positions(const ModelSpec& spec) { return spec.architecture == "opt" || spec.architecture == "gpt2"; }
bool is_gated(const ModelSpec& spec) { return !learns_positions(spec) && spec.architecture != "falcon"; }

Metadata metadata_for(const ModelSpec& spec) {
  const std::string prefix = spec.architecture + ".";
  Metadata metadata;
  metadata.set_string("general.architecture", spec.architecture);
  metadata.set_strings("tokenizer.ggml.tokens", Metadata::Strings(spec.vocabulary, "t"));
  metadata.set_integer(prefix + "block_count", spec.layers);
  metadata.set_integer(prefix + "context_length", TinyModel::kContext);
  metadata.set_integer(prefix + "embedding_length", spec.width);
  metadata.set_integer(prefix + "feed_forward_length", spec.neurons);
  metadata.set_integer(prefix + "attention.head_count", spec.heads);
  if (spec.kv_heads != spec.heads) metadata.set_integer(prefix + "attention.head_count_kv", spec.kv_heads);
  if (spec.heads * spec.head_size != spec.width) metadata.set_integer(prefix + "attention.key_length", spec.head_size);
  metadata.set_real(prefix + "attention.layer_norm_" + (is_gated(spec) ? "rms_epsilon" : "epsilon"), 0.05);
  if (!spec.activation.empty()) metadata.set_string("powerinfer.activation", spec.activation);
  if (spec.activation == "fatrelu") metadata.set_real("powerinfer.activation_threshold", 0.4);
  if (spec.score_threshold != 0) metadata.set_real("powerinfer.sparse_threshold", spec.score_threshold);
  if (spec.rotated != 0) metadata.set_integer(prefix + "rope.dimension_count", spec.rotated);
  if (spec.experts != 0) {
    metadata.set_integer(prefix + "expert_count", spec.experts);
    metadata.set_integer(prefix + "expert_used_count", spec.chosen_experts);
    metadata.set_integer(prefix + "expert_feed_forward_length", spec.neurons);
  }
  if (!spec.scaling.empty()) {
    metadata.set_real(prefix + "rope.freq_base", 500);
    metadata.set_string(prefix + "rope.scaling.type", spec.scaling);
    metadata.set_real(prefix + "rope.scaling.factor", 4);
    metadata.set_integer(prefix + "rope.scaling.original_context_length", 400);
  }
  return metadata;
}

class TensorMaker {
 public:
  explicit TensorMaker(const ModelSpec& spec) : spec_(spec) {}

  std::vector<FloatTensor> make() {
    matrix("token_embd", spec_.width, spec_.vocabulary, spec_.tied ? 2 : std::sqrt(spec_.width));
    if (learns_positions(spec_)) matrix("position_embd", spec_.width, TinyModel::kContext + 2, 2);
    if (spec_.rope_freqs) vector("rope_freqs.weight", spec_.head_size / 2, 0.5, 3);
    for (std::uint32_t index = 0; index < spec_.layers; ++index) {
      attention("blk." + std::to_string(index) + ".");
      feed_forward("blk." + std::to_string(index) + ".", index);
    }
    norm("output_norm");
    if (!spec_.tied) matrix("output", spec_.width, spec_.vocabulary, 2);
    return std::move(tensors_);
  }

 private:
  void vector(const std::string& name, std::uint32_t size, double deviation, double mean) {
    tensors_.push_back({name, TensorType::kF32, {size}, random_floats(random_, size, deviation, mean)});
  }

  void matrix(const std::string& name, std::uint32_t columns, std::uint32_t rows, double gain = 1) {
    const TensorType type = spec_.types[matrices_++ % spec_.types.size()];
    const double deviation = gain / std::sqrt(columns);
    tensors_.push_back({name + ".weight", type, {columns, rows}, random_floats(random_, columns * rows, deviation)});
  }

  void linear(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    matrix(name, columns, rows);
    if (spec_.biases) vector(name + ".bias", name.ends_with("_t") ? columns : rows, 0.3, 0);
  }

  void norm(const std::string& name) {
    vector(name + ".weight", spec_.width, 0.2, 1);
    if (!is_gated(spec_)) vector(name + ".bias", spec_.width, 0.2, 0);
  }

  void attention(const std::string& layer) {
    const std::uint32_t queries = spec_.heads * spec_.head_size;
    const std::uint32_t keys = spec_.kv_heads * spec_.head_size;
    norm(layer + "attn_norm");
    if (spec_.second_norm) norm(layer + "attn_norm_2");
    if (spec_.architecture == "falcon" || spec_.architecture == "gpt2") {
      linear(layer + "attn_qkv", spec_.width, queries + 2 * keys);
    } else {
      linear(layer + "attn_q", spec_.width, queries);
      linear(layer + "attn_k", spec_.width, keys);
      linear(layer + "attn_v", spec_.width, keys);
    }
    linear(layer + "attn_output", queries, spec_.width);
  }

  void stack(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    matrix(name, columns, rows * spec_.experts);
    tensors_.back().shape = {columns, rows, spec_.experts};
    if (!spec_.biases) return;
    vector(name + ".bias", rows * spec_.experts, 0.3, 0);
    tensors_.back().shape = {rows, spec_.experts};
  }

  void experts(const std::string& layer) {
    matrix(layer + "ffn_gate_inp", spec_.width, spec_.experts, 2);
    stack(layer + "ffn_gate_exps", spec_.width, spec_.neurons);
    stack(layer + "ffn_up_exps", spec_.width, spec_.neurons);
    stack(layer + "ffn_down_exps", spec_.neurons, spec_.width);
    if (spec_.architecture != "qwen2moe") return;
    matrix(layer + "ffn_gate_inp_shexp", spec_.width, 1);
    matrix(layer + "ffn_gate_shexp", spec_.width, spec_.neurons);
    matrix(layer + "ffn_up_shexp", spec_.width, spec_.neurons);
    matrix(layer + "ffn_down_shexp", spec_.neurons, spec_.width);
  }

  void feed_forward(const std::string& layer, std::uint32_t index) {
    if (spec_.architecture != "falcon") norm(layer + "ffn_norm");
    if (spec_.experts != 0) return experts(layer);
    if (is_gated(spec_)) linear(layer + "ffn_gate", spec_.width, spec_.neurons);
    linear(layer + "ffn_up", spec_.width, spec_.neurons);
    if (!spec_.sparse) return linear(layer + "ffn_down", spec_.neurons, spec_.width);
    const std::uint32_t rank = spec_.width % 256 == 0 ? 256 : 11 + 10 * index;
    linear(layer + "ffn_down_t", spec_.width, spec_.neurons);
    matrix(layer + "fc1", spec_.width, rank);
    matrix(layer + "fc2", rank, spec_.neurons, 2);
  }

  const ModelSpec& spec_;
  Random random_{1};
  std::size_t matrices_ = 0;
  std::vector<FloatTensor> tensors_;
};

}  // namespace

TinyModel::TinyModel(const ModelSpec& spec)
    : sparse(spec.sparse), metadata(metadata_for(spec)), tensors(TensorMaker(spec).make()) {}

FloatTensor& TinyModel::tensor(const std::string& name) {
  return tensors.at(std::ranges::find(tensors, name, &FloatTensor::name) - tensors.begin());
}

std::string TinyModel::file() const {
  const TemporaryFolder folder;
  write_gguf(folder / "model.gguf", metadata, tensors, sparse);
  return read_file(folder / "model.gguf");
}

const std::vector<ModelSpec>& model_specs() {
  using enum TensorType;
  // clang-format off
  static const std::vector<ModelSpec> specs{
      {.name = "llama, llama 3 frequencies", .types = {kF16}, .tied = true, .rope_freqs = true},
      {.name = "llama, fatrelu and linear", .activation = "fatrelu", .heads = 2, .kv_heads = 1, .head_size = 24,
       .biases = true, .scaling = "linear"},
      {.name = "sparse llama, yarn", .sparse = true, .width = 50, .heads = 1, .kv_heads = 1, .head_size = 80,
       .types = {kF32, kBF16, kF16}, .scaling = "yarn", .score_threshold = 0.5},
      {.name = "sparse llama, fatrelu and partial rotary", .sparse = true, .activation = "fatrelu", .neurons = 37,
       .heads = 3, .kv_heads = 1, .head_size = 12, .biases = true, .tied = true, .rotated = 6},
      {.name = "bamboo", .architecture = "bamboo", .heads = 2, .types = {kBF16}, .scaling = "none"},
      {.name = "sparse bamboo", .architecture = "bamboo", .sparse = true, .heads = 2, .score_threshold = -0.5},
      {.name = "qwen2, yarn and partial rotary", .architecture = "qwen2", .width = 48, .heads = 2, .head_size = 24,
       .biases = true, .rotated = 16, .scaling = "yarn"},
      {.name = "falcon, one norm", .architecture = "falcon", .heads = 5, .kv_heads = 1, .tied = true},
      {.name = "sparse falcon, two norms", .architecture = "falcon", .sparse = true, .activation = "relu2",
       .types = {kF16}, .biases = true, .second_norm = true},
      {.name = "opt", .architecture = "opt", .width = 21, .heads = 3, .kv_heads = 3, .head_size = 7, .biases = true},
      {.name = "sparse opt", .architecture = "opt", .sparse = true, .heads = 2, .head_size = 20, .biases = true,
       .tied = true},
      {.name = "gpt2", .architecture = "gpt2", .heads = 2, .types = {kF16, kF32}, .biases = true, .tied = true},
      {.name = "gpt2, silu", .architecture = "gpt2", .activation = "silu", .layers = 1, .heads = 2},
      {.name = "llama, gelu", .activation = "gelu", .layers = 1, .heads = 2},
      {.name = "qwen2, gelu_tanh", .architecture = "qwen2", .activation = "gelu_tanh", .layers = 1, .heads = 2},
      {.name = "quantised falcon", .architecture = "falcon", .layers = 1, .width = 256, .neurons = 32, .heads = 2,
       .kv_heads = 1, .head_size = 16, .vocabulary = 64, .types = {kQ6_K, kQ4_K, kQ4_0, kQ6_K, kQ8_0},
       .biases = true, .tied = true},
  };
  // clang-format on
  return specs;
}

ModelSpec sparse_mixture() {
  using enum TensorType;
  return {.sparse = true,
          .layers = 1,
          .width = 256,
          .neurons = 45,
          .head_size = 8,
          .types = {kQ4_0, kQ8_0, kF16, kQ4_0, kBF16, kQ4_K, kQ8_0, kQ6_K, kQ4_0, kQ4_K, kF32}};
}

}  // namespace powerinfer::testing
