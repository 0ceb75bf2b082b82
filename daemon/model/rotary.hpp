#pragma once

#include <vector>

#include "daemon/model/dimensions.hpp"

namespace powerinfer {

struct Rotary {
  std::vector<float> frequencies;  // radians a position, for each pair
  float magnitude = 1;

  // With linear or YaRN scaling applied.
  static Rotary read(const ArchitectureKeys& keys, std::uint32_t head_size);
};

}  // namespace powerinfer
