#include "tests/engine/reference/estimates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>

#include "daemon/prepare/half.hpp"

namespace powerinfer::testing {
namespace {

constexpr double kFloatEpsilon = 0x1p-23;
// Under this, an exponential may come out as 0, or stop falling.
constexpr double kTiniest = 1e-36;
constexpr std::size_t kRoundedTogether = 32;

// The largest magnitude.
Estimate peak_of(std::span<const Estimate> block) {
  Estimate peak;
  for (const Estimate& item : block)
    peak = {std::max(peak.value, std::abs(item.value)), std::max(peak.error, item.error)};
  return peak;
}

// A value within its error of halfway between two steps may go to either.
Estimates rounded_to_8_bits(Estimates x) {
  for (std::size_t first = 0; first < x.size(); first += kRoundedTogether) {
    const std::span<Estimate> block = std::span(x).subspan(first, kRoundedTogether);
    const auto [peak, peak_error] = peak_of(block);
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

// As a share of the terms' magnitudes. Rounding errors add up like a random walk.
double summing_error(std::size_t terms) { return (2 + std::sqrt(static_cast<double>(terms)) / 2) * kFloatEpsilon; }

double carried_by_product(const Estimate& a, const Estimate& b) {
  return a.error * (std::abs(b.value) + b.error) + std::abs(a.value) * b.error;
}

Estimate inner_product(std::span<const Estimate> a, const Estimate* b) {
  Estimate sum;
  const double rounding = summing_error(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    sum.value += a[i].value * b[i].value;
    sum.error += carried_by_product(a[i], b[i]) + rounding * std::abs(a[i].value * b[i].value);
  }
  return sum;
}

// A kernel may multiply by a quantised block's codes first and apply their zero point afterwards, so there the rounding
// errors scale with the codes' reach and not with the weight.
Estimate dot_estimate(const float* weights, std::size_t stride, double reach, const Estimates& x, double bias) {
  Estimate sum{bias, 0};
  double magnitude = std::abs(bias);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double weight = weights[i * stride];
    sum.value += weight * x[i].value;
    sum.error += std::abs(weight) * x[i].error;
    magnitude += std::max(std::abs(weight), reach) * std::abs(x[i].value);
  }
  sum.error += summing_error(x.size()) * magnitude;
  return sum;
}

double half_of(double value) { return widen_f16(narrow_to_f16(static_cast<float>(value))); }

Estimate rounded_to_half(const Estimate& item) {
  const double value = half_of(item.value);
  return {value, std::max(half_of(item.value + item.error) - value, value - half_of(item.value - item.error))};
}

Estimates normalized_whole(Estimates x, bool centred, double epsilon, std::span<const float> weight,
                           std::span<const float> bias) {
  const auto count = static_cast<double>(x.size());
  if (centred) {
    const Estimate mean = inner_product(x, Estimates(x.size(), {1 / count}).data());
    for (Estimate& item : x) item = {item.value - mean.value, item.error + mean.error};
  }
  const Estimate squares = inner_product(x, x.data());
  const auto scale_at = [&](double sum) { return 1 / std::sqrt(std::max(sum, 0.0) / count + epsilon); };
  const double scale = scale_at(squares.value);
  const Estimate factor{scale, scale_at(squares.value - squares.error) - scale + 3 * kFloatEpsilon * scale};
  x = multiplied(multiplied(x, Estimates(x.size(), factor)), exactly(weight));
  return bias.empty() ? x : added(x, exactly(bias));
}

// The numerators of a softmax, and the least that their sum may be.
struct Exponentials {
  explicit Exponentials(Estimates scores) : terms(std::move(scores)) {
    const double peak = std::ranges::max(terms, {}, &Estimate::value).value;
    for (Estimate& term : terms) {
      // An error in a score is a relative error in its share. So is the rounding of the exponential's argument.
      const double drift = term.error + kFloatEpsilon * (4 + std::abs(term.value) + 2 * (peak - term.value));
      const double value = std::exp(term.value - peak);
      term = {value, value * std::expm1(drift) + kTiniest};
      total += value;
      least_total += value * std::exp(-drift);
    }
  }

  Estimates terms;
  double total = 0;
  double least_total = 0;
};

}  // namespace

Estimates exactly(std::span<const float> values) {
  Estimates estimates;
  for (const float value : values) estimates.push_back({value, 0});
  return estimates;
}

Estimates times(const StoredMatrix& matrix, const Estimates& x, std::span<const float> bias) {
  return times(matrix, x, bias, 0, matrix.rows);
}

Estimates times(const StoredMatrix& matrix, const Estimates& x, std::span<const float> bias, std::size_t first,
                std::size_t count) {
  const Estimates input = matrix.is_quantized() ? rounded_to_8_bits(x) : x;
  Estimates result(count);
  for (std::size_t row = first; row < first + count; ++row) {
    result[row - first] = dot_estimate(matrix.row(row).data(), 1, matrix.reach, input, bias.empty() ? 0 : bias[row]);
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
    case PI_SIGMOID:
      return 1 / (1 + std::exp(-x));
    case PI_CLAMPED_SWISH:
      return std::min(x, threshold) / (1 + std::exp(-1.702 * std::min(x, threshold)));
    case PI_CLAMPED_PLUS_ONE:
      return 1 + std::clamp(x, -threshold, threshold);
    default:
      return x;
  }
}

Estimates activated(Estimates x, pi_activation activation, double threshold) {
  const bool is_smooth = activation == PI_SILU || activation == PI_GELU || activation == PI_GELU_TANH;
  const auto size_of = [&](double input, double value) {
    if (activation == PI_SIGMOID) return 1.0;
    if (activation == PI_CLAMPED_SWISH) return std::abs(std::min(input, threshold));
    return std::abs(is_smooth ? input : value);
  };
  for (Estimate& item : x) {
    const auto at = [&](double offset) { return activation_of(item.value + offset, activation, threshold); };
    const double value = at(0);
    const double carried = std::max(std::abs(at(item.error) - value), std::abs(at(-item.error) - value));
    item = {value, carried + 4 * kFloatEpsilon * size_of(item.value, value)};
  }
  return x;
}

Estimate soft_capped(Estimate x, double cap) {
  if (cap == 0) return x;
  const auto at = [&](double offset) { return cap * std::tanh((x.value + offset) / cap); };
  return {at(0), std::max(at(x.error) - at(0), at(0) - at(-x.error)) + 4 * kFloatEpsilon * cap};
}

Estimates multiplied(Estimates a, const Estimates& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double value = a[i].value * b[i].value;
    a[i] = {value, carried_by_product(a[i], b[i]) + kFloatEpsilon * std::abs(value)};
  }
  return a;
}

Estimates added(Estimates a, const Estimates& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double rounding = kFloatEpsilon * (std::abs(a[i].value) + std::abs(b[i].value));
    a[i] = {a[i].value + b[i].value, a[i].error + b[i].error + rounding};
  }
  return a;
}

