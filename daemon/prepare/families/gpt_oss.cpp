#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

// Its gate and up share one tensor, in which their rows take turns.
void add_gpt_oss_experts(const ModuleRules& layer, const ModelSizes& sizes, Storage storage) {
  const auto stack = [&](const std::string& from, const std::string& to, std::uint64_t inputs, std::uint64_t outputs,
                         std::uint32_t ways, std::uint32_t way) {
    const auto take_turn = [&](TensorRule& rule) {
      rule.ways = ways;
      rule.way = way;
    };
    take_turn(layer.add(from, to + ".weight", {inputs, outputs, sizes.experts}, storage));
    take_turn(layer.add(from + "_bias", to + ".bias", {outputs, sizes.experts}, Storage::kBiasStack));
  };
  const std::uint64_t width = layer.blueprint.width;
  layer.with_bias(true).linear("mlp.router", "ffn_gate_inp", width, sizes.experts);
  stack("mlp.experts.gate_up_proj", "ffn_gate_exps", width, sizes.expert_neurons, 2, 0);
  stack("mlp.experts.gate_up_proj", "ffn_up_exps", width, sizes.expert_neurons, 2, 1);
  stack("mlp.experts.down_proj", "ffn_down_exps", sizes.expert_neurons, width, 1, 0);
}

}  // namespace

void describe_gpt_oss(const CheckpointConfig& given, Blueprint& blueprint) {
  CheckpointConfig config = given.with_defaults(R"({"head_dim": 64, "sliding_window": 128, "rope_theta": 150000,
      "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_experts_per_tok": 4})");
  if (!config.has("rope_scaling")) {
    config = config.with_defaults(R"({"rope_parameters":
        {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})");
  }
  if (config.real("swiglu_limit", 7) != 7) config.refuse("swiglu_limit", "a limit other than 7");
  if (config.real("swiglu_alpha", 1.702) != 1.702) config.refuse("swiglu_alpha", "a slope other than 1.702");
  ModelSizes sizes = describe_decoder(config, blueprint);
  record_experts(config, {}, sizes, blueprint);
  const auto slides = [](std::uint32_t layer) { return layer % 2 == 0; };
  record_windows(window_size(config), sliding_layers(config, sizes, slides), sizes, {.size = 128, .period = 2},
                 blueprint);

  const bool biased = config.flag("attention_bias", true);
  for (const ModuleRules& layer : ModuleRules{blueprint}.decoder(sizes)) {
    layer.with_bias(biased).attention(sizes, biased);
    layer.add("self_attn.sinks", "attn_sinks.weight", {sizes.heads});
    layer.rms_norm("post_attention_layernorm", "post_attention_norm");
    add_gpt_oss_experts(layer, sizes,
                        config.has("quantization_config") ? Storage::kPackedStack : Storage::kTransposedStack);
  }
}

}  // namespace powerinfer::families
