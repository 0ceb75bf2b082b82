#include "plugins/cpu/cache.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "plugins/common/failure.hpp"

namespace powerinfer::cpu {
namespace {

struct Q8Block {
  Half scale;
  std::int8_t steps[kUnit];
};

void to_blocks(const Kernels& kernels, const float* x, std::size_t count, Half* row) {
  for (std::size_t first = 0; first < count; first += kUnit, row += sizeof(Q8Block) / sizeof(Half)) {
    QuantizedUnit unit;
    kernels.quantize(x + first, kUnit, &unit, 1);
    kernels.to_halves(&unit.scale, 1, row);
    std::memcpy(row + 1, unit.steps, kUnit);
  }
}

std::size_t first_seen(const pi_attend& op, const pi_token& token) {
  return op.window != 0 && token.position >= op.window ? token.position - op.window + 1 : 0;
}

}  // namespace

Cache::Cache(const pi_cache_spec& spec)
    : layers_(spec.layers),
      heads_(spec.kv_heads),
      head_size_(spec.head_size),
      quantized_(spec.quantized != 0),
      head_halves_(values_offset(head_size_, quantized_) + values_offset(value_stride(head_size_), quantized_)) {
  if (head_size_ > kMaxHeadSize) {
    throw Failure(PI_UNSUPPORTED, "attention heads have " + std::to_string(head_size_) +
                                      " values, but the cpu plugin takes at most " + std::to_string(kMaxHeadSize));
  }
}

void Cache::commit(std::size_t page) {
  if (page >= pages_.size()) {
    memory_.resize(page + 1);
    pages_.resize(page + 1);
  }
  memory_[page] = Memory(layers_ * heads_ * head_halves_ * sizeof(Half));
  pages_[page] = memory_[page].as<Half>();
}

void Cache::release(std::size_t page) {
  memory_[page] = Memory();
  pages_[page] = nullptr;
}

void Cache::copy(std::size_t from, std::size_t to) {
  std::copy_n(pages_[from], layers_ * heads_ * head_halves_, pages_[to]);
}

// Calls visit(stored item, its offset in bytes in the interface's row).
template <class Visit>
void Cache::for_each_item(Half* head, bool values, std::size_t slot, const Visit& visit) const {
  Half* const start = head + (values ? values_offset(head_size_, quantized_) : 0);
  const std::size_t first = values ? slot * value_stride(head_size_) : slot;
  const std::size_t stride = values ? 1 : PI_PAGE_TOKENS;
  if (!quantized_) {
    for (std::size_t part = 0; part < head_size_; ++part) visit(start[first + part * stride], part * sizeof(Half));
    return;
  }
  for (std::size_t block = 0; block < head_size_ / kUnit; ++block) {
    visit(start[scales_offset(head_size_) + block * PI_PAGE_TOKENS + slot], block * sizeof(Q8Block));
    std::int8_t* const steps = reinterpret_cast<std::int8_t*>(start) + first + block * kUnit * stride;
    for (std::size_t i = 0; i < kUnit; ++i) visit(steps[i * stride], block * sizeof(Q8Block) + sizeof(Half) + i);
  }
}

// Calls visit(head, whether values, slot, the row's offset in halves in the interface's page).
template <class Visit>
void Cache::for_each_row(std::size_t page, std::size_t layer, const Visit& visit) const {
  for (std::size_t row = 0; row < heads_ * PI_PAGE_TOKENS * 2; ++row) {
    const std::size_t place = row / heads_;
    visit(pages_[page] + head_offset(layer, row % heads_), place >= PI_PAGE_TOKENS, place % PI_PAGE_TOKENS,
          row * row_halves());
  }
}

void Cache::write_row(Half* head, bool values, std::size_t slot, const Half* row) const {
  for_each_item(head, values, slot, [row](auto& stored, std::size_t at) {
    std::memcpy(&stored, reinterpret_cast<const char*>(row) + at, sizeof stored);
  });
}

void Cache::read(std::size_t page, std::size_t layer, Half* halves) const {
  for_each_row(page, layer, [&](Half* head, bool values, std::size_t slot, std::size_t row) {
    for_each_item(head, values, slot, [&](auto stored, std::size_t at) {
      std::memcpy(reinterpret_cast<char*>(halves + row) + at, &stored, sizeof stored);
    });
  });
}

void Cache::write(std::size_t page, std::size_t layer, const Half* halves) {
  for_each_row(page, layer, [&](Half* head, bool values, std::size_t slot, std::size_t row) {
    write_row(head, values, slot, halves + row);
  });
}

void Cache::store(const Step& step, std::size_t layer, Activations keys, Activations values) const {
  // Neighbouring positions share the cache lines of the keys, so threads divide the heads.
  step.pool.run(heads_, [&](std::size_t begin, std::size_t end) {
    Half row[kMaxHeadSize];
    for (std::size_t head = begin; head < end; ++head) {
      for (std::size_t i = 0; i < step.tokens; ++i) {
        const pi_token& token = step.batch.tokens[i];
        Half* stored =
            pages_[step.batch.page_tables[token.sequence][token.position / PI_PAGE_TOKENS]] + head_offset(layer, head);
        for (const bool is_value : {false, true}) {
          const float* x = (is_value ? values : keys)[i] + head * head_size_;
          quantized_ ? to_blocks(step.kernels, x, head_size_, row) : step.kernels.to_halves(x, head_size_, row);
          write_row(stored, is_value, token.position % PI_PAGE_TOKENS, row);
        }
      }
    }
  });
}

void Cache::attend(const Step& step, const pi_attend& op, Activations queries, Activations result) const {
  const pi_token* tokens = step.batch.tokens;
  for (std::size_t first = 0, last = 0; first < step.tokens; first = last) {
    while (last < step.tokens && tokens[last].sequence == tokens[first].sequence) ++last;
    attend_sequence(step, op, first, last - first, queries, result);
    const std::uint64_t positions = tokens[last - 1].position + std::uint64_t{1} - first_seen(op, tokens[first]);
    step.work.bytes_read += positions * heads_ * 2 * row_halves() * sizeof(Half);
  }
}

void Cache::attend_sequence(const Step& step, const pi_attend& op, std::size_t first, std::size_t count,
                            Activations queries, Activations result) const {
  constexpr std::size_t kNarrowTile = 3;
  const std::size_t group = op.heads / heads_;
  const std::size_t head_queries = count * group;
  const std::size_t head_tiles = divide_up(head_queries, kNarrowTile);
  const float* sinks = step.weights.vector(op.sinks);
  step.pool.run(heads_ * head_tiles, [&](std::size_t begin, std::size_t end) {
    AttentionTile tile{.pages = pages_.data(),
                       .page_table = step.batch.page_tables[step.batch.tokens[first].sequence],
                       .head_size = head_size_,
                       .quantized = quantized_,
                       .scale = op.scale,
                       .soft_cap = op.soft_cap};
    for (std::size_t index = begin; index < end; index += divide_up(tile.count, kNarrowTile)) {
      const std::size_t head = index / head_tiles;
      const std::size_t first_query = index % head_tiles * kNarrowTile;
      tile.head_offset = head_offset(op.layer, head);
      const std::size_t left = std::min(head_queries - first_query, (end - index) * kNarrowTile);
      tile.count = left >= step.kernels.tile_queries ? step.kernels.tile_queries : std::min(kNarrowTile, left);
      for (std::size_t i = 0; i < tile.count; ++i) {
        const std::size_t token = first + (first_query + i) / group;
        const std::size_t query_head = head * group + (first_query + i) % group;
        tile.queries[i] = queries[token] + query_head * head_size_;
        tile.results[i] = result[token] + query_head * head_size_;
        tile.begins[i] = first_seen(op, step.batch.tokens[token]);
        tile.ends[i] = step.batch.tokens[token].position + std::size_t{1};
        tile.sinks[i] = sinks != nullptr ? sinks[query_head] : -INFINITY;
      }
      step.kernels.attend(tile);
    }
  });
}

}  // namespace powerinfer::cpu
