#include "daemon/prepare/codebook.hpp"

#include <algorithm>

namespace powerinfer {

int Codebook::nearest(float value, float step) const {
  const float cell = (step == 0 ? 0 : 2 * value / step) + kCells / 2.0F;
  return codes_[static_cast<int>(std::clamp(cell, 0.0F, kCells - 1.0F))];
}

float Codebook::error(const float* values, float step) const {
  float sum = 0;
  for (std::size_t i = 0; i < kGroup; ++i) {
    const float miss = step * level(nearest(values[i], step)) - values[i];
    sum += miss * miss;
  }
  return sum;
}

// Each trial puts the largest weight near one end of the levels. Least squares then give the best step for the levels
// that result.
float Codebook::fit(const float* values) const {
  const float peak = *std::max_element(values, values + kGroup, [](float a, float b) { return a * a < b * b; });
  float best = 0, most_explained = 0;
  for (const int end : {level(0), level(15)}) {
    for (const float stretch : {0.9F, 0.95F, 1.0F, 1.05F, 1.1F}) {
      const float trial = peak / (stretch * end);
      float qq = 0, qx = 0;
      for (std::size_t i = 0; i < kGroup; ++i) {
        const float q = level(nearest(values[i], trial));
        qq += q * q;
        qx += q * values[i];
      }
      if (qx * qx <= most_explained * qq) continue;
      best = qx / qq;
      most_explained = best * qx;
    }
  }
  return best;
}

}  // namespace powerinfer
