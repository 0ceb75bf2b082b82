#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "daemon/model/metadata.hpp"

namespace powerinfer {

// The keys under an architecture's name, such as `llama.block_count`.
class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const Metadata& metadata);

  const std::string& architecture() const { return architecture_; }
  const Metadata& metadata() const { return metadata_; }
  // The whole key. Whoever asks for it answers for following it.
  const std::string& key(std::string_view name) const;

  // Each throws bad_model for a key that is out of range, or missing where there is no default.
  std::uint32_t size(std::string_view name, std::optional<std::uint32_t> fallback = std::nullopt) const;
  // Finite, and not negative.
  double real(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  // Refuses a key that would change the model's function and that nobody has asked for.
  void require_all_followed() const;

 private:
  const Metadata& metadata_;
  std::string architecture_;
  mutable std::set<std::string> asked_;
};

struct Dimensions {
  std::uint32_t layers = 0;
  std::uint32_t width = 0;
  std::uint32_t neurons = 0;  // in each layer, or in each expert
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t context = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t experts = 0;  // in each layer; 0 unless it is a mixture
  std::uint32_t chosen_experts = 0;
  bool quantized_cache = false;  // keys and values are Q8_0, not F16

  static Dimensions read(const ArchitectureKeys& keys);

  // What a layer's activations are counted for, and what is placed one by one: its experts, or else its neurons.
  std::uint32_t units() const { return experts != 0 ? experts : neurons; }
  std::uint64_t kv_bytes_per_token() const {
    return std::uint64_t{2} * layers * kv_heads * (quantized_cache ? head_size / 32 * 34 : head_size * 2);
  }
};

}  // namespace powerinfer
