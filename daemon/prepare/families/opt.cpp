#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {

void describe_opt(const CheckpointConfig& config, Blueprint& blueprint) {
  constexpr std::uint64_t kUnusedPositions = 2;
  ModelSizes sizes = read_common_sizes(config, blueprint);
  const std::uint64_t width = blueprint.width;
  if (!config.flag("do_layer_norm_before", true)) config.refuse("do_layer_norm_before", "normalising after a block");
  if (config.flag("_remove_final_layer_norm", false))
    config.refuse("_remove_final_layer_norm", "opt without that norm");
  if (!config.flag("layer_norm_elementwise_affine", true)) {
    config.refuse("layer_norm_elementwise_affine", "a norm without weights");
  }
  if (config.count("word_embed_proj_dim", width) != width) {
    config.refuse("word_embed_proj_dim", "an embedding that needs project_in");
  }
  sizes.neurons = config.count("ffn_dim");
  sizes.context = config.count("max_position_embeddings", 2048);
  record_sizes(sizes, blueprint);
  record_activation(config, "activation_function", "relu", blueprint);
  blueprint.set_real("attention.layer_norm_epsilon", 1e-5);
  blueprint.tied = config.flag("tie_word_embeddings", true);

  const ModuleRules model{blueprint, "decoder.", "", config.flag("enable_bias", true)};
  model.table("embed_tokens", "token_embd", blueprint.vocabulary);
  model.table("embed_positions", "position_embd", sizes.context + kUnusedPositions);
  for (std::uint32_t i = 0; i < sizes.layers; ++i) {
    const ModuleRules layer = model.layer("decoder.layers.", i);
    layer.layer_norm("self_attn_layer_norm", "attn_norm");
    layer.linear("self_attn.q_proj", "attn_q", width, width);
    layer.linear("self_attn.k_proj", "attn_k", width, width);
    layer.linear("self_attn.v_proj", "attn_v", width, width);
    layer.linear("self_attn.out_proj", "attn_output", width, width);
    layer.layer_norm("final_layer_norm", "ffn_norm");
    layer.linear("fc1", "ffn_up", width, sizes.neurons);
    layer.linear("fc2", "ffn_down", sizes.neurons, width);
  }
  model.layer_norm("final_layer_norm", "output_norm");
}

}  // namespace powerinfer::families
