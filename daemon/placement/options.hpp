#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace powerinfer {

enum class Strategy {
  kBenefit,  // the bytes that are read most
  kLayers    // whole layers, as engines without hot neurons do
};

struct PlacementOptions {
  std::size_t batch_size = 1;
  std::size_t context = 1;         // the most tokens in a sequence
  std::size_t reserve_tokens = 0;  // of keys and values, on the device from the start; 0 lets the budget decide
  Strategy strategy = Strategy::kBenefit;
  bool reproducible = false;  // never follow the traffic
  // The placement is reviewed often while the traffic is new, and then once in so many tokens.
  std::size_t review_tokens = 1024;
  std::uint64_t most_device_bytes = UINT64_MAX;  // that it is ever offered
  bool quantized_cache = false;                  // keys and values in Q8_0

  // To the model's own, which a context of 0 asks for.
  void fit_to_context(std::size_t longest) {
    context = context != 0 ? std::min(context, longest) : longest;
    batch_size = std::min(batch_size, context);
  }
};

}  // namespace powerinfer
