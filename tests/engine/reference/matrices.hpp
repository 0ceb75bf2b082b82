#pragma once

#include <powerinfer_allowance.h>

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "daemon/model/tensor.hpp"

namespace powerinfer::testing {

using Random = std::mt19937;

constexpr auto kSigns = static_cast<TensorType>(PI_SIGNS);

std::vector<float> random_floats(Random& random, std::size_t count, double deviation, double mean = 0);

// A matrix as a file would hold it, and the values that its bytes stand for.
struct StoredMatrix {
  TensorType type = TensorType::kF32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<std::byte> bytes;
  std::vector<float> values;
  double reach = 0;  // if quantised: the span of the values that a block's codes can stand for

  static StoredMatrix of(TensorType type, std::size_t rows, std::span<const float> values);
  // Keeps the size of a vector, roughly. Quantised types get random bytes, so they use codes that no encoder would.
  static StoredMatrix random(Random& random, TensorType type, std::size_t rows, std::size_t columns);
  static StoredMatrix random_signs(Random& random, std::size_t rows, std::size_t columns);
  // Of a quantised type. Every byte but those of the blocks' factors is `byte`.
  static StoredMatrix filled(TensorType type, std::size_t rows, std::size_t columns, std::uint8_t byte);

  bool is_quantized() const { return type == kSigns || layout_of(type).block_values > 1; }
  std::size_t row_bytes() const { return pi_row_data_bytes(static_cast<std::uint32_t>(type), columns); }
  std::span<const float> row(std::size_t index) const { return std::span(values).subspan(index * columns, columns); }
};

// Where a quantised block keeps its F16 factors, or MXFP4 its one byte of exponent, which is not a number at 255.
std::vector<std::size_t> factor_offsets(TensorType type);

// Infinite if either has a NaN, or if their sizes differ.
double largest_difference(std::span<const float> a, std::span<const float> b);

}  // namespace powerinfer::testing
