#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace powerinfer {

// Sixteen unevenly spaced levels. A group of weights is a step, and the code of a level for each.
class Codebook {
 public:
  static constexpr std::size_t kGroup = 32;

  constexpr explicit Codebook(const std::array<std::int8_t, 16>& levels) : levels_(levels) {
    for (std::size_t cell = 0; cell < kCells; ++cell) {
      const int quarters = 2 * static_cast<int>(cell) + 1 - static_cast<int>(kCells);  // of the cell's middle
      const auto distance = [&](int code) { return (4 * levels[code] - quarters) * (4 * levels[code] - quarters); };
      for (int code = 1; code < 16; ++code) {
        if (distance(code) < distance(codes_[cell])) codes_[cell] = code;
      }
    }
  }

  int level(int code) const { return levels_[code]; }
  int nearest(float value, float step) const;
  // The squared error of a group.
  float error(const float* values, float step) const;
  // The step, of either sign, that suits a group best. For a codebook whose first level is the farthest from 0.
  float fit(const float* values) const;

 private:
  // Cells half a step wide, from -128 steps up: all of a cell is nearest to the same level.
  static constexpr std::size_t kCells = 512;

  std::array<std::int8_t, 16> levels_;
  std::array<std::uint8_t, kCells> codes_{};
};

inline constexpr Codebook kIq4Codebook{{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
// Twice the values of the 4-bit float E2M1.
inline constexpr Codebook kFp4Codebook{{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

}  // namespace powerinfer
