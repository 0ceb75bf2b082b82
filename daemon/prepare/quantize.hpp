#pragma once

#include <cstddef>
#include <span>

#include "daemon/model/tensor.hpp"

namespace powerinfer {

// In both, values.size() is a multiple of the type's block, and `bytes` has bytes_of(type, values.size()) bytes,
// at any alignment.

// Throws bad_model for a value that is not finite or that the type cannot hold.
void encode_row(TensorType type, std::span<const float> values, std::span<std::byte> bytes);
void decode_row(TensorType type, std::span<const std::byte> bytes, std::span<float> values);
// Throws bad_model for an infinity or a NaN.
void require_finite(std::span<const float> values);

}  // namespace powerinfer
