#pragma once

#include <powerinfer_backend.h>

#include <cstdint>

namespace powerinfer::cpu {

struct Choice {
  std::uint32_t expert;
  float share;
};

// Writes one token's choices, by ascending expert. Returns false, and writes none, if a score is not finite.
bool route(const pi_routing& routing, const float* scores, Choice* choices);

}  // namespace powerinfer::cpu
