#pragma once

#include <algorithm>

#include "plugins/cpu/kernels/row_streams.hpp"

// F32, F16 and BF16 weights times float activations, in register tiles of rows by tokens.
namespace powerinfer::cpu {

template <class V, pi_type Type>
struct FloatFormat {
  using Floats = typename V::Floats;
  static constexpr std::size_t kValueBytes = Type == PI_F32 ? 4 : 2;
  static constexpr std::size_t kBlockBytes = kUnit * kValueBytes;
  static constexpr std::size_t kBlockUnits = 1;

  POWERINFER_INLINE static Floats read(const std::uint8_t* row, std::size_t column) {
    const std::uint8_t* at = row + column * kValueBytes;
    if constexpr (Type == PI_F32) return load<Floats>(at);
    if constexpr (Type == PI_F16) return V::load_halves(at);
    if constexpr (V::kWorksOnBytes) {
      return V::load_bfloats(at);
    } else {
      return as<Floats>(V::widen_u16(at) << 16);
    }
  }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    for (std::size_t i = 0; i < V::kPerUnit; ++i) {
      sums[i] = V::fma(read(row, unit * kUnit + i * V::kLanes), factor, sums[i]);
    }
  }
};

// The end of a row that does not fill its last unit, padded with zeros: reading on could leave the mapping.
template <class Format>
struct PaddedUnit {
  std::uint8_t bytes[Format::kBlockBytes] = {};

  void fill(const pi_tensor& matrix, const std::uint8_t* row) {
    const std::size_t row_bytes = pi_row_data_bytes(matrix.type, matrix.columns);
    const std::size_t rest = row_bytes % Format::kBlockBytes;
    std::memcpy(bytes, row + row_bytes - rest, rest);
  }
};

constexpr std::size_t kFloatTileRows = 4;

template <class V, class Format, std::size_t Tokens>
struct FloatTile {
  using Floats = typename V::Floats;
  Floats sums[kFloatTileRows][Tokens] = {};

  POWERINFER_INLINE void add_vector(const std::uint8_t* const* rows, std::size_t from, const float* x,
                                    std::size_t x_stride) {
    Floats inputs[Tokens];
    for (std::size_t token = 0; token < Tokens; ++token) inputs[token] = load<Floats>(x + token * x_stride);
    for (std::size_t row = 0; row < kFloatTileRows; ++row) {
      const Floats weights = Format::read(rows[row], from);
      for (std::size_t token = 0; token < Tokens; ++token) {
        sums[row][token] = V::fma(weights, inputs[token], sums[row][token]);
      }
    }
  }

  POWERINFER_INLINE void add_unit(const std::uint8_t* const* rows, std::size_t from, const float* x,
                                  std::size_t x_stride) {
#pragma GCC unroll 1
    for (std::size_t column = 0; column < kUnit; column += V::kLanes)
      add_vector(rows, from + column, x + column, x_stride);
  }

  POWERINFER_INLINE void finish(std::size_t token, float* results) const {
    V::sum_four(sums[0][token], sums[1][token], sums[2][token], sums[3][token], results);
  }
};

template <class V, class Format, std::size_t Tokens>
void multiply_float_tokens(const pi_tensor& matrix, const Rows& rows, const float* x, float* y, std::size_t y_stride) {
  const std::size_t x_stride = round_up(matrix.columns, kUnit);
  const std::size_t units = matrix.columns / kUnit;
  const RowStreams<kFloatTileRows> streams(matrix, rows);
  for (std::size_t index = 0; index < streams.passes(); ++index) {
    const auto pass = streams[index];
    FloatTile<V, Format, Tokens> tile;
    for (std::size_t unit = 0; unit < units; ++unit) {
      pass.template prefetch_from<Format::kBlockBytes>(unit * Format::kBlockBytes);
      tile.add_unit(pass.rows, unit * kUnit, x + unit * kUnit, x_stride);
    }
    if (matrix.columns % kUnit != 0) {
      PaddedUnit<Format> ends[kFloatTileRows];
      const std::uint8_t* padded[kFloatTileRows];
      for (std::size_t i = 0; i < kFloatTileRows; ++i) {
        ends[i].fill(matrix, pass.rows[i]);
        padded[i] = ends[i].bytes;
      }
      tile.add_unit(padded, 0, x + units * kUnit, x_stride);
    }
#pragma GCC unroll 6
    for (std::size_t token = 0; token < Tokens; ++token) {
      float results[kFloatTileRows];
      tile.finish(token, results);
      streams.store(index, results, y + token * y_stride);
    }
  }
}

