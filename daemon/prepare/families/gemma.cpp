#include <cmath>

#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

// The text_config of a checkpoint with vision leaves out every value that is one of these.
constexpr std::string_view kGemmaDefaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
    "sliding_window": 4096, "tie_word_embeddings": true})";

// Other programs know the 27B model by its depth, and give the others the usual scale.
void record_query_scale(const CheckpointConfig& config, const ModelSizes& sizes, std::uint32_t layers_of_27b,
                        Blueprint& blueprint) {
  const double scalar = config.positive("query_pre_attn_scalar");
  const std::uint32_t usual = sizes.layers == layers_of_27b ? blueprint.width / sizes.heads : sizes.head_size;
  if (scalar == usual) return;
  blueprint.set_real("attention.scale", 1 / std::sqrt(scalar));
  blueprint.warn_of_ignored("query_pre_attn_scalar");
}

void describe_gemma(const CheckpointConfig& config, UsualWindows usual, std::uint32_t layers_of_27b,
                    Blueprint& blueprint) {
  if (config.flag("use_bidirectional_attention", false))
    config.refuse("use_bidirectional_attention", "attention that is not causal");
  const ModelSizes sizes = describe_decoder(config, blueprint);
  record_activation(config, "hidden_activation", "gelu_tanh", blueprint);
  record_query_scale(config, sizes, layers_of_27b, blueprint);
  const bool gemma3 = blueprint.architecture == "gemma3";
  const std::uint32_t period = gemma3 ? config.count("sliding_window_pattern", usual.period) : usual.period;
  const auto slides = [&](std::uint32_t layer) { return (layer + 1) % period != 0; };
  record_windows(window_size(config), sliding_layers(config, sizes, slides), sizes, usual, blueprint);

  const bool biased = config.flag("attention_bias", false);
  for (const ModuleRules& layer : ModuleRules{.blueprint = blueprint, .norms = Storage::kLessOne}.decoder(sizes)) {
    layer.with_bias(biased).attention(sizes, biased);
    if (gemma3) layer.head_norms(sizes);
    layer.rms_norm("post_attention_layernorm", "post_attention_norm");
    layer.rms_norm("pre_feedforward_layernorm", "ffn_norm");
    layer.gated_network(sizes.neurons);
    layer.rms_norm("post_feedforward_layernorm", "post_ffw_norm");
  }
}

}  // namespace

void describe_gemma2(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(kGemmaDefaults).with_defaults(R"({"vocab_size": 256000,
      "max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})");
  describe_gemma(config, {.size = 4096, .period = 2}, 46, blueprint);
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    blueprint.set_real(key, config.real(key, 0));
    if (config.real(key, 0) == 0) blueprint.warn_of_ignored(std::string("lack of ") + key);
  }
}

void describe_gemma3(const CheckpointConfig& given, Blueprint& blueprint) {
  const CheckpointConfig config = given.with_defaults(kGemmaDefaults).with_defaults(R"({"vocab_size": 262208,
      "max_position_embeddings": 131072, "rope_theta": 1e6})");
  if (config.has("attn_logit_softcapping")) config.refuse("attn_logit_softcapping", "that cap in Gemma 3");
  describe_gemma(config, {.period = 6}, 62, blueprint);
  if (config.has("final_logit_softcapping"))
    blueprint.set_real("final_logit_softcapping", config.real("final_logit_softcapping"));
  const CheckpointConfig local = config.section("rope_parameters").section("sliding_attention");
  if (local.text("rope_type", "default") != "default") local.refuse("rope_type", "scaling within windows");
  blueprint.set_real("rope.freq_base_swa",
                     local.positive("rope_theta", config.positive("rope_local_base_freq", 10000)));
}

void describe_gemma3_with_vision(const CheckpointConfig& config, Blueprint& blueprint) {
  describe_gemma3(config.section("text_config"), blueprint);
  blueprint.left_out = {"vision_tower.", "multi_modal_projector."};
  blueprint.warnings.emplace_back("only the checkpoint's text model is converted; the result cannot read images");
}

}  // namespace powerinfer::families
