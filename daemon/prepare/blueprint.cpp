#include "daemon/prepare/blueprint.hpp"

#include <algorithm>
#include <array>

#include "daemon/model/graph.hpp"
#include "daemon/prepare/families/families.hpp"
#include "protocol/ascii.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

struct CheckpointFamily {
  std::string_view model_type;
  std::string_view class_stem;  // of the names in `architectures`, in lower case
  std::string_view architecture;
  void (*describe)(const CheckpointConfig&, Blueprint&);
  bool in_transformers = true;  // if not, its checkpoints all bring their own code
};

constexpr auto kCheckpointFamilies = std::to_array<CheckpointFamily>({
    {"llama", "llama", "llama", families::describe_llama},
    {"llama", "sparsellama", "llama", families::describe_llama, false},
    {"sparsellama", "sparsellama", "llama", families::describe_llama, false},
    {"mistral", "mistral", "llama", families::describe_mistral},
    {"mixtral", "mixtral", "llama", families::describe_mixtral},
    {"bamboo", "bamboo", "bamboo", families::describe_mistral, false},
    {"minicpm", "minicpm", "minicpm", families::describe_minicpm, false},
    {"qwen2", "qwen2", "qwen2", families::describe_qwen},
    {"qwen3", "qwen3", "qwen3", families::describe_qwen},
    {"qwen2_moe", "qwen2moe", "qwen2moe", families::describe_qwen_moe},
    {"qwen3_moe", "qwen3moe", "qwen3moe", families::describe_qwen_moe},
    {"gemma2", "gemma2", "gemma2", families::describe_gemma2},
    {"gemma3_text", "gemma3", "gemma3", families::describe_gemma3},
    {"gemma3", "gemma3", "gemma3", families::describe_gemma3_with_vision},
    {"phi3", "phi3", "phi3", families::describe_phi3},
    {"gpt_oss", "gptoss", "gpt-oss", families::describe_gpt_oss},
    {"smallthinker", "smallthinker", "smallthinker", families::describe_smallthinker, false},
    {"falcon", "falcon", "falcon", families::describe_falcon},
    {"RefinedWeb", "rw", "falcon", families::describe_falcon},
    {"RefinedWebModel", "rw", "falcon", families::describe_falcon},
    {"opt", "opt", "opt", families::describe_opt},
    {"gpt2", "gpt2", "gpt2", families::describe_gpt2},
});

bool lists_class_of(const Json& classes, const CheckpointFamily& family) {
  return std::ranges::any_of(classes.as_array(), [&](const Json& name) {
    const std::string lower = name.is_string() ? ascii_lower(name.as_string()) : "";
    if (!lower.starts_with(family.class_stem)) return false;
    const std::string head = lower.substr(family.class_stem.size());
    return head == "forcausallm" || head == "lmheadmodel" || head == "model" || head == "forconditionalgeneration";
  });
}

const CheckpointFamily& family_of(const CheckpointConfig& config) {
  const std::string type = config.text("model_type", "");
  const Json& classes = config["architectures"];
  const bool names_classes = classes.is_array() && !classes.as_array().empty();
  for (const CheckpointFamily& family : kCheckpointFamilies) {
    // A checkpoint that brings its own code may leave its type to that.
    const bool has_type = family.model_type == type || (type.empty() && names_classes && !family.in_transformers);
    if (has_type && (!names_classes || lists_class_of(classes, family))) return family;
  }
  if (std::ranges::count(kCheckpointFamilies, type, &CheckpointFamily::model_type) > 0) {
    config.refuse("architectures", "that kind of " + type);
  }
  std::string known;
  for (const CheckpointFamily& family : kCheckpointFamilies) {
    const bool is_alias = family.class_stem == "rw" || (family.model_type == "llama" && !family.in_transformers);
    if (!is_alias) known.append(known.empty() ? "" : ", ").append(family.model_type);
  }
  fail(ErrorKind::kUnsupportedModel,
       "config.json has model_type = \"{:.80}\", which is not supported; choose one of {}", type, known);
}

}  // namespace

std::uint64_t Blueprint::bytes_in(TensorType type) const {
  // In floating point, since an absurd config would wrap an integer around.
  const auto bytes_a_value = [](TensorType of) {
    return static_cast<double>(layout_of(of).block_bytes) / static_cast<double>(layout_of(of).block_values);
  };
  double total = tied ? 0 : bytes_a_value(type) * width * vocabulary;
  for (const TensorRule& rule : rules) {
    double bytes = bytes_a_value(rule.storage == Storage::kPackedStack ? TensorType::kMXFP4 : type);
    for (const std::uint64_t size : rule.shape) bytes *= static_cast<double>(size);
    total += bytes;
  }
  return static_cast<std::uint64_t>(std::min(total, 0x1p58));
}

std::string Blueprint::key(std::string_view name) const { return fmt::format("{}.{}", architecture, name); }

void Blueprint::set_count(std::string_view name, std::uint32_t value) { metadata.set_integer(key(name), value); }

void Blueprint::set_real(std::string_view name, double value) { metadata.set_real(key(name), value); }

void Blueprint::set_flags(std::string_view name, const std::vector<bool>& flags) {
  metadata.set(key(name), {ValueType::kBool, true, Metadata::Integers(flags.begin(), flags.end())});
}

void Blueprint::warn_of_ignored(std::string_view setting) {
  other_programs_warnings.push_back(
      fmt::format("llama.cpp would run the file without regard to this model's {}, and give other text", setting));
}

void require_known_architecture(std::string_view architecture, std::string_view file) {
  if (is_known_architecture(architecture)) return;
  fail(ErrorKind::kUnsupportedModel, "{} has the architecture {}, which is not supported; choose one of {}", file,
       Json(architecture.substr(0, 80)).dump(), known_architectures());
}

Blueprint make_blueprint(const CheckpointConfig& config) {
  const CheckpointFamily& family = family_of(config);
  const bool is_mxfp4 = family.architecture == "gpt-oss" && config["quantization_config"]["quant_method"] == "mxfp4";
  for (const std::string_view key : {"quantization_config", "quantization", "compression_config"}) {
    if (config.has(key) && !(is_mxfp4 && key == "quantization_config"))
      config.refuse(key, "a checkpoint that is already quantised");
  }
  Blueprint blueprint{std::string(family.architecture)};
  blueprint.metadata.set_string("general.architecture", blueprint.architecture);
  family.describe(config, blueprint);
  if (family.in_transformers && !config["auto_map"]["AutoModelForCausalLM"].is_null()) {
    blueprint.warnings.push_back(
        fmt::format("the checkpoint brings its own code (auto_map), which is not read; it was converted as a standard "
                    "{} with the activation {}",
                    family.architecture, blueprint.metadata.string("powerinfer.activation").value_or("of its kind")));
  }
  return blueprint;
}

}  // namespace powerinfer
