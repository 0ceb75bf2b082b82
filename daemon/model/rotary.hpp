#pragma once

#include <optional>
#include <vector>

#include "daemon/model/dimensions.hpp"
#include "daemon/model/tensor_catalog.hpp"

namespace powerinfer {

struct RotaryOptions {
  std::optional<double> base;  // in place of the file's
  bool scaled = true;
  // For files that do not say whether YaRN's blend starts and ends at whole pairs.
  bool whole_pairs = true;
};

struct Rotary {
  std::vector<float> frequencies;  // radians a position, for each pair
  float magnitude = 1;

  // With the file's scaling applied: linear, YaRN, Llama 3's divisors, or LongRoPE's for sequences of up to `context`.
  static Rotary read(const ArchitectureKeys& keys, TensorCatalog& catalog, std::uint32_t head_size, std::size_t context,
                     const RotaryOptions& options);
};

}  // namespace powerinfer
