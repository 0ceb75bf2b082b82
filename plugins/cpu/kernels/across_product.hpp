#pragma once

#include "plugins/cpu/kernels/interleaved_product.hpp"

// The quantised product for rows that each token chooses for itself. Here the lanes lie across the blocks of one row,
// so a row that has been interleaved with itself serves any token, whatever other rows that token has.
namespace powerinfer::cpu {

// kLanes consecutive QuantizedUnits, with a lane for each.
template <class V>
struct UnitsAcross {
  typename V::Words steps[8];
  typename V::Floats scale;
  typename V::Floats sum_times_minus_8;
};

template <class V>
void spread_units(const QuantizedUnit* units, std::size_t count, void* spread) {
  static_assert(sizeof(UnitsAcross<V>) == V::kLanes * kSpreadUnitBytes);
  static constexpr QuantizedUnit kZeros{};
  for (auto* out = static_cast<UnitsAcross<V>*>(spread); count != 0; ++out) {
    const std::uint8_t* starts[V::kLanes];
    for (auto& start : starts) {
      start = reinterpret_cast<const std::uint8_t*>(count != 0 ? units++ : &kZeros);
      count -= count != 0 ? 1 : 0;
    }
    typename V::Words factors[4];
    V::load_transposed(starts, 0, out->steps);
    V::load_transposed(starts, 16, out->steps + 4);
    V::load_transposed(starts, offsetof(QuantizedUnit, scale), factors);
    out->scale = as<typename V::Floats>(factors[0]);
    out->sum_times_minus_8 = as<typename V::Floats>(factors[1]);
  }
}

// kLanes consecutive blocks as the file has them, read as if each were a row.
template <class V, class Format>
struct BlocksInPlace {
  static constexpr std::size_t kBytes = V::kLanes * Format::kBlockBytes;
  const std::uint8_t* start;

  POWERINFER_INLINE void codes(std::size_t at, typename V::Words* out) const {
    const std::uint8_t* starts[V::kLanes];
    for (std::size_t lane = 0; lane < V::kLanes; ++lane) starts[lane] = start + lane * Format::kBlockBytes;
    V::load_transposed(starts, at, out);
  }
  POWERINFER_INLINE typename V::Floats leading_halves(std::size_t /*at*/) const {
    if constexpr (Format::kBlockBytes == 18 && requires { V::scales_of_nibble_blocks(start); }) {
      return V::scales_of_nibble_blocks(start);
    } else {
      const std::uint8_t* starts[V::kLanes];
      for (std::size_t lane = 0; lane < V::kLanes; ++lane) starts[lane] = start + lane * Format::kBlockBytes;
      if constexpr (requires { V::gather_inner_halves(starts, 0); }) return V::gather_inner_halves(starts, 0);
      return V::gather_halves(starts, 0);
    }
  }
};

// Goes through `Count` rows side by side, from the one at `index` on, and prefetches the next as many. Past the end of
// the list, it repeats the last. Calls visit(row, run, blocks) for each run of kLanes blocks, padded with zeros.
template <class V, class Format, std::size_t Count>
POWERINFER_INLINE inline void for_each_run(const pi_tensor& matrix, const Rows& rows, std::size_t index,
                                           const auto& visit) {
  using Blocks = BlocksInPlace<V, Format>;
  const std::size_t bytes = matrix.columns / kUnit * Format::kBlockBytes;
  const std::uint8_t* starts[2 * Count];
  for (std::size_t row = 0; row < 2 * Count; ++row)
    starts[row] = rows.start(matrix, std::min(index + row, rows.count - 1));
  alignas(kCacheLine) std::uint8_t padded[Blocks::kBytes];
  for (std::size_t at = 0, run = 0; at < bytes; at += Blocks::kBytes, ++run) {
    const bool is_whole = at + Blocks::kBytes <= bytes;
#pragma GCC unroll 1
    for (std::size_t row = 0; row < Count; ++row) {
      prefetch<Blocks::kBytes>(starts[Count + row] + at + kCacheLine - 1);
      if (at == 0) prefetch<1>(starts[Count + row]);
      if (!is_whole) [[unlikely]] {
        std::memset(padded, 0, sizeof padded);
        std::memcpy(padded, starts[row] + at, bytes - at);
      }
      visit(row, run, Blocks{is_whole ? starts[row] + at : padded});
    }
  }
}

template <class V, class Format>
POWERINFER_INLINE inline void add_across(const auto& blocks, const UnitsAcross<V>& x, typename V::Floats& sum) {
  Format::unpack(blocks, 0, [&](std::size_t /*unit*/, const auto& term) POWERINFER_INLINE { sum = term.add(sum, x); });
}

template <class V, class Format>
void multiply_across(const pi_tensor& matrix, const Rows& rows, const void* spread, float* y) {
  constexpr std::size_t kCount = 4;
  const auto* x = static_cast<const UnitsAcross<V>*>(spread);
  for (std::size_t index = 0; index < rows.count; index += kCount) {
    typename V::Floats sums[kCount] = {};
    for_each_run<V, Format, kCount>(matrix, rows, index,
                                    [&](std::size_t row, std::size_t run, const auto& blocks)
                                        POWERINFER_INLINE { add_across<V, Format>(blocks, x[run], sums[row]); });
    for (std::size_t row = 0; row < std::min(kCount, rows.count - index); ++row) y[index + row] = V::sum(sums[row]);
  }
}

// A staged row has the codes of each run of blocks, interleaved, and then their scales as floats.
template <class V, class Format>
struct StagedBlocks {
  typename V::Words words[(Format::kBlockBytes - 2) / 4];
  typename V::Floats scales;

