#pragma once

#include <span>

#include "plugins/cpu/tiles.hpp"

namespace powerinfer::cpu {

// An input in the forms that the product kernels read, cut into tiles of tokens.
class PackedInput {
 public:
  PackedInput(std::size_t max_width, std::size_t max_tokens) : tiles_(max_width, max_tokens) {}

  // Forgets the previous input.
  void start(const Step& step, Activations input, std::size_t tile_tokens = kTileTokens);
  // Makes the form that this matrix reads, unless it is there.
  void pack_for(const Step& step, const Matrix& matrix);

  std::size_t tile_tokens() const { return tile_tokens_; }
  const QuantizedUnit* units_of(std::size_t first_token) const { return tiles_.units_of(tile_at(first_token)); }
  // y[token * y_stride + i] = rows[i] . input[first_token + token], for the tile that starts at `first_token`.
  void multiply(const Matrix& matrix, const Rows& rows, std::size_t first_token, float* y, std::size_t y_stride) const {
    tiles_.multiply(matrix, rows, tile_at(first_token), y, y_stride);
  }

 private:
  Tile tile_at(std::size_t first) const { return {input_.width, first, std::min(tile_tokens_, tokens_ - first)}; }

  Tiles tiles_;
  bool has_floats_ = false;
  bool has_quantized_ = false;
  Activations input_;
  std::size_t tokens_ = 0;
  std::size_t tile_tokens_ = 1;
};

// activation(matrix * x + bias), under a soft cap unless that is 0
struct Linear {
  const Matrix* matrix = nullptr;
  const float* bias = nullptr;
  std::uint32_t activation = PI_IDENTITY;
  float threshold = 0;
  float soft_cap = 0;

  static Linear of(const Weights& weights, pi_linear linear, std::uint32_t activation = PI_IDENTITY,
                   float threshold = 0);

  // Turns one token's products with `rows` into results.
  void finish(const Kernels& kernels, const Rows& rows, float* y) const;
  // Writes columns [begin, end) of every token's result.
  void apply(const Step& step, const PackedInput& input, std::size_t begin, std::size_t end, Activations result) const;
};

// Threads take rows in multiples of this, which fills the widest vectors and whole cache lines of results.
constexpr std::size_t kRowGrain = 32;

struct Projection {
  Linear linear;
  Activations result;
};

// Several projections of one input share its packing and one pass of the threads.
void project(const Step& step, PackedInput& packed, Activations input, std::span<const Projection> projections);

}  // namespace powerinfer::cpu
