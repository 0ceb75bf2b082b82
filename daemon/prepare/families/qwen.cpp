#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

bool is_qwen3(const Blueprint& blueprint) { return blueprint.architecture.starts_with("qwen3"); }

CheckpointConfig with_qwen_defaults(const CheckpointConfig& given) {
  return given.with_defaults(R"({"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})");
}

// Returns the layers, which lack only their networks. `slides` holds under use_sliding_window.
std::vector<ModuleRules> describe_qwen_attention(const CheckpointConfig& config, const ModelSizes& sizes,
                                                 const std::function<bool(std::uint32_t)>& slides,
                                                 Blueprint& blueprint) {
  record_activation(config, "hidden_act", "silu", blueprint);
  if (config.flag("use_sliding_window", false)) {
    record_unusual_windows(config, sliding_layers(config, sizes, slides), sizes, blueprint);
  }
  const bool biased = is_qwen3(blueprint) ? config.flag("attention_bias", false) : config.flag("qkv_bias", true);
  std::vector<ModuleRules> layers = ModuleRules{blueprint}.decoder(sizes);
  for (const ModuleRules& layer : layers) {
    layer.with_bias(biased).attention(sizes, biased && is_qwen3(blueprint));
    if (is_qwen3(blueprint)) layer.head_norms(sizes);
    layer.rms_norm("post_attention_layernorm", "ffn_norm");
  }
  return layers;
}

}  // namespace

void describe_qwen(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config =
      with_qwen_defaults(is_qwen3(blueprint) ? given.with_defaults(R"({"head_dim": 128})") : given);
  const ModelSizes sizes = describe_decoder(config, blueprint);
  const auto slides = [&](std::uint32_t layer) { return layer >= config.real("max_window_layers"); };
  for (const ModuleRules& layer : describe_qwen_attention(config, sizes, slides, blueprint))
    layer.gated_network(sizes.neurons);
}

void describe_qwen_moe(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = with_qwen_defaults(given);
  const bool qwen3 = is_qwen3(blueprint);
  constexpr std::string_view kSomeDense = "a mixture with dense layers";
  if (config.count("decoder_sparse_step", 1) != 1) config.refuse("decoder_sparse_step", kSomeDense);
  if (config.has("mlp_only_layers") && config["mlp_only_layers"] != Json::Array{})
    config.refuse("mlp_only_layers", kSomeDense);
  ModelSizes sizes = describe_decoder(config, blueprint);
  record_experts(config,
                 {.count = config.spelling({"num_experts", "num_local_experts"}), .neurons = "moe_intermediate_size"},
                 sizes, blueprint);
  if (const bool add_to_one = config.flag("norm_topk_prob", false); add_to_one != qwen3) {
    blueprint.metadata.set_flag(blueprint.key("expert_weights_norm"), add_to_one);
    blueprint.warn_of_ignored("norm_topk_prob");
  }
  const std::uint32_t shared_neurons = qwen3 ? 0 : config.count("shared_expert_intermediate_size");
  if (!qwen3) blueprint.set_count("expert_shared_feed_forward_length", shared_neurons);

  const auto slides = [&](std::uint32_t layer) {
    return qwen3 || (layer % 2 == 0 && layer < config.real("max_window_layers"));
  };
  for (const ModuleRules& layer : describe_qwen_attention(config, sizes, slides, blueprint)) {
    layer.mixture(sizes, {"mlp", "gate", "gate_proj", "up_proj", "down_proj"});
    if (qwen3) continue;
    layer.gated_network(shared_neurons, "mlp.shared_expert", "_shexp");
    layer.linear("mlp.shared_expert_gate", "ffn_gate_inp_shexp", blueprint.width, 1);
  }
}

}  // namespace powerinfer::families
