#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "plugins/cpu/kernels/elementwise.hpp"

// Attention with an online softmax, a page at a time. Keys are stored transposed, so a lane works on one position.
// A position that a query cannot see gets a weight of exactly 0, which leaves its sums as they were. Quantised keys
// and values are multiplied as whole numbers: their scales go into a block's scores, and into the weights.
namespace powerinfer::cpu {

template <class V, std::size_t Queries, bool Quantized>
class PageAttention {
 public:
  explicit PageAttention(const AttentionTile& tile) : tile_(tile), stride_(value_stride(tile.head_size)) {
    for (std::size_t query = 0; query < Queries; ++query) {
      peaks_[query] = V::splat(-INFINITY);
      std::memset(sums_[query], 0, stride_ * sizeof(float));
    }
  }

  void run() {
    const std::size_t begin = tile_.begins[0];
    const std::size_t end = tile_.ends[Queries - 1];
    for (std::size_t first = begin / kPage * kPage; first < end; first += kPage) {
      const Half* keys = head(first);
      const Half* values = keys + values_offset(tile_.head_size, Quantized);
      score_page(keys, values);
      for (std::size_t query = 0; query < Queries; ++query) soften(query, first);
      const Slots slots{std::max(begin, first) - first, std::min(kPage, end - first)};
      mix_page(values, slots, first + kPage < end ? head(first + kPage) : keys);
    }
    for (std::size_t query = 0; query < Queries; ++query) {
      const float inverse = 1 / (V::sum(totals_[query]) + V::exp(tile_.sinks[query] - peaks_[query])[0]);
      for (std::size_t i = 0; i < tile_.head_size; ++i) tile_.results[query][i] = sums_[query][i] * inverse;
    }
  }

 private:
  using Floats = typename V::Floats;
  using Item = std::conditional_t<Quantized, std::int8_t, Half>;
  static constexpr std::size_t kPage = PI_PAGE_TOKENS;
  static constexpr std::size_t kKeyStrip = std::min(V::kAttentionStrip, kPage / V::kLanes);
  static constexpr std::size_t kValueStrip = Quantized ? std::min(V::kAttentionStrip, V::kPerUnit) : V::kAttentionStrip;

  // Those of a page that any of the queries sees.
  struct Slots {
    std::size_t begin, end;
  };

  const Half* head(std::size_t position) const {
    return tile_.pages[tile_.page_table[position / kPage]] + tile_.head_offset;
  }
  static const Item* items(const Half* start) { return reinterpret_cast<const Item*>(start); }

  // Of the block that has `column`, at the positions from `slot` on.
  POWERINFER_INLINE Floats scales(const Half* start, std::size_t column, std::size_t slot) const {
    return V::load_halves(start + scales_offset(tile_.head_size) + column / kUnit * kPage + slot);
  }

  POWERINFER_INLINE static Floats load_vector(const Item* row, std::size_t index) {
    if constexpr (!Quantized) {
      return V::load_halves(row + index * V::kLanes);
    } else if constexpr (V::kWorksOnBytes) {
      Floats sixteen[4];
      V::bytes_to_floats(load<typename V::Words>(row + index / 4 * 16), 0, sixteen);
      return sixteen[index % 4];
    } else {
      return V::to_floats(V::widen_i8(row + index * V::kLanes));
    }
  }

  void score_page(const Half* keys, const Half* values) {
    const std::size_t block = Quantized ? kUnit : tile_.head_size;
    for (std::size_t column = 0; column < tile_.head_size; column += block) {
      if constexpr (Quantized) prefetch<kCacheLine>(values + scales_offset(tile_.head_size) + column);
      for (std::size_t slot = 0; slot < kPage; slot += kKeyStrip * V::kLanes) score(keys, values, slot, column, block);
    }
  }

  void score(const Half* keys, const Half* values, std::size_t slot, std::size_t column, std::size_t count) {
    Floats scores[Queries][kKeyStrip] = {};
    for (std::size_t i = column; i < column + count; ++i) {
      prefetch<kCacheLine>(items(values) + i * kPage);
      Floats parts[Queries];
      for (std::size_t query = 0; query < Queries; ++query) parts[query] = V::splat(tile_.queries[query][i]);
#pragma GCC unroll 8
      for (std::size_t strip = 0; strip < kKeyStrip; ++strip) {
        const Floats key = load_vector(items(keys) + i * kPage + slot, strip);
        for (std::size_t query = 0; query < Queries; ++query) {
          scores[query][strip] = V::fma(key, parts[query], scores[query][strip]);
        }
      }
    }
#pragma GCC unroll 6
    for (std::size_t query = 0; query < Queries; ++query) {
#pragma GCC unroll 8
      for (std::size_t strip = 0; strip < kKeyStrip; ++strip) {
        const std::size_t at = slot + strip * V::kLanes;
        Floats sum = scores[query][strip] * tile_.scale;
        if constexpr (Quantized) {
          sum = V::fma(sum, scales(keys, column, at), column == 0 ? Floats{} : load<Floats>(weights_[query] + at));
        }
        store(weights_[query] + at, sum);
      }
    }
  }

