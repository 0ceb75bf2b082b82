#pragma once

#include <functional>

#include "daemon/model/layer_patterns.hpp"
#include "daemon/prepare/blueprint.hpp"

// The parts of config.json that several families share, and the keys that they become.
namespace powerinfer::families {

struct ModelSizes {
  std::uint32_t layers, heads, kv_heads, head_size, neurons, context;
  std::uint32_t experts, expert_neurons;

  std::uint64_t query_rows() const { return std::uint64_t{heads} * head_size; }
  std::uint64_t key_rows() const { return std::uint64_t{kv_heads} * head_size; }
};

// The sizes that all families spell alike. The family sets the rest, and then calls record_sizes().
ModelSizes read_common_sizes(const CheckpointConfig& config, Blueprint& blueprint);
void record_sizes(const ModelSizes& sizes, Blueprint& blueprint);
// What Llama and its descendants have in common: sizes, rotary positions, the norms' epsilon, and tying.
ModelSizes describe_decoder(const CheckpointConfig& config, Blueprint& blueprint,
                            std::string_view neurons_key = "intermediate_size");

// `usual` is what the architecture has when the config is silent, and what other programs always use.
void record_activation(const CheckpointConfig& config, std::string_view key, std::string_view usual,
                       Blueprint& blueprint);
// In rope.cpp.
void record_rope(const CheckpointConfig& config, const ModelSizes& sizes, Blueprint& blueprint);

// Which layers have a window: as `layer_types` says, or without that key as `slides` does.
std::vector<bool> sliding_layers(const CheckpointConfig& config, const ModelSizes& sizes,
                                 const std::function<bool(std::uint32_t layer)>& slides);
// A `size` of 0 is no window. `usual` is what the architecture's files mean when they are silent. Returns whether a
// window is shorter than the context.
bool record_windows(std::uint32_t size, const std::vector<bool>& slides, const ModelSizes& sizes, UsualWindows usual,
                    Blueprint& blueprint);
// For the architectures in which other programs have no windows.
void record_unusual_windows(const CheckpointConfig& config, const std::vector<bool>& slides, const ModelSizes& sizes,
                            Blueprint& blueprint);
// 0 for null.
std::uint32_t window_size(const CheckpointConfig& config);

struct ExpertKeys {
  std::string_view count = "num_local_experts";
  std::string_view chosen = "num_experts_per_tok";
  std::string_view neurons = "intermediate_size";
};
void record_experts(const CheckpointConfig& config, const ExpertKeys& keys, ModelSizes& sizes, Blueprint& blueprint);

}  // namespace powerinfer::families
