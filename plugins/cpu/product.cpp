#include "plugins/cpu/product.hpp"

#include <algorithm>

namespace powerinfer::cpu {

void PackedInput::start(const Step& step, Activations input, std::size_t tile_tokens) {
  has_floats_ = has_quantized_ = false;
  input_ = input;
  tokens_ = step.tokens;
  tile_tokens_ = tile_tokens;
}

void PackedInput::pack_for(const Step& step, const Matrix& matrix) {
  const bool quantized = matrix.kernels->takes_quantized;
  if (std::exchange(quantized ? has_quantized_ : has_floats_, true)) return;
  step.for_each_token(input_.width, [&](std::size_t token) {
    tiles_.pack(step.kernels, quantized, tile_at(token / tile_tokens_ * tile_tokens_), token,
                [this](std::size_t row) { return input_[row]; });
  });
}

Linear Linear::of(const Weights& weights, pi_linear linear, std::uint32_t activation, float threshold) {
  return {linear.weight != 0 ? &weights.matrix(linear.weight) : nullptr, weights.vector(linear.bias), activation,
          threshold};
}

void Linear::finish(const Kernels& kernels, const Rows& rows, float* y) const {
  for (std::size_t i = 0; bias != nullptr && i < rows.count; ++i) {
    y[i] += bias[rows.list != nullptr ? rows.list[i] : rows.first + i];
  }
  if (activation != PI_IDENTITY) kernels.activate(activation, threshold, y, rows.count);
  if (soft_cap != 0) kernels.activate(kSoftCap, soft_cap, y, rows.count);
}

void Linear::apply(const Step& step, const PackedInput& input, std::size_t begin, std::size_t end,
                   Activations result) const {
  const std::size_t band = step.tokens == 1 ? end - begin : band_rows(*matrix);
  for (std::size_t first = begin; first < end; first += band) {
    const Rows rows{.count = std::min(band, end - first), .first = first};
    for (std::size_t token = 0; token < step.tokens; token += input.tile_tokens()) {
      input.multiply(*matrix, rows, token, result[token] + first, result.width);
    }
    for (std::size_t token = 0; token < step.tokens; ++token) finish(step.kernels, rows, result[token] + first);
  }
}

void project(const Step& step, PackedInput& packed, Activations input, std::span<const Projection> projections) {
  packed.start(step, input);
  std::size_t grains = 0;
  for (const Projection& projection : projections) {
    packed.pack_for(step, *projection.linear.matrix);
    grains += divide_up(projection.linear.matrix->rows, kRowGrain);
    step.work.bytes_read += projection.linear.matrix->bytes();
  }
  step.pool.run(grains, [&](std::size_t begin, std::size_t end) {
    for (const auto& [linear, result] : projections) {
      const std::size_t rows = linear.matrix->rows;
      const std::size_t own = divide_up(rows, kRowGrain);
      if (begin < std::min(own, end))
        linear.apply(step, packed, begin * kRowGrain, std::min(end * kRowGrain, rows), result);
      begin -= std::min(begin, own);
      end -= std::min(end, own);
    }
  });
}

}  // namespace powerinfer::cpu
