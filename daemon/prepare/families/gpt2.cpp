#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {

void describe_gpt2(const CheckpointConfig& config, Blueprint& blueprint) {
  if (!config.flag("scale_attn_weights", true)) config.refuse("scale_attn_weights", "unscaled attention");
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) {
    config.refuse("scale_attn_by_inverse_layer_idx", "attention that is scaled by layer");
  }
  if (config.flag("add_cross_attention", false)) config.refuse("add_cross_attention", "cross-attention");
  ModelSizes sizes = read_common_sizes(config, blueprint);
  sizes.neurons = config.count("n_inner", 4 * blueprint.width);
  sizes.context = config.count(config.spelling({"n_positions", "max_position_embeddings"}), 1024);
  record_sizes(sizes, blueprint);
  record_activation(config, "activation_function", "gelu_tanh", blueprint);
  blueprint.set_real("attention.layer_norm_epsilon", config.real("layer_norm_epsilon", 1e-5));
  blueprint.tied = config.flag("tie_word_embeddings", true);

  const std::uint64_t width = blueprint.width;
  // Its layers are Conv1D modules, which keep a row for each input instead of each output.
  const ModuleRules model{.blueprint = blueprint, .biased = true, .matrices = Storage::kTransposed};
  model.table("wte", "token_embd", blueprint.vocabulary);
  model.table("wpe", "position_embd", sizes.context);
  for (std::uint32_t i = 0; i < sizes.layers; ++i) {
    const ModuleRules layer = model.layer("h.", i);
    layer.layer_norm("ln_1", "attn_norm");
    layer.linear("attn.c_attn", "attn_qkv", width, 3 * width);
    layer.linear("attn.c_proj", "attn_output", width, width);
    layer.layer_norm("ln_2", "ffn_norm");
    layer.linear("mlp.c_fc", "ffn_up", width, sizes.neurons);
    layer.linear("mlp.c_proj", "ffn_down", sizes.neurons, width);
  }
  model.layer_norm("ln_f", "output_norm");
}

}  // namespace powerinfer::families
