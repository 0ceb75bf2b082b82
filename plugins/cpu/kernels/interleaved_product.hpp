#pragma once

#include <type_traits>

#include "plugins/cpu/kernels/quantized_product.hpp"

// The quantised product over a copy that holds groups of kLanes rows interleaved. It spares a third of the
// instructions, which is what decoding runs short of where memory is fast.
namespace powerinfer::cpu {

// Copies `bytes` of whole blocks of each row, from `begin` on.
template <class V, class Format>
__attribute__((noinline)) void interleave_blocks(const SeparateRows<V> rows, std::size_t begin, std::size_t bytes,
                                                 std::uint8_t* __restrict group) {
  constexpr bool kFactorsLead = Format::kFactorsBegin == 0;
  constexpr std::size_t kWordsEnd = kFactorsLead ? Format::kBlockBytes : Format::kFactorsBegin;
  using Factor = std::conditional_t<Format::kFactorsEnd == 1, std::uint8_t, Half>;
  for (std::size_t at = 0; at < bytes; at += Format::kBlockBytes) {
#pragma GCC unroll 2
    for (std::size_t field = kFactorsLead ? Format::kFactorsEnd : 0; field < kWordsEnd; field += 16) {
      // The last piece may overlap the one before it.
      const std::size_t from = at + std::min(field, kWordsEnd - 16);
      typename V::Words words[4];
      rows.words(begin + from, words);
      for (std::size_t k = 0; k < 4; ++k) store(group + (from + 4 * k) * V::kLanes, words[k]);
    }
    for (std::size_t field = Format::kFactorsBegin; field < Format::kFactorsEnd; field += sizeof(Factor)) {
      for (std::size_t lane = 0; lane < V::kLanes; ++lane) {
        store(group + (at + field) * V::kLanes + lane * sizeof(Factor),
              load<Factor>(rows.starts[lane] + begin + at + field));
      }
    }
  }
}

// The blocks of 256 columns, in which rows are interleaved and streams take turns.
template <class Format>
constexpr std::size_t kStretchBlocks = 8 / Format::kBlockUnits;

template <class V, class Format>
void interleave(const pi_tensor& matrix, std::uint8_t* copy) {
  constexpr std::size_t kBytes = kStretchBlocks<Format> * Format::kBlockBytes;
  for (std::size_t first = 0; first < matrix.rows; first += V::kLanes) {
    const std::uint8_t* starts[V::kLanes];
    for (std::size_t lane = 0; lane < V::kLanes; ++lane) starts[lane] = Rows{.first = first}.start(matrix, lane);
    for (std::size_t at = 0; at < matrix.row_bytes; at += kBytes) {
      prefetch<V::kLanes * kBytes>(starts[0] + (matrix.row_bytes + at) * V::kLanes);
      interleave_blocks<V, Format>({starts}, at, std::min<std::size_t>(kBytes, matrix.row_bytes - at),
                                   copy + first * matrix.row_bytes + at * V::kLanes);
    }
  }
}

// How far each of several streams prefetches.
constexpr std::size_t kShortLead = 640;

// Prefetches a little with each term, since a whole long block's worth would wait for the cache's buffers. On
// ARM a block is shorter, and doing so would spill registers.
template <class V, class Format, std::size_t Lead = kShortLead, class Visit>
POWERINFER_INLINE inline void unpack_interleaved(const std::uint8_t* group, std::size_t block, Visit visit) {
  constexpr std::size_t kBytes = V::kLanes * Format::kBlockBytes;
  const std::uint8_t* ahead = group + block * kBytes + std::max<std::size_t>(kBytes, Lead);
  if constexpr (V::kWorksOnBytes) {
    prefetch<kBytes>(ahead);
    return Format::unpack(InterleavedRows<V>{group}, block, visit);
  }
  Format::unpack(InterleavedRows<V>{group}, block,
                 [&]<class Term>(std::size_t unit, const Term& term) POWERINFER_INLINE {
                   constexpr std::size_t kShare = divide_up(kBytes * Term::kValues, Format::kBlockUnits * kUnit);
                   prefetch<kShare>(ahead);
                   ahead += kShare;
                   visit(unit, term);
                 });
}

template <class V, class Format>
__attribute__((noinline)) void add_group(const std::uint8_t* group, std::size_t blocks, const QuantizedUnit* x,
                                         std::size_t tokens, typename V::Floats* __restrict sums) {
  const auto add_to_sums = [=](std::size_t unit, const auto& term) POWERINFER_INLINE {
    if constexpr (Format::kIsRare) {
      term.add_to_each(sums, x + unit * tokens, tokens);
    } else {
      term.add_to_many(sums, x + unit * tokens, tokens);
    }
  };
  for (std::size_t block = 0; block < blocks; ++block) unpack_interleaved<V, Format>(group, block, add_to_sums);
}

// For one token. Reads `Streams` runs of `groups` groups side by side, for the reason that RowStreams gives.
template <class V, class Format, std::size_t Streams, std::size_t Lead = kShortLead>
void multiply_group_runs(const pi_tensor& matrix, const std::uint8_t* start, std::size_t groups, const QuantizedUnit* x,
                         float* y) {
  const std::size_t blocks = matrix.row_bytes / Format::kBlockBytes;
  const std::size_t group_bytes = V::kLanes * matrix.row_bytes;
  for (std::size_t group = 0; group < groups; ++group) {
    typename V::Floats sums[Streams] = {};
    const auto start_of = [&](std::size_t stream)
                              POWERINFER_INLINE { return start + (stream * groups + group) * group_bytes; };
    const auto add_block = [&](std::size_t stream, std::size_t block) POWERINFER_INLINE {
      typename V::Floats sum = sums[stream];
      unpack_interleaved<V, Format, Lead>(start_of(stream), block,
                                          [&](std::size_t unit, const auto& term)
                                              POWERINFER_INLINE { sum = term.add(sum, x[unit]); });
      sums[stream] = sum;
    };
    for (std::size_t block = 0; block < blocks; block += Format::kIsRare ? kStretchBlocks<Format> : 1) {
      if constexpr (Format::kIsRare) {
        for (std::size_t stream = 0; stream < Streams; ++stream) {
          add_group<V, Format>(start_of(stream) + block * Format::kBlockBytes * V::kLanes,
                               std::min(kStretchBlocks<Format>, blocks - block), x + block * Format::kBlockUnits, 1,
                               sums + stream);
        }
      } else if constexpr (Format::kBlockUnits == 1) {
#pragma GCC unroll 4
        for (std::size_t stream = 0; stream < Streams; ++stream) add_block(stream, block);
      } else {
#pragma GCC unroll 1
        for (std::size_t stream = 0; stream < Streams; ++stream) add_block(stream, block);
      }
    }
    for (std::size_t stream = 0; stream < Streams; ++stream)
      store(y + (stream * groups + group) * V::kLanes, sums[stream]);
  }
}

template <class V, class Format>
void multiply_interleaved(const pi_tensor& matrix, const Rows& rows, const void* packed, std::size_t tokens, float* y,
                          std::size_t y_stride) {
  const auto* x = static_cast<const QuantizedUnit*>(packed);
  std::size_t first = 0;
  // On ARM, long blocks in several streams would spill registers.
  constexpr std::size_t kStreams = V::kWorksOnBytes && Format::kBlockUnits != 1 ? 1 : 4;
  if (tokens == 1) {
    const std::size_t groups = rows.count / V::kLanes / kStreams;
    multiply_group_runs<V, Format, kStreams>(matrix, rows.start(matrix, 0), groups, x, y);
    first = groups * kStreams * V::kLanes;
  }
  typename V::Floats sums[kTileTokens];
  for (; first < rows.count; first += V::kLanes) {
    for (std::size_t token = 0; token < tokens; ++token) sums[token] = typename V::Floats{};
    add_group<V, Format>(rows.start(matrix, first), matrix.row_bytes / Format::kBlockBytes, x, tokens, sums);
    for (std::size_t token = 0; token < tokens; ++token) store(y + token * y_stride + first, sums[token]);
  }
}

template <class V, class Format>
void stream_interleaved(const pi_tensor& matrix, const Rows& rows, const void* packed, float* y) {
  multiply_group_runs<V, Format, 1, kStreamLead>(matrix, rows.start(matrix, 0), rows.count / V::kLanes,
                                                 static_cast<const QuantizedUnit*>(packed), y);
}

// What multiply_by_interleaving() needs of a format, so that one copy of it serves them all.
template <class V>
struct Interleaver {
  std::size_t block_bytes;
  std::size_t block_units;
  void (*interleave_blocks)(SeparateRows<V>, std::size_t, std::size_t, std::uint8_t*);
  void (*add_group)(const std::uint8_t*, std::size_t, const QuantizedUnit*, std::size_t, typename V::Floats*);
};

// Q8_0's.
constexpr std::size_t kMaxStretchBytes = 272;

// For rows in place: it interleaves a stretch of them at a time.
template <class V>
__attribute__((noinline)) void multiply_by_interleaving(const Interleaver<V>& format, const pi_tensor& matrix,
                                                        const Rows& rows, const void* packed, std::size_t tokens,
                                                        float* y, std::size_t y_stride) {
  const std::size_t stretch_blocks = 8 / format.block_units;
  const std::size_t blocks = matrix.columns / kUnit / format.block_units;
  const RowStreams<V::kLanes> streams(matrix, rows);
  alignas(kCacheLine) std::uint8_t group[V::kLanes * kMaxStretchBytes];
  typename V::Floats sums[kTileTokens];
  for (std::size_t index = 0; index < streams.passes(); ++index) {
    const auto pass = streams[index];
    for (std::size_t token = 0; token < tokens; ++token) sums[token] = typename V::Floats{};
    for (std::size_t block = 0; block < blocks; block += stretch_blocks) {
      const std::size_t count = std::min(stretch_blocks, blocks - block);
      const std::size_t begin = block * format.block_bytes;
      const std::size_t bytes = count * format.block_bytes;
      for (std::size_t at = 0; at < bytes; at += kCacheLine) pass.template prefetch_from<kCacheLine>(begin + at);
      format.interleave_blocks({pass.rows}, begin, bytes, group);
      format.add_group(group, count, static_cast<const QuantizedUnit*>(packed) + block * format.block_units * tokens,
                       tokens, sums);
    }
    for (std::size_t token = 0; token < tokens; ++token) streams.store(index, sums[token], y + token * y_stride);
  }
}

template <class V, class Format>
void multiply_in_place(const pi_tensor& matrix, const Rows& rows, const void* packed, std::size_t tokens, float* y,
                       std::size_t y_stride) {
  if constexpr (!Format::kIsRare) {
    // So many tokens gain more by going in fours than the interleaving costs.
    constexpr std::size_t kMany = 16;
    if (!V::kDotsFours || tokens < kMany)
      return multiply_quantized<V, Format>(matrix, rows, packed, tokens, y, y_stride);
  }
  static_assert(kStretchBlocks<Format> * Format::kBlockBytes <= kMaxStretchBytes);
  multiply_by_interleaving<V>(
      {Format::kBlockBytes, Format::kBlockUnits, interleave_blocks<V, Format>, add_group<V, Format>}, matrix, rows,
      packed, tokens, y, y_stride);
}

}  // namespace powerinfer::cpu
