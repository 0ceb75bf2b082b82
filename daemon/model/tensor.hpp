#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace powerinfer {

// The values are GGUF's. A file may hold others, which layout_of() refuses. I8 is no type of weights: it holds
// the bytes of a predictor's signs.
enum class TensorType : std::uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ4_NL = 20,
  kIQ4_XS = 23,
  kI8 = 24,
  kBF16 = 30,
  kMXFP4 = 39
};

struct TypeLayout {
  TensorType type;
  std::string_view name;
  std::size_t block_values;
  std::size_t block_bytes;
};

std::span<const TypeLayout> supported_types();
// Such as "F32, F16, ...", for messages.
std::string supported_type_names();
bool is_supported(TensorType type);
const TypeLayout& layout_of(TensorType type);
inline bool is_quantised(TensorType type) { return layout_of(type).block_values > 1; }
// Knows the names of unsupported types too.
std::string type_name(TensorType type);
// Ignores case.
std::optional<TensorType> parse_type(std::string_view name);
// `values` is a multiple of the type's block.
std::size_t bytes_of(TensorType type, std::size_t values);

// A view of a tensor in a file.
struct Tensor {
  std::string name;
  TensorType type = TensorType::kF32;
  std::vector<std::uint64_t> shape;  // in GGUF order: the row length comes first
  std::span<const std::byte> data;

  std::uint64_t columns() const { return shape.front(); }
  std::uint64_t rows() const;
};

}  // namespace powerinfer