  // Turns a page's scores into weights, relative to the largest score so far.
  void soften(std::size_t query, std::size_t first) {
    if (tile_.soft_cap != 0) activate<V>(kSoftCap, tile_.soft_cap, weights_[query], kPage);
    const auto seen = static_cast<std::uint32_t>(tile_.ends[query] - tile_.begins[query]);
    Floats scores[kPage / V::kLanes];
    Floats peak = peaks_[query];
    for (std::size_t i = 0; i < kPage / V::kLanes; ++i) {
      // Positions before the window wrap round to large numbers.
      const auto places = V::lane_numbers() + static_cast<std::uint32_t>(first + i * V::kLanes - tile_.begins[query]);
      scores[i] = places < seen ? load<Floats>(weights_[query] + i * V::kLanes) : V::splat(-INFINITY);
      peak = scores[i] > peak ? scores[i] : peak;
    }
    peak = V::spread_max(peak);
    // A query whose window begins on the next page has no score yet.
    const Floats origin = peak > -INFINITY ? peak : Floats{};
    fades_[query] = V::exp(peaks_[query] - origin);
    peaks_[query] = peak;
    totals_[query] *= fades_[query];
    for (std::size_t i = 0; i < kPage / V::kLanes; ++i) {
      const Floats weights = V::exp(scores[i] - origin);
      totals_[query] += weights;
      store(weights_[query] + i * V::kLanes, weights);
    }
  }

  void mix_page(const Half* values, Slots slots, const Half* next_keys) {
    std::size_t column = 0;
    for (; column + kValueStrip * V::kLanes <= stride_; column += kValueStrip * V::kLanes) {
      if constexpr (Quantized) {
        prefetch<kCacheLine>(next_keys + scales_offset(tile_.head_size) + column);
        if (column % kUnit == 0) scale_weights(values, column);
      }
      mix<kValueStrip>(items(values), slots, column, items(next_keys));
    }
    if constexpr (!Quantized) {
      for (; column < stride_; column += V::kLanes) mix<1>(values, slots, column, next_keys);
    }
  }

  void scale_weights(const Half* values, std::size_t column) {
    for (std::size_t slot = 0; slot < kPage; slot += V::kLanes) {
      const Floats factors = scales(values, column, slot);
      for (std::size_t query = 0; query < Queries; ++query) {
        store(scaled_weights_[query] + slot, load<Floats>(weights_[query] + slot) * factors);
      }
    }
  }

  template <std::size_t Strip>
  void mix(const Item* values, Slots slots, std::size_t column, const Item* next_keys) {
    const auto& factors = Quantized ? scaled_weights_ : weights_;
    Floats sums[Queries][Strip];
#pragma GCC unroll 6
    for (std::size_t query = 0; query < Queries; ++query) {
#pragma GCC unroll 8
      for (std::size_t strip = 0; strip < Strip; ++strip) {
        sums[query][strip] = load<Floats>(sums_[query] + column + strip * V::kLanes) * fades_[query];
      }
    }
    for (std::size_t slot = slots.begin; slot < slots.end; ++slot) {
      prefetch<Strip * V::kLanes * sizeof(Item)>(next_keys + column * kPage + slot * Strip * V::kLanes);
      Floats weights[Queries];
      for (std::size_t query = 0; query < Queries; ++query) weights[query] = V::splat(factors[query][slot]);
#pragma GCC unroll 8
      for (std::size_t strip = 0; strip < Strip; ++strip) {
        const Floats value = load_vector(values + slot * stride_ + column, strip);
        for (std::size_t query = 0; query < Queries; ++query) {
          sums[query][strip] = V::fma(value, weights[query], sums[query][strip]);
        }
      }
    }
#pragma GCC unroll 6
    for (std::size_t query = 0; query < Queries; ++query) {
#pragma GCC unroll 8
      for (std::size_t strip = 0; strip < Strip; ++strip)
        store(sums_[query] + column + strip * V::kLanes, sums[query][strip]);
    }
  }

  Floats peaks_[Queries];
  Floats fades_[Queries];
  Floats totals_[Queries] = {};
  float weights_[Queries][kPage];
  float scaled_weights_[Queries][kPage];
  float sums_[Queries][kMaxHeadSize];
  const AttentionTile& tile_;
  std::size_t stride_;
};

template <class V, bool Quantized>
void attend_stored_as(const AttentionTile& tile) {
  if constexpr (V::kTileQueries > 3) {
    if (tile.count == V::kTileQueries) return PageAttention<V, V::kTileQueries, Quantized>(tile).run();
  }
  if (tile.count == 3) return PageAttention<V, 3, Quantized>(tile).run();
  if (tile.count == 2) return PageAttention<V, 2, Quantized>(tile).run();
  PageAttention<V, 1, Quantized>(tile).run();
}

template <class V>
void attend(const AttentionTile& tile) {
  tile.quantized ? attend_stored_as<V, true>(tile) : attend_stored_as<V, false>(tile);
}

}  // namespace powerinfer::cpu
