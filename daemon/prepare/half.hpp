#pragma once

#include <bit>
#include <cstdint>

// The two 16-bit floating-point formats. Narrowing rounds to the nearest value, and ties to the even one.
namespace powerinfer {

constexpr float kF16Largest = 65504.0F;
// The smallest magnitudes that would round to infinity.
constexpr float kF16Overflow = 65520.0F;
constexpr float kBf16Overflow = std::bit_cast<float>(0x7F7F8000U);

// The magnitude is under kF16Overflow.
inline std::uint16_t narrow_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000;
  const std::uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude < 0x38800000) {
    // Floats near 0.5 are 2^-24 apart, as F16's subnormals are, so the addition does the rounding.
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF);
  }
  return sign | ((magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13);
}

inline float widen_f16(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t magnitude = half & 0x7FFFU;
  if (magnitude < 0x400) {
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  return std::bit_cast<float>(sign | ((magnitude << 13) + (magnitude < 0x7C00 ? 0x38000000 : 0x70000000)));
}

// The magnitude is under kBf16Overflow.
inline std::uint16_t narrow_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

inline float widen_bf16(std::uint16_t half) { return std::bit_cast<float>(static_cast<std::uint32_t>(half) << 16); }

}  // namespace powerinfer
