#include "daemon/prepare/families/settings.hpp"

#include <powerinfer_backend.h>

#include <algorithm>
#include <array>

#include "protocol/error.hpp"

namespace powerinfer::families {
namespace {

constexpr std::uint32_t kMaxConvertedLayers = 1024;
constexpr std::uint32_t kMaxHeadSize = 1 << 16;

}  // namespace

ModelSizes read_common_sizes(const CheckpointConfig& config, Blueprint& blueprint) {
  const std::string_view layers_key = config.spelling({"num_hidden_layers", "n_layer"});
  const std::string_view width_key = config.spelling({"hidden_size", "n_embd", "n_embed"});
  blueprint.width = config.count(width_key);
  blueprint.vocabulary = config.count("vocab_size");
  ModelSizes sizes{config.count(layers_key), config.count(config.spelling({"num_attention_heads", "n_head"}))};
  if (sizes.layers > kMaxConvertedLayers) config.reject(layers_key, fmt::format("at most {}", kMaxConvertedLayers));
  if (!config.has("head_dim") && blueprint.width % sizes.heads != 0) {
    config.reject(width_key, "a multiple of the number of heads");
  }
  sizes.kv_heads = sizes.heads;
  sizes.head_size = config.count("head_dim", blueprint.width / sizes.heads);
  if (sizes.head_size > kMaxHeadSize) {
    config.reject(config.spelling({"head_dim", width_key}),
                  fmt::format("one that gives heads at most {} values", kMaxHeadSize));
  }
  return sizes;
}

void record_sizes(const ModelSizes& sizes, Blueprint& blueprint) {
  if (sizes.heads % sizes.kv_heads != 0) {
    fail(ErrorKind::kBadModel, "config.json has {} heads, which cannot share {} key-value heads; correct the file",
         sizes.heads, sizes.kv_heads);
  }
  blueprint.set_count("block_count", sizes.layers);
  blueprint.set_count("context_length", sizes.context);
  blueprint.set_count("embedding_length", blueprint.width);
  blueprint.set_count("feed_forward_length", sizes.neurons);
  blueprint.set_count("attention.head_count", sizes.heads);
  blueprint.set_count("attention.head_count_kv", sizes.kv_heads);
  if (sizes.query_rows() != blueprint.width) {
    blueprint.set_count("attention.key_length", sizes.head_size);
    blueprint.set_count("attention.value_length", sizes.head_size);
  }
}

ModelSizes describe_decoder(const CheckpointConfig& config, Blueprint& blueprint, std::string_view neurons_key) {
  ModelSizes sizes = read_common_sizes(config, blueprint);
  sizes.kv_heads = config.count("num_key_value_heads", sizes.heads);
  sizes.neurons = config.count(neurons_key);
  sizes.context = config.count("max_position_embeddings", 2048);
  record_rope(config, sizes, blueprint);
  record_sizes(sizes, blueprint);
  blueprint.set_real("attention.layer_norm_rms_epsilon", config.real("rms_norm_eps", 1e-6));
  blueprint.tied = config.flag("tie_word_embeddings", false);
  return sizes;
}

void record_activation(const CheckpointConfig& config, std::string_view key, std::string_view usual,
                       Blueprint& blueprint) {
  std::string name = config.text(key, usual);
  if (name == "swish") name = "silu";
  if (name == "gelu_python") name = "gelu";
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") name = "gelu_tanh";
  constexpr std::array<std::string_view, 6> kKnown{"silu", "relu", "relu2", "gelu", "gelu_tanh", "fatrelu"};
  if (std::ranges::count(kKnown, name) == 0) config.refuse(key, "that activation function");
  if (blueprint.architecture == "bamboo" && name != "relu") config.refuse(key, "bamboo without ReLU");
  blueprint.metadata.set_string("powerinfer.activation", name);
  if (name == "fatrelu")
    blueprint.metadata.set_real("powerinfer.activation_threshold", config.real("hidden_act_param"));
  // The two forms of GELU differ by less than 0.001.
  if (name == usual || (name.starts_with("gelu") && usual.starts_with("gelu"))) return;
  blueprint.other_programs_warnings.push_back(fmt::format(
      "this model's activation is {}; other programs would run the file with {}, and give wrong text", name, usual));
}

std::vector<bool> sliding_layers(const CheckpointConfig& config, const ModelSizes& sizes,
                                 const std::function<bool(std::uint32_t layer)>& slides) {
  const Json& types = config["layer_types"];
  if (!types.is_null() && (!types.is_array() || types.as_array().size() != sizes.layers)) {
    config.reject("layer_types", "a list with an entry for each layer");
  }
  std::vector<bool> flags(sizes.layers);
  for (std::uint32_t layer = 0; layer < sizes.layers; ++layer) {
    flags[layer] = types.is_null() ? slides(layer) : types.as_array()[layer] == "sliding_attention";
    if (types.is_null() || flags[layer] || types.as_array()[layer] == "full_attention") continue;
    config.refuse("layer_types", "attention that is neither full nor sliding");
  }
  return flags;
}

bool record_windows(std::uint32_t size, const std::vector<bool>& slides, const ModelSizes& sizes, UsualWindows usual,
                    Blueprint& blueprint) {
  if (std::ranges::count(slides, true) == 0) size = 0;
  if (size != usual.size || size != 0) blueprint.set_count("attention.sliding_window", size);
  if (size == 0) return false;
  const std::vector<std::uint32_t> implied = read_windows(ArchitectureKeys(blueprint.metadata), usual);
  if (slides != std::vector<bool>(implied.begin(), implied.end()))
    blueprint.set_flags("attention.sliding_window_pattern", slides);
  return size < sizes.context;
}

void record_unusual_windows(const CheckpointConfig& config, const std::vector<bool>& slides, const ModelSizes& sizes,
                            Blueprint& blueprint) {
  const std::uint32_t size = window_size(config);
  if (record_windows(size, slides, sizes, {}, blueprint))
    blueprint.warn_of_ignored(fmt::format("sliding_window of {} tokens", size));
}

std::uint32_t window_size(const CheckpointConfig& config) {
  return config.real("sliding_window", 0) != 0 ? config.count("sliding_window") : 0;
}

void record_experts(const CheckpointConfig& config, const ExpertKeys& keys, ModelSizes& sizes, Blueprint& blueprint) {
  sizes.experts = config.count(keys.count);
  sizes.expert_neurons = config.count(keys.neurons);
  const std::uint32_t chosen = config.count(keys.chosen);
  if (sizes.experts > PI_MAX_EXPERTS) config.refuse(keys.count, fmt::format("more than {}", int{PI_MAX_EXPERTS}));
  if (chosen > sizes.experts) config.reject(keys.chosen, fmt::format("at most {}", keys.count));
  if (chosen > PI_MAX_CHOSEN) config.refuse(keys.chosen, fmt::format("more than {}", int{PI_MAX_CHOSEN}));
  blueprint.set_count("expert_count", sizes.experts);
  blueprint.set_count("expert_used_count", chosen);
  blueprint.set_count("expert_feed_forward_length", sizes.expert_neurons);
}

}  // namespace powerinfer::families
