#pragma once

#include "plugins/cpu/step.hpp"

namespace powerinfer::cpu {

// Consecutive rows of an input, which one call of a product kernel takes together.
struct Tile {
  std::size_t width;
  std::size_t first;
  std::size_t count;
};

// Rows of one width, in the two forms that the product kernels read.
class Tiles {
 public:
  Tiles(std::size_t max_width, std::size_t max_rows)
      : floats_(round_up(max_width, kUnit) * max_rows * sizeof(float)),
        quantized_(divide_up(max_width, kUnit) * max_rows * sizeof(QuantizedUnit)) {}

  // Each row of a tile needs a call, on any thread. row_of(row) gives its floats.
  template <class RowOf>
  void pack(const Kernels& kernels, bool quantized, Tile tile, std::size_t row, const RowOf& row_of) const {
    const std::size_t units = divide_up(tile.width, kUnit);
    if (!quantized) {
      float* const own = floats_.as<float>() + row * units * kUnit;
      return std::fill(std::copy_n(row_of(row), tile.width, own), own + units * kUnit, 0.0F);
    }
    QuantizedUnit* const own = quantized_.as<QuantizedUnit>() + tile.first * units + (row - tile.first);
    const std::size_t partner = (row - tile.first) ^ 1;
    if (kernels.pair_tokens == nullptr || partner >= tile.count) {
      kernels.quantize(row_of(row), tile.width, own, tile.count);
    } else if (partner % 2 == 1) {
      // The first of a pair does the work of both.
      for (std::size_t i = 0; i < 2; ++i) kernels.quantize(row_of(row + i), tile.width, own + i, tile.count);
      kernels.pair_tokens(own, units, tile.count);
    }
  }

  const QuantizedUnit* units_of(Tile tile) const {
    return quantized_.as<QuantizedUnit>() + tile.first * divide_up(tile.width, kUnit);
  }

  // y[token * y_stride + i] = rows[i] . tile[token]
  void multiply(const Matrix& matrix, const Rows& rows, Tile tile, float* y, std::size_t y_stride) const {
    const void* x = floats_.as<float>() + tile.first * round_up(tile.width, kUnit);
    if (matrix.kernels->takes_quantized) x = units_of(tile);
    matrix.multiply(rows, x, tile.count, y, y_stride);
  }

 private:
  Memory floats_;
  Memory quantized_;
};

// A band of rows that several tokens go over must stay in the second-level cache.
inline std::size_t band_rows(const Matrix& matrix) {
  constexpr std::size_t kBandBytes = 192 << 10;
  return round_up(kBandBytes / matrix.row_bytes + 1, kInterleaveGrain);
}

}  // namespace powerinfer::cpu
