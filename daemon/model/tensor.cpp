#include "daemon/model/tensor.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "protocol/ascii.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr std::array<TypeLayout, 16> kLayouts{{
    {TensorType::kF32, "F32", 1, 4},
    {TensorType::kF16, "F16", 1, 2},
    {TensorType::kBF16, "BF16", 1, 2},
    {TensorType::kQ8_0, "Q8_0", 32, 34},
    {TensorType::kQ4_0, "Q4_0", 32, 18},
    {TensorType::kQ4_K, "Q4_K", 256, 144},
    {TensorType::kQ6_K, "Q6_K", 256, 210},
    {TensorType::kQ5_K, "Q5_K", 256, 176},
    {TensorType::kQ3_K, "Q3_K", 256, 110},
    {TensorType::kQ2_K, "Q2_K", 256, 84},
    {TensorType::kQ4_1, "Q4_1", 32, 20},
    {TensorType::kQ5_0, "Q5_0", 32, 22},
    {TensorType::kQ5_1, "Q5_1", 32, 24},
    {TensorType::kIQ4_NL, "IQ4_NL", 32, 18},
    {TensorType::kIQ4_XS, "IQ4_XS", 256, 136},
    {TensorType::kMXFP4, "MXFP4", 32, 17},
}};

constexpr std::pair<std::uint32_t, std::string_view> kOtherTypeNames[] = {
    {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},  {21, "IQ3_S"},
    {22, "IQ2_S"}, {24, "I8"},    {25, "I16"},     {26, "I32"},    {27, "I64"},     {28, "F64"},    {29, "IQ1_M"},
    {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"},   {41, "Q1_0"},   {42, "Q2_0"},    {43, "F8_E4M3"}};

const TypeLayout* find_layout(TensorType type) {
  const auto* found = std::find_if(kLayouts.begin(), kLayouts.end(), [&](const auto& l) { return l.type == type; });
  return found == kLayouts.end() ? nullptr : found;
}

}  // namespace

std::span<const TypeLayout> supported_types() { return kLayouts; }

std::string supported_type_names() {
  std::string names;
  for (const TypeLayout& layout : kLayouts) names.append(names.empty() ? "" : ", ").append(layout.name);
  return names;
}

bool is_supported(TensorType type) { return find_layout(type) != nullptr; }

const TypeLayout& layout_of(TensorType type) {
  static constexpr TypeLayout kBytes{TensorType::kI8, "I8", 1, 1};
  if (type == kBytes.type) return kBytes;
  if (const TypeLayout* layout = find_layout(type)) return *layout;
  fail(ErrorKind::kUnsupportedModel, "{} is not supported; use one of {}", type_name(type), supported_type_names());
}

std::string type_name(TensorType type) {
  if (const TypeLayout* layout = find_layout(type)) return std::string(layout->name);
  for (const auto& [id, name] : kOtherTypeNames) {
    if (static_cast<TensorType>(id) == type) return std::string(name);
  }
  return fmt::format("number {}", static_cast<std::uint32_t>(type));
}

std::optional<TensorType> parse_type(std::string_view name) {
  const std::string upper = ascii_upper(name);
  for (const TypeLayout& layout : kLayouts) {
    if (layout.name == upper) return layout.type;
  }
  return std::nullopt;
}

std::size_t bytes_of(TensorType type, std::size_t values) {
  const TypeLayout& layout = layout_of(type);
  return values / layout.block_values * layout.block_bytes;
}

std::uint64_t Tensor::rows() const {
  return std::accumulate(shape.begin() + 1, shape.end(), std::uint64_t{1}, std::multiplies<>());
}

}  // namespace powerinfer