// A copy has the rows of a tile side by side, a vector of each in turn, so that reading it is one stream.
template <class V, class Format>
void interleave_floats(const pi_tensor& matrix, std::uint8_t* copy) {
  constexpr std::size_t kBytes = V::kLanes * Format::kValueBytes;
  for (std::size_t first = 0; first < matrix.rows; first += kFloatTileRows) {
    const std::uint8_t* const start = Rows{}.start(matrix, first);
    for (std::size_t at = 0; at < matrix.row_bytes; at += kBytes) {
      prefetch<kFloatTileRows * kBytes>(start + kFloatTileRows * (matrix.row_bytes + at));
      for (std::size_t row = 0; row < kFloatTileRows; ++row, copy += kBytes)
        std::memcpy(copy, start + row * matrix.row_bytes + at, kBytes);
    }
  }
}

// The same bits for consecutive rows of whole units, without the bookkeeping of streams, which short rows feel.
template <class V, class Format, std::size_t Tokens, bool Interleaved>
void multiply_float_band(const pi_tensor& matrix, const Rows& rows, const float* x, float* y, std::size_t y_stride) {
  constexpr std::size_t kBytes = V::kLanes * Format::kValueBytes;
  const std::size_t columns = matrix.columns;
  for (std::size_t first = 0; first < rows.count; first += kFloatTileRows) {
    const std::uint8_t* starts[kFloatTileRows];
    for (std::size_t row = 0; row < kFloatTileRows; ++row)
      starts[row] = rows.start(matrix, first) + row * (Interleaved ? kBytes : matrix.row_bytes);
    const std::uint8_t* const ahead = starts[0] + (Interleaved ? kStreamLead : kFloatTileRows * matrix.row_bytes);
    FloatTile<V, Format, Tokens> tile;
    for (std::size_t column = 0; column < columns; column += V::kLanes) {
      prefetch<kFloatTileRows * kBytes>(ahead + kFloatTileRows * column * Format::kValueBytes);
      tile.add_vector(starts, Interleaved ? kFloatTileRows * column : column, x + column, columns);
    }
#pragma GCC unroll 6
    for (std::size_t token = 0; token < Tokens; ++token) tile.finish(token, y + token * y_stride + first);
  }
}

template <class V, class Format, std::size_t Tokens, bool Interleaved>
void multiply_float_rows(const pi_tensor& matrix, const Rows& rows, const float* x, float* y, std::size_t y_stride) {
  if constexpr (Interleaved) {
    multiply_float_band<V, Format, Tokens, true>(matrix, rows, x, y, y_stride);
  } else {
    if constexpr (Tokens > 2 && V::kHasLoneStreams) {
      if (rows.list == nullptr && matrix.columns % kUnit == 0 && rows.count % kFloatTileRows == 0)
        return multiply_float_band<V, Format, Tokens, false>(matrix, rows, x, y, y_stride);
    }
    multiply_float_tokens<V, Format, Tokens>(matrix, rows, x, y, y_stride);
  }
}

template <class V, class Format, bool Interleaved>
void multiply_floats(const pi_tensor& matrix, const Rows& rows, const void* packed, std::size_t tokens, float* y,
                     std::size_t y_stride) {
  // On ARM, clang converts all four rows before it multiplies, and would spill a tile of 6.
  constexpr std::size_t kWide = V::kWorksOnBytes ? 5 : V::kRegisters >= 32 ? 6 : 3;
  const auto* x = static_cast<const float*>(packed);
  const std::size_t x_stride = round_up(matrix.columns, kUnit);
  for (std::size_t token = 0; token < tokens;) {
    const std::size_t left = tokens - token;
    const std::size_t width = left >= kWide ? kWide : std::min<std::size_t>(left, 2);
    const auto multiply = width == kWide ? multiply_float_rows<V, Format, kWide, Interleaved>
                          : width == 2   ? multiply_float_rows<V, Format, 2, Interleaved>
                                         : multiply_float_rows<V, Format, 1, Interleaved>;
    multiply(matrix, rows, x + token * x_stride, y + token * y_stride, y_stride);
    token += width;
  }
}

}  // namespace powerinfer::cpu
