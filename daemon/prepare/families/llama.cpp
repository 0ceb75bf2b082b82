#include <cmath>

#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

// transformers rotates row j of a head with row j + size / 2. GGUF's llama has each such pair side by side.
RowOrder pairs_side_by_side(std::uint64_t head_size) {
  return [head_size](std::uint64_t row) {
    const std::uint64_t within = row % head_size;
    return row - within + within / 2 + within % 2 * (head_size / 2);
  };
}

// Returns the layers, which lack only their networks.
std::vector<ModuleRules> describe_llama_attention(const CheckpointConfig& config, const ModelSizes& sizes,
                                                  Blueprint& blueprint) {
  record_activation(config, "hidden_act", blueprint.architecture == "bamboo" ? "relu" : "silu", blueprint);
  const bool biased = config.flag("attention_bias", false);
  std::vector<ModuleRules> layers = ModuleRules{blueprint}.decoder(sizes);
  for (const ModuleRules& layer : layers) {
    layer.with_bias(biased).attention(sizes, biased, pairs_side_by_side(sizes.head_size));
    layer.rms_norm("post_attention_layernorm", "ffn_norm");
  }
  return layers;
}

ModelSizes describe_dense_llama(const CheckpointConfig& config, Blueprint& blueprint) {
  const ModelSizes sizes = describe_decoder(config, blueprint);
  for (const ModuleRules& layer : describe_llama_attention(config, sizes, blueprint)) {
    layer.with_bias(config.flag("mlp_bias", false)).gated_network(sizes.neurons);
  }
  return sizes;
}

void record_mistral_windows(const CheckpointConfig& config, const ModelSizes& sizes, Blueprint& blueprint) {
  record_unusual_windows(config, sliding_layers(config, sizes, [](std::uint32_t) { return true; }), sizes, blueprint);
}

}  // namespace

void describe_llama(const CheckpointConfig& config, Blueprint& blueprint) { describe_dense_llama(config, blueprint); }

void describe_mistral(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(R"({"sliding_window": 4096, "max_position_embeddings": 131072})");
  record_mistral_windows(config, describe_dense_llama(config, blueprint), blueprint);
}

void describe_mixtral(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 131072, "num_local_experts": 8, "num_experts_per_tok": 2})");
  ModelSizes sizes = describe_decoder(config, blueprint);
  record_experts(config, {}, sizes, blueprint);
  record_mistral_windows(config, sizes, blueprint);
  for (const ModuleRules& layer : describe_llama_attention(config, sizes, blueprint)) {
    layer.mixture(sizes, {"block_sparse_moe", "gate", "w1", "w3", "w2"});
  }
}

void describe_minicpm(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(R"({"tie_word_embeddings": true})");
  if (config.real("num_experts", 0) != 0) config.refuse("num_experts", "MiniCPM with experts");
  const ModelSizes sizes = describe_dense_llama(config, blueprint);
  blueprint.set_real("embedding_scale", config.positive("scale_emb"));
  blueprint.set_real("residual_scale", config.positive("scale_depth") / std::sqrt(sizes.layers));
  blueprint.set_real("logit_scale", blueprint.width / config.positive("dim_model_base"));
}

}  // namespace powerinfer::families
