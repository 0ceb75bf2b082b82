#include "daemon/prepare/grid_search.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace powerinfer {
namespace {

// Far below what an F16 scale can express, and far enough from underflow to divide by.
constexpr float kNegligibleWeight = 1e-12F;
// Adding and subtracting this leaves the nearest whole number.
constexpr float kRounder = 0x1.8p23F;

template <class Vector>
float lane_sum(Vector lanes) {
  return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

float inverse_or_zero(float step) { return std::abs(step) < kNegligibleWeight / 256 ? 0 : 1 / step; }

}  // namespace

WeightGroup::WeightGroup(const float* values, std::size_t count, int lowest, int highest)
    : vectors_(count / kLanes), lowest_(lowest), highest_(highest) {
  std::memcpy(values_.data(), values, count * sizeof(float));
  Lanes least{}, greatest{}, squares{};
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Lanes x = values_[i];
    least = x < least ? x : least;
    greatest = x > greatest ? x : greatest;
    squares += x * x;
  }
  least_ = std::min({least[0], least[1], least[2], least[3]});
  greatest_ = std::max({greatest[0], greatest[1], greatest[2], greatest[3]});
  const float inverse_rms = inverse_or_zero(std::sqrt(lane_sum(squares) / count));
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Lanes x = values_[i];
    importance_[i] = 1 + (x < 0 ? -x : x) * inverse_rms;
  }
}

inline WeightGroup::Lanes WeightGroup::nearest(Lanes values, float offset, float inverse_step) const {
  const Lanes low = Lanes{} + lowest_, high = Lanes{} + highest_;
  Lanes level = (values + offset) * inverse_step;
  level = level > low ? level : low;
  level = level < high ? level : high;
  return (level + kRounder) - kRounder;
}

inline WeightGroup::Moments WeightGroup::moments(Grid grid) const {
  const float inverse_step = inverse_or_zero(grid.step);
  Lanes q{}, qq{}, qx{};
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Lanes level = nearest(values_[i], grid.offset, inverse_step);
    const Lanes weighted = importance_[i] * level;
    q += weighted;
    qq += weighted * level;
    qx += weighted * values_[i];
  }
  return {lane_sum(q), lane_sum(qq), lane_sum(qx)};
}

// Each trial puts the largest weight near the lowest level, which is the farthest from zero. Least squares then give
// the best step for the levels that result.
Grid WeightGroup::fit_centred() const {
  const float peak = -least_ > greatest_ ? least_ : greatest_;
  if (std::abs(peak) < kNegligibleWeight) return {};
  const int trials = highest_ < 8 ? 4 : 8;
  const float spacing = 0.25F;
  Grid best;
  float most_explained = 0;
  for (int trial = -trials / 2; trial <= trials; ++trial) {
    const Moments sums = moments({.step = peak / (lowest_ + spacing * trial)});
    const float step = sums.qx / sums.qq;
    if (step * sums.qx <= most_explained) continue;
    most_explained = step * sums.qx;
    best.step = step;
  }
  return best;
}

// Each trial lays the grid over a little more or less than the weights' range, at either end. A straight line through
// the levels that result then gives step and offset.
Grid WeightGroup::fit_shifted() const {
  const float unit = (greatest_ - least_) / highest_;
  if (unit < kNegligibleWeight) return {};
  Lanes total_lanes{}, x_lanes{};
  for (std::size_t i = 0; i < vectors_; ++i) {
    total_lanes += importance_[i];
    x_lanes += importance_[i] * values_[i];
  }
  const double total = lane_sum(total_lanes), x = lane_sum(x_lanes);
  Grid best{unit, -least_};
  double most_explained = 0;
  const auto attempt = [&](Grid start) {
    const Moments sums = moments(start);
    const double spread = total * sums.qq - double{sums.q} * sums.q;
    const bool varied = spread > 1e-4 * total * sums.qq;
    double step = varied ? (total * sums.qx - sums.q * x) / spread : 0;
    double offset = (step * sums.q - x) / total;
    if (offset < 0) {
      step = sums.qq > 0 ? sums.qx / sums.qq : 0;
      offset = 0;
    }
    const double explained = step * sums.qx - offset * x;
    if (step < 0 || explained <= most_explained) return;
    most_explained = explained;
    best = {static_cast<float>(step), static_cast<float>(offset)};
  };
  constexpr std::array kInsets{-0.3F, 0.0F, 0.25F, 0.5F};  // in steps
  for (const float below : kInsets) {
    for (const float above : kInsets) attempt({unit * (1 - (below + above) / highest_), -least_ - below * unit});
  }
  attempt(best);
  return best;
}

float WeightGroup::error(Grid grid) const {
  const float inverse_step = inverse_or_zero(grid.step);
  Lanes sum{};
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Lanes miss = nearest(values_[i], grid.offset, inverse_step) * grid.step - grid.offset - values_[i];
    sum += importance_[i] * miss * miss;
  }
  return lane_sum(sum);
}

void WeightGroup::round_to(Grid grid, std::int8_t* levels) const {
  const float inverse_step = inverse_or_zero(grid.step);
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Lanes level = nearest(values_[i], grid.offset, inverse_step);
    for (std::size_t lane = 0; lane < kLanes; ++lane) *levels++ = static_cast<std::int8_t>(level[lane]);
  }
}

}  // namespace powerinfer
