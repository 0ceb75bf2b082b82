#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

// Falcon stores each group's queries, key and value together. GGUF has all queries, then all keys, then all values.
RowOrder queries_then_keys_then_values(const ModelSizes& sizes) {
  return [sizes](std::uint64_t row) {
    const std::uint64_t head = row / sizes.head_size, queries = sizes.heads / sizes.kv_heads;
    const bool is_query = head < sizes.heads;
    const std::uint64_t group = is_query ? head / queries : (head - sizes.heads) % sizes.kv_heads;
    const std::uint64_t member = is_query ? head % queries : queries + (head - sizes.heads) / sizes.kv_heads;
    return (group * (queries + 2) + member) * sizes.head_size + row % sizes.head_size;
  };
}

}  // namespace

void describe_falcon(const CheckpointConfig& config, Blueprint& blueprint) {
  if (config.flag("alibi", false)) config.refuse("alibi", "ALiBi attention");
  if (!config.flag("parallel_attn", true)) config.refuse("parallel_attn", "falcon with sequential blocks");
  const bool grouped = config.flag("new_decoder_architecture", config.has("n_head_kv"));
  const bool two_norms = grouped && config.count("num_ln_in_parallel_attn", 2) == 2;
  ModelSizes sizes = read_common_sizes(config, blueprint);
  if (grouped) sizes.kv_heads = config.count(config.spelling({"num_kv_heads", "n_head_kv"}), sizes.heads);
  if (!grouped && config.flag("multi_query", true)) sizes.kv_heads = 1;
  sizes.neurons = config.count("ffn_hidden_size", 4 * blueprint.width);
  sizes.context = config.count("max_position_embeddings", 2048);
  record_rope(config, sizes, blueprint);
  record_sizes(sizes, blueprint);
  record_activation(config, config.spelling({"activation", "hidden_act"}), "gelu", blueprint);
  blueprint.set_real("attention.layer_norm_epsilon", config.real("layer_norm_epsilon", 1e-5));
  blueprint.tied = config.flag("tie_word_embeddings", true);

  const std::uint64_t width = blueprint.width;
  const ModuleRules model{blueprint, "", "", config.flag("bias", false)};
  if (model.biased)
    blueprint.other_programs_warnings.emplace_back("this falcon has biases, so llama.cpp cannot load the file");
  model.table("word_embeddings", "token_embd", blueprint.vocabulary);
  for (std::uint32_t i = 0; i < sizes.layers; ++i) {
    const ModuleRules layer = model.layer("h.", i);
    layer.layer_norm(two_norms ? "ln_mlp" : "input_layernorm", "attn_norm");
    if (two_norms) layer.layer_norm("ln_attn", "attn_norm_2");
    layer.linear("self_attention.query_key_value", "attn_qkv", width, sizes.query_rows() + 2 * sizes.key_rows(),
                 queries_then_keys_then_values(sizes));
    layer.linear("self_attention.dense", "attn_output", width, width);
    layer.linear("mlp.dense_h_to_4h", "ffn_up", width, sizes.neurons);
    layer.linear("mlp.dense_4h_to_h", "ffn_down", sizes.neurons, width);
  }
  model.layer_norm("ln_f", "output_norm");
}

}  // namespace powerinfer::families
