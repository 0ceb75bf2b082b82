#include "daemon/model/dimensions.hpp"

#include <powerinfer_backend.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr std::int64_t kMaxSize = 1 << 24;

template <class Value>
Value required(const std::string& key, std::optional<Value> value) {
  if (!value) fail(ErrorKind::kBadModel, "the key {} is missing; convert or download the model again", key);
  return *value;
}

struct DecisiveKey {
  std::string_view name;
  std::string_view meaning;
  // The numbers with which it changes nothing.
  double idle = 0;
  double also_idle = 0;
};

constexpr auto kDecisiveKeys = std::to_array<DecisiveKey>({
    {"attention.causal", "attention that is not causal", 1, 1},
    {"attention.clamp_kqv", "clamped attention"},
    {"attention.key_length_swa", "heads of two sizes"},
    {"attention.max_alibi_bias", "ALiBi positions"},
    {"attention.output_scale", "a scale on attention's output", 0, 1},
    {"attention.rope_pattern", "layers without rotary positions", 1, 1},
    {"attention.sliding_window", "a sliding window"},
    {"attention.temperature_scale", "attention that sharpens with the position"},
    {"attention.value_length_swa", "heads of two sizes"},
    {"attention.value_scale", "a scale on attention's values", 0, 1},
    {"attn_logit_softcapping", "a soft cap on attention"},
    {"embedding_scale", "a scale on the embedding", 0, 1},
    {"expert_group_count", "groups of experts", 0, 1},
    {"expert_weights_scale", "a scale on the experts' shares", 0, 1},
    {"final_logit_softcapping", "a soft cap on the logits"},
    {"leading_dense_block_count", "dense layers before those with experts"},
    {"logit_scale", "a scale on the logits", 0, 1},
    {"nextn_predict_layers", "layers that predict further tokens"},
    {"residual_scale", "a scale on each layer's output", 0, 1},
    {"rope.dimension_count_swa", "rotations of two sizes"},
    {"rope.dimension_sections", "positions in several dimensions"},
    {"rope.scaling.alpha", "dynamic rotary scaling"},
    {"rope.scaling.beta_fast", "YaRN as Ollama has it", 32, 32},
    {"rope.scaling.beta_slow", "YaRN as Ollama has it", 1, 1},
    {"rope.scaling.extrapolation_factor", "YaRN as Ollama has it"},
    {"rope.scaling.yarn_ext_factor", "a partial YaRN blend", -1, 1},
    {"rope.scaling.yarn_log_multiplier", "another YaRN magnitude"},
    {"router_logit_softcapping", "a soft cap on the router"},
    {"swiglu_clamp", "clamped activations"},
    {"swiglu_clamp_exp", "clamped activations"},
});

bool changes_nothing(const DecisiveKey& key, const Metadata::Value& value) {
  const auto is_idle = [&](double item) { return item == key.idle || item == key.also_idle; };
  if (const auto* reals = std::get_if<Metadata::Reals>(&value.items)) return std::ranges::all_of(*reals, is_idle);
  const auto* integers = std::get_if<Metadata::Integers>(&value.items);
  return integers != nullptr && std::ranges::all_of(*integers, is_idle);
}

void read_experts(const ArchitectureKeys& keys, Dimensions& dimensions) {
  if (keys.metadata().integer(keys.key("expert_count")).value_or(0) == 0) return;
  dimensions.experts = keys.size("expert_count");
  dimensions.chosen_experts = keys.size("expert_used_count");
  if (dimensions.chosen_experts > dimensions.experts) {
    fail(ErrorKind::kBadModel, "it chooses {} of {} experts; convert or download the model again",
         dimensions.chosen_experts, dimensions.experts);
  }
  if (dimensions.experts > PI_MAX_EXPERTS || dimensions.chosen_experts > PI_MAX_CHOSEN) {
    fail(ErrorKind::kUnsupportedModel, "it chooses {} of {} experts; use a model with at most {} of {}",
         dimensions.chosen_experts, dimensions.experts, int{PI_MAX_CHOSEN}, int{PI_MAX_EXPERTS});
  }
  // The first Qwen mixtures state only what the chosen experts have together.
  const bool states_sum = keys.architecture().starts_with("qwen");
  dimensions.neurons =
      keys.size("expert_feed_forward_length", dimensions.neurons / (states_sum ? dimensions.chosen_experts : 1));
  if (std::int64_t{dimensions.experts} * std::max(dimensions.neurons, dimensions.width) > kMaxSize) {
    fail(ErrorKind::kBadModel, "{} experts of {} by {} are too many; convert or download the model again",
         dimensions.experts, dimensions.neurons, dimensions.width);
  }
}

}  // namespace

