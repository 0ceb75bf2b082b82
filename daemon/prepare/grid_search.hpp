#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace powerinfer {

// Stands for the values `step * level - offset`, with whole levels.
struct Grid {
  float step = 0;
  float offset = 0;
};

// A group of up to 32 weights that share a grid, and the search for the grid that suits them best. The error that is
// minimised is the squared one, counting large weights for more, since they matter more to a model.
class WeightGroup {
 public:
  // `count` is 16 or 32. Levels run from `lowest` to `highest`.
  WeightGroup(const float* values, std::size_t count, int lowest, int highest);

  // For levels on both sides of zero. The offset is 0, and the step may be negative.
  Grid fit_centred() const;
  // For levels from 0 up. Neither step nor offset is negative.
  Grid fit_shifted() const;
  float error(Grid grid) const;
  // The nearest level of each weight.
  void round_to(Grid grid, std::int8_t* levels) const;

 private:
  using Lanes = float __attribute__((vector_size(16)));
  static constexpr std::size_t kLanes = 4;

  // Weighted sums over the group, with x a value and q its level on some grid.
  struct Moments {
    float q, qq, qx;
  };
  Moments moments(Grid grid) const;
  Lanes nearest(Lanes values, float offset, float inverse_step) const;

  std::array<Lanes, 8> values_{};
  std::array<Lanes, 8> importance_{};
  std::size_t vectors_;
  float lowest_, highest_;
  float least_ = 0, greatest_ = 0;  // of the values and 0
};

}  // namespace powerinfer
