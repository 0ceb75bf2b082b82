#include "tests/engine/reference/estimates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>

namespace powerinfer::testing {
namespace {

constexpr double kFloatEpsilon = 0x1p-23;
constexpr std::size_t kRoundedTogether = 32;

// A value within its error of halfway between two steps may go to either.
Estimates rounded_to_8_bits(Estimates x) {
  for (std::size_t first = 0; first < x.size(); first += kRoundedTogether) {
    const std::span<Estimate> block = std::span(x).subspan(first, kRoundedTogether);
    double peak = 0;
    double peak_error = 0;
    for (const Estimate& item : block) {
      peak = std::max(peak, std::abs(item.value));
      peak_error = std::max(peak_error, item.error);
    }
    for (Estimate& item : block) {
      if (peak <= 1000 * peak_error) {
        item.error += (peak + peak_error) / 254;
        continue;
      }
      const double step = peak / 127;
      const double drift = std::abs(item.value) * (peak_error / peak + 2 * kFloatEpsilon);
      const double nearest = std::round(item.value / step) * step;
      const bool is_close_call = std::abs(item.value - nearest) + item.error + drift >= step / 2;
      item = {nearest, 2 * drift + (is_close_call ? step : 0)};
    }
  }
  return x;
}

// Rounding errors add up like a random walk. A kernel may multiply by a quantised block's codes first and apply their
// zero point afterwards, so there they scale with the codes' reach and not with the weight.
Estimate dot_estimate(const float* weights, std::size_t stride, double reach, const Estimates& x, double bias) {
  Estimate sum{bias, 0};
  double magnitude = std::abs(bias);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double weight = weights[i * stride];
    sum.value += weight * x[i].value;
    sum.error += std::abs(weight) * x[i].error;
    magnitude += std::max(std::abs(weight), reach) * std::abs(x[i].value);
  }
  sum.error += (2 + std::sqrt(static_cast<double>(x.size())) / 2) * kFloatEpsilon * magnitude;
  return sum;
}

}  // namespace

Estimates exactly(std::span<const float> values) {
  Estimates estimates;
  for (const float value : values) estimates.push_back({value, 0});
  return estimates;
}

Estimates times(const StoredMatrix& matrix, const Estimates& x, std::span<const float> bias) {
  const Estimates input = matrix.is_quantized() ? rounded_to_8_bits(x) : x;
  Estimates result(matrix.rows);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    result[row] = dot_estimate(matrix.row(row).data(), 1, matrix.reach, input, bias.empty() ? 0 : bias[row]);
  }
  return result;
}

Estimates sum_of_rows(const StoredMatrix& matrix, const Estimates& factors, std::span<const float> bias) {
  Estimates result(matrix.columns);
  for (std::size_t i = 0; i < matrix.columns; ++i) {
    result[i] = dot_estimate(&matrix.values[i], matrix.columns, matrix.reach, factors, bias.empty() ? 0 : bias[i]);
  }
  return result;
}

double activation_of(double x, pi_activation activation, double threshold) {
  switch (activation) {
    case PI_RELU:
      return x > threshold ? x : 0;
    case PI_RELU_SQUARED:
      return x > 0 ? x * x : 0;
    case PI_SILU:
      return x / (1 + std::exp(-x));
    case PI_GELU:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case PI_GELU_TANH:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    default:
      return x;
  }
}

Estimates activated(Estimates x, pi_activation activation, double threshold) {
  const bool is_smooth = activation == PI_SILU || activation == PI_GELU || activation == PI_GELU_TANH;
  for (Estimate& item : x) {
    const auto at = [&](double offset) { return activation_of(item.value + offset, activation, threshold); };
    const double value = at(0);
    const double carried = std::max(std::abs(at(item.error) - value), std::abs(at(-item.error) - value));
    item = {value, carried + 4 * kFloatEpsilon * std::abs(is_smooth ? item.value : value)};
  }
  return x;
}

Estimates multiplied(Estimates a, const Estimates& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double value = a[i].value * b[i].value;
    const double carried = a[i].error * (std::abs(b[i].value) + b[i].error) + std::abs(a[i].value) * b[i].error;
    a[i] = {value, carried + kFloatEpsilon * std::abs(value)};
  }
  return a;
}

std::string first_outlier(std::span<const float> actual, const Estimates& expected) {
  if (actual.size() != expected.size()) return fmt::format("{} values, not {}", actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i].value) <= expected[i].error) continue;
    return fmt::format("value {} is {}, not {} +/- {}", i, actual[i], expected[i].value, expected[i].error);
  }
  return "";
}

}  // namespace powerinfer::testing