Estimates normalized(Estimates x, bool centred, double epsilon, std::span<const float> weight,
                     std::span<const float> bias) {
  for (auto part = x.begin(); part != x.end(); part += std::ssize(weight)) {
    std::ranges::copy(normalized_whole({part, part + std::ssize(weight)}, centred, epsilon, weight, bias), part);
  }
  return x;
}

// The angle itself has no error to speak of: in float, it would be off by a hundredth at a position of 100000.
Estimates rotated(Estimates x, const pi_rotate& op, std::span<const float> frequencies, std::size_t position) {
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double angle = static_cast<double>(position) * frequencies[pair];
    const double cosine = op.magnitude * std::cos(angle);
    const double sine = op.magnitude * std::sin(angle);
    for (std::size_t head = 0; head < x.size(); head += op.head_size) {
      Estimate& a = x[head + (op.split_halves != 0 ? pair : 2 * pair)];
      Estimate& b = x[head + (op.split_halves != 0 ? pair + frequencies.size() : 2 * pair + 1)];
      const double rounding = 4 * kFloatEpsilon * (std::abs(a.value) + std::abs(b.value));
      const double error = op.magnitude * (a.error + b.error + rounding);
      const double turned_a = a.value * cosine - b.value * sine;
      b = {a.value * sine + b.value * cosine, error};
      a = {turned_a, error};
    }
  }
  return x;
}

