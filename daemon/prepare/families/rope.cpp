#include <algorithm>
#include <cmath>
#include <numbers>

#include "daemon/prepare/families/settings.hpp"

namespace powerinfer::families {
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

std::uint32_t original_context(const CheckpointConfig& config, const CheckpointConfig& rope, const ModelSizes& sizes) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  return config.count(kKey, rope.count(kKey, sizes.context));
}

void record_yarn(const CheckpointConfig& rope, Blueprint& blueprint) {
  for (const char* key : {"attn_factor", "mscale", "mscale_all_dim", "extrapolation_factor"}) {
    if (rope.has(key)) rope.refuse(key, "that setting of YaRN");
  }
  const auto record_unless_usual = [&](const char* from, const char* to, double usual) {
    if (!rope.has(from) || rope.positive(from) == usual) return;
    blueprint.set_real(to, rope.positive(from));
    blueprint.warn_of_ignored(from);
  };
  record_unless_usual("beta_fast", "rope.scaling.yarn_beta_fast", 32);
  record_unless_usual("beta_slow", "rope.scaling.yarn_beta_slow", 1);
  record_unless_usual("attention_factor", "rope.scaling.yarn_attn_factor", 0);
  // Other programs always truncate, and have run gpt-oss so from the start.
  const bool truncates = rope.flag("truncate", true), is_gpt_oss = blueprint.architecture == "gpt-oss";
  if (truncates != is_gpt_oss) return;
  blueprint.metadata.set_flag(blueprint.key("rope.scaling.yarn_truncate"), truncates);
  if (!truncates) blueprint.warn_of_ignored("truncate");
}

void record_longrope(const CheckpointConfig& rope, const ModelSizes& sizes, std::uint32_t original, std::uint32_t pairs,
                     Blueprint& blueprint) {
  for (const std::string length : {"long", "short"}) {
    const std::vector<double> factors = rope.reals(length + "_factor", pairs);
    blueprint.vectors["rope_factors_" + length + ".weight"].assign(factors.begin(), factors.end());
    if (rope.has(length + "_mscale")) rope.refuse(length + "_mscale", "a magnitude for each length");
  }
  const double stretch = rope.positive("factor", static_cast<double>(sizes.context) / original);
  const double usual = stretch > 1 && original > 1 ? std::sqrt(1 + std::log(stretch) / std::log(original)) : 1;
  blueprint.set_real("rope.scaling.attn_factor", rope.positive("attention_factor", usual));
}

// transformers 5 renamed the section, and moved the base into it.
CheckpointConfig rope_section(const CheckpointConfig& config, const Blueprint& blueprint) {
  CheckpointConfig rope = config.section(config.spelling({"rope_scaling", "rope_parameters"}));
  if (!rope.has("full_attention")) return rope;
  if (blueprint.architecture != "gemma3") rope.refuse("full_attention", "a rotation for each kind of layer");
  return rope.section("full_attention");
}

// How many of a head's values are turned.
std::uint32_t rotated_size(const CheckpointConfig& config, const CheckpointConfig& rope, std::uint32_t head_size,
                           bool may_be_partial) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const CheckpointConfig& place = rope.has(kKey) ? rope : config;
  const double share = place.positive(kKey, 1);
  if (share != 1 && !may_be_partial) place.refuse(kKey, "rotating part of a head in this architecture");
  if (head_size % 2 != 0)
    config.reject(config.spelling({"head_dim", "hidden_size"}), "one that gives heads an even size");
  const auto size = static_cast<std::uint32_t>(std::min(share, 2.0) * head_size);
  if (size == 0 || size > head_size || size % 2 != 0) place.reject(kKey, "one that leaves an even part of a head");
  return size;
}

}  // namespace

void record_rope(const CheckpointConfig& config, const ModelSizes& sizes, Blueprint& blueprint) {
  const CheckpointConfig rope = rope_section(config, blueprint);
  const std::string& architecture = blueprint.architecture;
  const bool is_phi3 = architecture == "phi3";
  if (config.flag("rope_interleaved", false)) config.refuse("rope_interleaved", "that order of rotations");
  const std::uint32_t size = rotated_size(config, rope, sizes.head_size, is_phi3);
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  blueprint.set_count("rope.dimension_count", size);
  blueprint.set_real("rope.freq_base", base);

  const std::string_view type_key = rope.spelling({"rope_type", "type"});
  std::string type = rope.text(type_key, rope.has("factor") ? "unnamed" : "default");
  if (is_phi3 && (type == "su" || type == "yarn")) type = "longrope";  // its first checkpoints' names for that
  if (type == "default") return;
  if (type == "llama3" && architecture == "llama") {
    blueprint.vectors["rope_freqs.weight"] = llama3_divisors(rope, base, size);
    return;
  }
  const bool is_longrope = type == "longrope" && (is_phi3 || architecture == "minicpm" || architecture == "llama");
  if (type != "linear" && type != "yarn" && !is_longrope) rope.refuse(type_key, "that scaling of positions");
  blueprint.metadata.set_string(blueprint.key("rope.scaling.type"), type);
  if (!is_longrope) blueprint.set_real("rope.scaling.factor", rope.positive("factor"));
  if (type == "linear") return;
  const std::uint32_t original = original_context(config, rope, sizes);
  blueprint.set_count("rope.scaling.original_context_length", original);
  if (is_longrope) {
    record_longrope(rope, sizes, original, size / 2, blueprint);
  } else {
    record_yarn(rope, blueprint);
  }
}

}  // namespace powerinfer::families
