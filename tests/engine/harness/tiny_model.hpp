#pragma once

#include <string>
#include <vector>

#include "daemon/prepare/gguf_writer.hpp"

namespace powerinfer::testing {

struct ModelSpec {
  std::string name;
  std::string architecture = "llama";
  bool sparse = false;
  std::string activation;  // empty for the architecture's usual one
  std::uint32_t layers = 2;
  std::uint32_t width = 40;
  std::uint32_t neurons = 70;
  std::uint32_t heads = 4;
  std::uint32_t kv_heads = 2;
  std::uint32_t head_size = 8;
  std::uint32_t vocabulary = 53;
  std::vector<TensorType> types{TensorType::kF32};  // the matrices take these in turn
  bool biases = false;
  bool tied = false;
  bool second_norm = false;
  std::uint32_t rotated = 0;  // 0 for the whole head
  std::string scaling;        // by a factor of 4
  bool rope_freqs = false;
  double score_threshold = 0;
  std::uint32_t experts = 0;
  std::uint32_t chosen_experts = 2;
};

// Random weights, with logits that have a deviation of about 2. The norms' epsilon is large enough to matter.
struct TinyModel {
  static constexpr std::uint32_t kContext = 640;

  explicit TinyModel(const ModelSpec& spec);

  FloatTensor& tensor(const std::string& name);
  std::string file() const;

  bool sparse;
  Metadata metadata;
  std::vector<FloatTensor> tensors;
};

// Between them, they have every architecture, activation, weight type and kind of rotation.
const std::vector<ModelSpec>& model_specs();
// Every type of weight, in the order of the model's matrices.
ModelSpec sparse_mixture();

}  // namespace powerinfer::testing
