#include "plugins/cpu/rotation.hpp"

#include <cmath>

namespace powerinfer::cpu {
namespace {

template <bool SplitHalves>
void turn_head(const float* __restrict head, const float* __restrict cosines, const float* __restrict sines,
               std::size_t pairs, float magnitude, float* __restrict result) {
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const std::size_t a = SplitHalves ? pair : 2 * pair;
    const std::size_t b = SplitHalves ? pair + pairs : 2 * pair + 1;
    result[a] = (head[a] * cosines[pair] - head[b] * sines[pair]) * magnitude;
    result[b] = (head[a] * sines[pair] + head[b] * cosines[pair]) * magnitude;
  }
}

}  // namespace

Rotation::Rotation(std::size_t max_pairs, std::size_t max_tokens)
    : turns_(2 * max_pairs * max_tokens * sizeof(float)) {}

void Rotation::run(const Step& step, const pi_rotate& op, Activations input, Activations result) {
  const std::size_t pairs = step.weights.matrix(op.frequencies).columns;
  const Activations turns{turns_.as<float>(), 2 * pairs};
  const bool known = std::exchange(frequencies_, op.frequencies) == op.frequencies;
  const float* frequencies = step.weights.vector(op.frequencies);
  const auto turn = op.split_halves != 0 ? turn_head<true> : turn_head<false>;
  step.for_each_token(input.width, [&](std::size_t token) {
    float* cosines = turns[token];
    float* sines = cosines + pairs;
    for (std::size_t pair = 0; !known && pair < pairs; ++pair) {
      const double angle = static_cast<double>(step.batch.tokens[token].position) * frequencies[pair];
      cosines[pair] = static_cast<float>(std::cos(angle));
      sines[pair] = static_cast<float>(std::sin(angle));
    }
    if (2 * pairs < op.head_size) std::copy_n(input[token], input.width, result[token]);
    for (std::size_t column = 0; column < input.width; column += op.head_size) {
      turn(input[token] + column, cosines, sines, pairs, op.magnitude, result[token] + column);
    }
  });
}

}  // namespace powerinfer::cpu
