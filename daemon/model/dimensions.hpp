#pragma once

#include <cstdint>
#include <optional>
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
  std::string key(std::string_view name) const { return architecture_ + "." + std::string(name); }

  // Each throws bad_model for a key that is out of range, or missing where there is no default.
  std::uint32_t size(std::string_view name, std::optional<std::uint32_t> fallback = std::nullopt) const;
  // Finite, and not negative.
  double real(std::string_view name, std::optional<double> fallback = std::nullopt) const;

 private:
  const Metadata& metadata_;
  std::string architecture_;
};

struct Dimensions {
  std::uint32_t layers = 0;
  std::uint32_t width = 0;
  std::uint32_t neurons = 0;  // in each layer
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t context = 0;
  std::uint32_t vocabulary = 0;

  // Also refuses keys that would change the model's function and that we do not follow.
  static Dimensions read(const ArchitectureKeys& keys);

  // Of F16 keys and values.
  std::uint64_t kv_bytes_per_token() const { return std::uint64_t{4} * layers * kv_heads * head_size; }
};

}  // namespace powerinfer