Estimates rounded_to_halves(Estimates x) {
  std::ranges::transform(x, x.begin(), rounded_to_half);
  return x;
}

Estimates rounded_to_q8_0(Estimates x) {
  for (std::size_t first = 0; first < x.size(); first += kRoundedTogether) {
    const std::span<Estimate> block = std::span(x).subspan(first, kRoundedTogether);
    const auto [peak, peak_error] = peak_of(block);
    const double step = peak / 127;
    const double step_error = peak_error / 127 + 3 * kFloatEpsilon * step;
    const Estimate scale = rounded_to_half({step, step_error});
    for (Estimate& item : block) {
      if (step <= 2 * step_error) {
        item.error += step + step_error;
        continue;
      }
      const double exact = item.value / step;
      const double drift = (item.error + std::abs(exact) * step_error) / (step - step_error);
      const double steps = std::round(exact);
      const double miscount = std::max(std::round(exact + drift) - steps, steps - std::round(exact - drift));
      item = {steps * scale.value, carried_by_product({steps, miscount}, scale)};
    }
  }
  return x;
}

Estimates attended(std::span<const Estimate> query, std::span<const Estimate* const> keys,
                   std::span<const Estimate* const> values, const pi_attend& op, std::optional<double> sink) {
  Estimates scores;
  for (const Estimate* key : keys) {
    const Estimate product = inner_product(query, key);
    scores.push_back(soft_capped({product.value * op.scale, product.error * op.scale}, op.soft_cap));
  }
  if (sink) scores.push_back({*sink});
  const auto [shares, total, least_total] = Exponentials(std::move(scores));
  Estimates result(query.size());
  for (std::size_t seen = 0; seen < values.size(); ++seen) {
    for (std::size_t i = 0; i < result.size(); ++i)
      result[i].value += shares[seen].value * values[seen][i].value / total;
  }
  const double rounding = 2 * summing_error(shares.size());
  for (std::size_t seen = 0; seen < shares.size(); ++seen) {
    for (std::size_t i = 0; i < result.size(); ++i) {
      const Estimate value = seen < values.size() ? values[seen][i] : Estimate{};
      const double carried = carried_by_product(shares[seen], {value.value - result[i].value, value.error});
      result[i].error += (carried + rounding * shares[seen].value * std::abs(value.value)) / least_total;
    }
  }
  return result;
}

Estimates shares_of(const Estimates& scores, std::span<const std::uint32_t> chosen, pi_shares kind) {
  Estimates rivals = kind == PI_SOFTMAX_OF_ALL ? scores : Estimates();
  for (std::size_t i = 0; kind != PI_SOFTMAX_OF_ALL && i < chosen.size(); ++i) {
    Estimate& score = rivals.emplace_back(scores[chosen[i]]);
    // A sigmoid is the exponential of this, whose slope is under 1.
    if (kind == PI_SIGMOID_OF_CHOSEN) score.value = -std::log1p(std::exp(-score.value));
  }
  const auto [terms, total, least_total] = Exponentials(std::move(rivals));
  const double drift = total / least_total - 1 + summing_error(terms.size());
  Estimates shares(scores.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const Estimate& term = terms[kind == PI_SOFTMAX_OF_ALL ? chosen[i] : i];
    shares[chosen[i]] = {term.value / total, (term.error + term.value * drift) / least_total};
  }
  return shares;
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
