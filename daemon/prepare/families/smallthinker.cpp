#include <algorithm>

#include "daemon/prepare/families/families.hpp"

namespace powerinfer::families {
namespace {

// A list with 0 or 1 for each layer.
std::vector<bool> layout_named(const CheckpointConfig& config, std::string_view key, std::uint32_t layers, bool usual) {
  if (!config.has(key)) return std::vector(layers, usual);
  const std::vector<double> numbers = config.reals(key, layers);
  return {numbers.begin(), numbers.end()};
}

void record_layouts(const CheckpointConfig& config, const ModelSizes& sizes, Blueprint& blueprint) {
  constexpr std::uint32_t kWindowOfOthers = 4096;
  const std::vector<bool> slides = layout_named(config, "sliding_window_layout", sizes.layers, false);
  const bool any_slides = std::ranges::count(slides, true) != 0;
  const std::uint32_t size = any_slides ? config.count("sliding_window_size") : 0;
  if (record_windows(size, slides, sizes, {.period = 4, .full_first = true}, blueprint) && size != kWindowOfOthers) {
    blueprint.warn_of_ignored("sliding_window_size");
  }
  const std::vector<bool> rotates = layout_named(config, "rope_layout", sizes.layers, true);
  if (rotates == (any_slides ? slides : std::vector(sizes.layers, true))) return;
  blueprint.set_flags("attention.rope_pattern", rotates);
  blueprint.warn_of_ignored("rope_layout");
}

}  // namespace

void describe_smallthinker(const CheckpointConfig& config, Blueprint& blueprint) {
  constexpr std::uint32_t kSoftmax = 1, kSigmoid = 2;  // GGUF's numbers
  if (config.flag("moe_enable_secondary_experts", false))
    config.refuse("moe_enable_secondary_experts", "a second level of experts");
  if (!config.flag("moe_enable_early_router", true))
    config.refuse("moe_enable_early_router", "routing after attention");
  const bool softmax = config.flag("moe_primary_router_apply_softmax", false);
  if (!softmax && !config.flag("norm_topk_prob", true))
    config.refuse("norm_topk_prob", "sigmoid shares that are not normalised");
  ModelSizes sizes = describe_decoder(config, blueprint, "moe_ffn_hidden_size");
  record_experts(config, {"moe_num_primary_experts", "moe_num_active_primary_experts", "moe_ffn_hidden_size"}, sizes,
                 blueprint);
  blueprint.set_count("expert_gating_func", softmax ? kSoftmax : kSigmoid);
  record_layouts(config, sizes, blueprint);
  for (const ModuleRules& layer : ModuleRules{blueprint}.decoder(sizes)) {
    layer.attention(sizes, false);
    layer.rms_norm("post_attention_layernorm", "ffn_norm");
    layer.mixture(sizes, {"block_sparse_moe", "primary_router", "gate", "up", "down"});
  }
}

}  // namespace powerinfer::families