ArchitectureKeys::ArchitectureKeys(const Metadata& metadata)
    : metadata_(metadata), architecture_(required("general.architecture", metadata.string("general.architecture"))) {}

const std::string& ArchitectureKeys::key(std::string_view name) const {
  return *asked_.insert(architecture_ + "." + std::string(name)).first;
}

std::uint32_t ArchitectureKeys::size(std::string_view name, std::optional<std::uint32_t> fallback) const {
  std::optional<std::int64_t> stored = metadata_.integer(key(name));
  if (!stored) stored = fallback;
  const std::int64_t value = required(key(name), stored);
  if (value < 1 || value > kMaxSize) {
    fail(ErrorKind::kBadModel, "{} is {}, not from 1 to {}; convert or download the model again", key(name), value,
         kMaxSize);
  }
  return static_cast<std::uint32_t>(value);
}

double ArchitectureKeys::real(std::string_view name, std::optional<double> fallback) const {
  const std::optional<double> stored = metadata_.real(key(name));
  const double value = required(key(name), stored ? stored : fallback);
  if (std::isnan(value) || value < 0 || value > std::numeric_limits<float>::max()) {
    fail(ErrorKind::kBadModel, "{} cannot be {}; convert or download the model again", key(name), value);
  }
  return value;
}

void ArchitectureKeys::require_all_followed() const {
  const auto refuse_unless_idle = [this](const DecisiveKey& decisive) {
    const auto entry = metadata_.entries().find(architecture_ + "." + std::string(decisive.name));
    if (entry == metadata_.entries().end() || asked_.contains(entry->first)) return;
    if (changes_nothing(decisive, entry->second)) return;
    fail(ErrorKind::kUnsupportedModel, "its key {} asks for {}, which is not supported in {}; use another file",
         entry->first, decisive.meaning, architecture_);
  };
  std::ranges::for_each(kDecisiveKeys, refuse_unless_idle);
  refuse_unless_idle({"rope.freq_base_swa", "a second rotary base", 0, real("rope.freq_base", 10000)});
}

Dimensions Dimensions::read(const ArchitectureKeys& keys) {
  Dimensions dimensions{.layers = keys.size("block_count"),
                        .width = keys.size("embedding_length"),
                        .neurons = keys.size("feed_forward_length"),
                        .heads = keys.size("attention.head_count"),
                        .context = keys.size("context_length")};
  dimensions.kv_heads = keys.size("attention.head_count_kv", dimensions.heads);
  dimensions.head_size = keys.size("attention.key_length", dimensions.width / dimensions.heads);
  if (dimensions.heads % dimensions.kv_heads != 0 || std::int64_t{dimensions.heads} * dimensions.head_size > kMaxSize) {
    fail(ErrorKind::kBadModel, "{} heads of size {} cannot share {} key-value heads; convert the model again",
         dimensions.heads, dimensions.head_size, dimensions.kv_heads);
  }
  if (keys.size("attention.value_length", dimensions.head_size) != dimensions.head_size) {
    fail(ErrorKind::kUnsupportedModel, "its keys and values differ in size, which is not supported; use another model");
  }
  const Metadata::Strings* tokens = keys.metadata().strings("tokenizer.ggml.tokens");
  if (tokens == nullptr) fail(ErrorKind::kBadModel, "it has no vocabulary; convert or download the model again");
  dimensions.vocabulary = static_cast<std::uint32_t>(tokens->size());
  read_experts(keys, dimensions);
  return dimensions;
}

}  // namespace powerinfer
