#pragma once

#include <powerinfer_backend.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/model/dimensions.hpp"
#include "daemon/model/gguf.hpp"

namespace powerinfer {

// A model's forward pass. It knows no device. Every operation writes a new value, and the last one is the logits.
struct Graph {
  // How to widen a prepared layer's selection, and the recall at which its quality was verified.
  struct Margin {
    float step = 0;
    float recall = 0;
  };

  std::string architecture;
  std::string activation;
  Dimensions dimensions;
  std::vector<pi_op> ops;
  std::vector<std::uint32_t> value_widths{0};
  std::vector<pi_tensor> tensors{pi_tensor{}};  // they point into the file, and into `frequencies`
  std::vector<std::unique_ptr<const std::vector<float>>> frequencies;
  // For each layer, if the file has them.
  std::vector<Margin> margins;
  std::vector<std::span<const float>> profile;
};

// Whether record_graph() knows this value of general.architecture.
bool is_known_architecture(std::string_view name);
// Such as "llama, bamboo, ...", for messages.
std::string known_architectures();

// Checks every tensor's name and shape, and reads no matrix. Throws bad_model or unsupported_model, with a message
// that expects the file's name before it. `context`, unless it is 0, is the most tokens that a sequence will have,
// which chooses among LongRoPE's factors.
Graph record_graph(const Gguf& gguf, std::size_t context = 0);

}  // namespace powerinfer
