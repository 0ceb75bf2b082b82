#include <algorithm>
#include <cmath>
#include <numbers>

#include "daemon/prepare/blueprint.hpp"

namespace powerinfer {
namespace {

// Rotations that turn often within the original context stay, rare ones slow by `factor`, and the rest blend.
std::vector<float> llama3_divisors(const CheckpointConfig& rope, double base, std::uint32_t head_size) {
  const double factor = rope.positive("factor");
  const double rare = rope.positive("low_freq_factor"), frequent = rope.positive("high_freq_factor");
  const double context = rope.count("original_max_position_embeddings");
  if (frequent < rare) rope.reject("high_freq_factor", "at least low_freq_factor");
  std::vector<float> divisors;
  for (std::uint32_t i = 0; i < head_size; i += 2) {
    const double turns = context * std::pow(base, -static_cast<double>(i) / head_size) / (2 * std::numbers::pi);
    const double kept = turns >= frequent ? 1 : turns <= rare ? 0 : (turns - rare) / (frequent - rare);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return divisors;
}

void require_standard_yarn(const CheckpointConfig& rope) {
  constexpr std::string_view kFeature = "YaRN with other than its standard settings";
  for (const char* key : {"attention_factor", "attn_factor", "mscale", "mscale_all_dim"}) {
    if (rope.has(key)) rope.refuse(key, kFeature);
  }
  if (rope.real("beta_fast", 32) != 32) rope.refuse("beta_fast", kFeature);
  if (rope.real("beta_slow", 1) != 1) rope.refuse("beta_slow", kFeature);
  if (!rope.flag("truncate", true)) rope.refuse("truncate", kFeature);
}

}  // namespace

void describe_rope(const CheckpointConfig& config, std::uint32_t head_size, std::uint32_t context,
                   Blueprint& blueprint) {
  // transformers 5 renamed the section, and moved the base into it.
  const CheckpointConfig rope = config.section(config.spelling({"rope_scaling", "rope_parameters"}));
  for (const CheckpointConfig* place : {&config, &rope}) {
    if (place->real("partial_rotary_factor", 1) != 1) place->refuse("partial_rotary_factor", "rotating part of a head");
  }
  if (config.flag("rope_interleaved", false)) config.refuse("rope_interleaved", "that order of rotations");
  if (head_size % 2 != 0)
    config.reject(config.spelling({"head_dim", "hidden_size"}), "one that gives heads an even size");
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  blueprint.set_count("rope.dimension_count", head_size);
  blueprint.set_real("rope.freq_base", base);

  const std::string_view type_key = rope.spelling({"rope_type", "type"});
  const std::string type = rope.text(type_key, rope.has("factor") ? "unnamed" : "default");
  if (type == "default") return;
  if (type == "llama3" && blueprint.architecture == "llama") {
    blueprint.rope_divisors = llama3_divisors(rope, base, head_size);
    return;
  }
  if (type != "linear" && type != "yarn") rope.refuse(type_key, "that scaling of positions");
  blueprint.metadata.set_string(blueprint.architecture + ".rope.scaling.type", type);
  blueprint.set_real("rope.scaling.factor", rope.positive("factor"));
  if (type == "yarn") {
    require_standard_yarn(rope);
    constexpr std::string_view kOriginal = "original_max_position_embeddings";
    blueprint.set_count("rope.scaling.original_context_length",
                        config.count(kOriginal, rope.count(kOriginal, context)));
  }
}

}  // namespace powerinfer
