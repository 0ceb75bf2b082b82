#pragma once

#include <powerinfer_backend.h>

#include <cmath>
#include <optional>
#include <string>

#include "tests/engine/reference/matrices.hpp"

// Single operations in double, each with how far a correct kernel that works in float may be from the result.
namespace powerinfer::testing {

struct Estimate {
  double value = 0;
  double error = 0;

  bool is_surely_nonzero() const { return std::abs(value) > error; }
  bool may_be_nonzero() const { return value != 0 || error != 0; }
};
using Estimates = std::vector<Estimate>;

Estimates exactly(std::span<const float> values);
// matrix * x + bias. Before a quantised matrix, x is rounded to 8 bits, with a scale for every 32 values.
Estimates times(const StoredMatrix& matrix, const Estimates& x, std::span<const float> bias);
// Only so many rows of that, from `first` on.
Estimates times(const StoredMatrix& matrix, const Estimates& x, std::span<const float> bias, std::size_t first,
                std::size_t count);
// The rows, each scaled by its factor, plus the bias. Nothing is rounded to 8 bits.
Estimates sum_of_rows(const StoredMatrix& matrix, const Estimates& factors, std::span<const float> bias);
Estimates activated(Estimates x, pi_activation activation, double threshold = 0);
// A cap of 0 is none.
Estimate soft_capped(Estimate x, double cap);
Estimates multiplied(Estimates a, const Estimates& b);
Estimates added(Estimates a, const Estimates& b);
// Each part that is as long as the weight, by itself.
Estimates normalized(Estimates x, bool centred, double epsilon, std::span<const float> weight,
                     std::span<const float> bias);
Estimates rotated(Estimates x, const pi_rotate& op, std::span<const float> frequencies, std::size_t position);
Estimates rounded_to_halves(Estimates x);
// The steps are counted with the exact scale, which is then rounded to F16.
Estimates rounded_to_q8_0(Estimates x);
// Of one head. `keys` and `values` point to that head at each position that it sees.
Estimates attended(std::span<const Estimate> query, std::span<const Estimate* const> keys,
                   std::span<const Estimate* const> values, const pi_attend& op, std::optional<double> sink);
// Of each expert; 0 for those that are not chosen.
Estimates shares_of(const Estimates& scores, std::span<const std::uint32_t> chosen, pi_shares kind);

double activation_of(double x, pi_activation activation, double threshold);

// Describes the first value that is outside its estimate; empty if none is.
std::string first_outlier(std::span<const float> actual, const Estimates& expected);

}  // namespace powerinfer::testing
