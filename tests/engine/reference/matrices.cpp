#include "tests/engine/reference/matrices.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "daemon/prepare/half.hpp"
#include "daemon/prepare/quantize.hpp"

namespace powerinfer::testing {
namespace {

// In units of a block's factor.
double code_span(TensorType type) {
  using enum TensorType;
  static const std::map<TensorType, double> kSpans{
      {kQ8_0, 256},    {kQ4_0, 16},         {kQ4_1, 16},      {kQ5_0, 32},      {kQ5_1, 32},
      {kQ2_K, 4 * 16}, {kQ3_K, 8 * 32},     {kQ4_K, 16 * 64}, {kQ5_K, 32 * 64}, {kQ6_K, 64 * 128},
      {kIQ4_NL, 256},  {kIQ4_XS, 256 * 32}, {kMXFP4, 24}};
  return kSpans.at(type);
}

StoredMatrix decoded(StoredMatrix matrix) {
  matrix.values.resize(matrix.rows * matrix.columns);
  decode_row(matrix.type, matrix.bytes, matrix.values);
  return matrix;
}

StoredMatrix with_random_factors(StoredMatrix matrix, Random& random) {
  matrix.reach = 8 / std::sqrt(static_cast<double>(matrix.columns));
  const std::vector<std::size_t> offsets = factor_offsets(matrix.type);
  std::uniform_real_distribution<double> share(-1, 1);
  for (std::size_t at = 0; at < matrix.bytes.size(); at += layout_of(matrix.type).block_bytes) {
    for (const std::size_t offset : offsets) {
      const double factor = share(random) * matrix.reach / code_span(matrix.type);
      if (matrix.type == TensorType::kMXFP4) {
        matrix.bytes[at] = static_cast<std::byte>(128 + std::ilogb(factor));
      } else {
        const std::uint16_t half = narrow_to_f16(static_cast<float>(factor));
        std::memcpy(&matrix.bytes[at + offset], &half, sizeof half);
      }
    }
  }
  return decoded(std::move(matrix));
}

}  // namespace

std::vector<float> random_floats(Random& random, std::size_t count, double deviation, double mean) {
  std::normal_distribution<float> normal(static_cast<float>(mean), static_cast<float>(deviation));
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

StoredMatrix StoredMatrix::of(TensorType type, std::size_t rows, std::span<const float> values) {
  StoredMatrix matrix{type, rows, values.size() / rows, std::vector<std::byte>(bytes_of(type, values.size()))};
  encode_row(type, values, matrix.bytes);
  return decoded(std::move(matrix));
}

StoredMatrix StoredMatrix::random(Random& random, TensorType type, std::size_t rows, std::size_t columns) {
  if (layout_of(type).block_values == 1) {
    return of(type, rows, random_floats(random, rows * columns, 1 / std::sqrt(static_cast<double>(columns))));
  }
  std::vector<std::byte> bytes(bytes_of(type, rows * columns));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return with_random_factors({type, rows, columns, std::move(bytes)}, random);
}

StoredMatrix StoredMatrix::random_signs(Random& random, std::size_t rows, std::size_t columns) {
  StoredMatrix matrix{.type = kSigns, .rows = rows, .columns = columns};
  for (const float scale : random_floats(random, rows, 1 / std::sqrt(static_cast<double>(columns)))) {
    std::vector<std::byte> row(matrix.row_bytes());
    for (std::size_t column = 0; column < columns; ++column) {
      const bool is_set = random() % 2 == 0;
      if (is_set) row[column / 32 * 4 + column % 4] |= std::byte{1} << (column % 32 / 4);
      matrix.values.push_back(is_set ? scale : -scale);
    }
    std::memcpy(&row[columns / 8], &scale, sizeof scale);
    matrix.bytes.insert(matrix.bytes.end(), row.begin(), row.end());
    matrix.reach = std::max(matrix.reach, 2.0 * std::abs(scale));
  }
  return matrix;
}

StoredMatrix StoredMatrix::filled(TensorType type, std::size_t rows, std::size_t columns, std::uint8_t byte) {
  Random random(byte);
  return with_random_factors({type, rows, columns, std::vector(bytes_of(type, rows * columns), std::byte{byte})},
                             random);
}

std::vector<std::size_t> factor_offsets(TensorType type) {
  using enum TensorType;
  if (type == kQ4_1 || type == kQ5_1 || type == kQ4_K || type == kQ5_K) return {0, 2};
  if (type == kQ2_K) return {80, 82};
  if (type == kQ3_K || type == kQ6_K) return {layout_of(type).block_bytes - 2};
  return {0};
}

double largest_difference(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) return INFINITY;
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double difference = std::abs(static_cast<double>(a[i]) - b[i]);
    if (std::isnan(difference)) return INFINITY;
    largest = std::max(largest, difference);
  }
  return largest;
}

}  // namespace powerinfer::testing