  POWERINFER_INLINE void codes(std::size_t at, typename V::Words* out) const {
    for (std::size_t k = 0; k < 4; ++k) out[k] = words[at / 4 + k];
  }
  POWERINFER_INLINE typename V::Floats leading_halves(std::size_t /*at*/) const { return scales; }
};

template <class V, class Format>
void stage_rows(const pi_tensor& matrix, const Rows& rows, Stage stage) {
  for (std::size_t index = 0; index < rows.count; ++index) {
    auto* const staged = static_cast<StagedBlocks<V, Format>*>(stage.row(rows.list[index]));
    for_each_run<V, Format, 1>(matrix, rows, index,
                               [&](std::size_t /*row*/, std::size_t run, const auto& blocks) POWERINFER_INLINE {
                                 for (std::size_t at = 2; at < Format::kBlockBytes; at += 16)
                                   blocks.codes(at, staged[run].words + at / 4);
                                 staged[run].scales = blocks.leading_halves(0);
                               });
  }
}

// Two rows share each load of the token's steps.
template <class V, class Format>
void multiply_staged(const pi_tensor& matrix, const Rows& rows, Stage stage, const void* spread, float* y) {
  const auto* x = static_cast<const UnitsAcross<V>*>(spread);
  const std::size_t runs = divide_up(matrix.columns / kUnit, V::kLanes);
  const auto row = [&](std::size_t index) {
    return static_cast<const StagedBlocks<V, Format>*>(stage.row(rows.list[std::min(index, rows.count - 1)]));
  };
  for (std::size_t index = 0; index < rows.count; index += 2) {
    const auto *former = row(index), *latter = row(index + 1);
    typename V::Floats sums[2] = {};
    for (std::size_t run = 0; run < runs; ++run) {
      add_across<V, Format>(former[run], x[run], sums[0]);
      add_across<V, Format>(latter[run], x[run], sums[1]);
    }
    y[std::min(index + 1, rows.count - 1)] = V::sum(sums[1]);
    y[index] = V::sum(sums[0]);
  }
}

template <class V, class Format>
constexpr AcrossKernels kAcrossKernels{V::kLanes,
                                       sizeof(StagedBlocks<V, Format>),
                                       spread_units<V>,
                                       multiply_across<V, Format>,
                                       stage_rows<V, Format>,
                                       multiply_staged<V, Format>};

}  // namespace powerinfer::cpu
