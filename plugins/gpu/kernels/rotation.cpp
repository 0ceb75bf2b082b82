// Rotary positions, and the store of keys and values that follows them.
#include <algorithm>

#include "plugins/gpu/kernels/common.hpp"

namespace powerinfer::gpu {
namespace {

struct Turn {
  float cosine, sine;
};

// A float cannot hold the angle at a long position, and GPUs compute sines of doubles slowly and in local memory. So
// only the reduction to an eighth of a circle is in double, and Taylor's series do the rest.
PI_DEVICE Turn turn_by(uint32_t position, float frequency) {
  constexpr double kQuarter = 1.5707963267948966;
  // Adding this leaves the nearest integer in a double's low bits.
  constexpr double kRounder = 6755399441055744.0;
  const double angle = static_cast<double>(position) * static_cast<double>(frequency);
  const double circles = (angle * (0.25 / kQuarter) + kRounder) - kRounder;
  const double within = angle - circles * (4 * kQuarter);
  const float quarters = rintf(static_cast<float>(within) * 0.63661977F);
  const auto x = static_cast<float>(within - static_cast<double>(quarters) * kQuarter);
  const float x2 = x * x;
  const float odd = fmaf(fmaf(fmaf(x2, 1.0F / 362880, -1.0F / 5040), x2, 1.0F / 120), x2, -1.0F / 6);
  const float even = fmaf(fmaf(fmaf(x2, -1.0F / 3628800, 1.0F / 40320), x2, -1.0F / 720), x2, 1.0F / 24);
  const float sine = fmaf(odd * x2, x, x);
  const float cosine = fmaf(fmaf(even, x2, -0.5F), x2, 1);
  if (quarters == 0) return {cosine, sine};
  if (quarters == 1) return {-sine, cosine};
  return quarters == -1 ? Turn{sine, -cosine} : Turn{-cosine, -sine};
}

// A thread has two places of one head, in the queries, keys and values alike. It reads all before it writes any.
struct RotateAndStore : Rotate {
  static constexpr unsigned kThreads = 128;

  PI_DEVICE void operator()() const {
    const uint32_t token = block_x();
    if (token >= *count.actual) return;
    const Token own = tokens[token];
    const uint32_t head_pairs = divide_up(head_size, 8) * 4;
    const uint32_t index = block_y() * kThreads + thread_index();
    const uint32_t head = index / head_pairs;
    const uint32_t pair = index % head_pairs;
    const bool apart = split_halves && pair < pairs;
    const uint32_t places[2] = {apart ? pair : 2 * pair, apart ? pair + pairs : 2 * pair + 1};
    const auto holds = [&](const Floats& rows, uint32_t i) {
      return head * head_size < rows.width && places[i] < head_size;
    };
    const auto read = [&](const Floats& rows) {
      const float* first = row_of(rows, token);
      return Pair{{holds(rows, 0) ? first[head * head_size + places[0]] : 0,
                   holds(rows, 1) ? first[head * head_size + places[1]] : 0}};
    };
    Pair query = read(queries);
    Pair key = read(keys);
    const Pair value = read(values);
    if (pair < pairs) {
      const Turn turn = turn_by(own.position, frequencies[pair]);
      const auto turned = [&](const Pair& x) {
        return Pair{{fmaf(x.at[0], turn.cosine, -(x.at[1] * turn.sine)) * magnitude,
                     fmaf(x.at[0], turn.sine, x.at[1] * turn.cosine) * magnitude}};
      };
      query = turned(query);
      key = turned(key);
    }
    PI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
      if (holds(turned_queries, i)) row_of(turned_queries, token)[head * head_size + places[i]] = query.at[i];
      if (holds(turned_keys, i)) row_of(turned_keys, token)[head * head_size + places[i]] = key.at[i];
    }
    if (head >= cache.heads) return;
    const uint32_t slot = own.position % PI_PAGE_TOKENS;
    uint16_t* stored = keys_of(cache, pages[own.table + own.position / PI_PAGE_TOKENS], head);
    PI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
      stored[(places[i] / 8 * PI_PAGE_TOKENS + slot) * 8 + places[i] % 8] = float_to_half(key.at[i]);
      stored[cache.heads * cache.head_stride + slot * cache.padded_size + places[i]] = float_to_half(value.at[i]);
    }
  }
};

// A thread has four values. A grid's z is 0 for the keys and 1 for the values.
struct RoundAndStore : StoreQuantized {
  static constexpr unsigned kThreads = 128;

  PI_DEVICE void operator()() const {
    const uint32_t token = block_x();
    if (token >= *count.actual) return;
    const Token own = tokens[token];
    const bool is_key = block_z() == 0;
    const uint32_t column = (block_y() * kThreads + thread_index()) * 4;
    const bool inside = column < keys.width;
    const Rounded<4> rounded =
        round_to_bytes(inside ? load<Quad>(row_of(is_key ? keys : values, token) + column) : Quad{});
    if (!inside) return;
    const uint32_t size = cache.head_size;
    const uint32_t slot = own.position % PI_PAGE_TOKENS;
    const uint32_t place = column % size;
    uint16_t* codes = keys_of(cache, pages[own.table + own.position / PI_PAGE_TOKENS], column / size) +
                      block_z() * cache.heads * cache.head_stride;
    store(codes, (is_key ? (place / 8 * PI_PAGE_TOKENS + slot) * 8 + place % 8 : slot * size + place) / 4,
          rounded.codes);
    if (place % kUnit != 0) return;
    uint16_t* steps = codes + PI_PAGE_TOKENS * size / 2;
    steps[is_key ? place / kUnit * PI_PAGE_TOKENS + slot : (slot * size + place) / kUnit] = float_to_half(rounded.step);
  }
};

}  // namespace

void enqueue(const Queue& queue, const Rotate& rotate) {
  const uint32_t heads = std::max(rotate.queries.width, rotate.keys.width) / rotate.head_size;
  const uint32_t pairs = heads * blocks_for(rotate.head_size, 8) * 4;
  launch_kernel(queue.stream, Grid{rotate.count.most, blocks_for(pairs, RotateAndStore::kThreads)},
                RotateAndStore{rotate});
}

void enqueue(const Queue& queue, const StoreQuantized& storing) {
  const Grid grid{storing.count.most, blocks_for(storing.keys.width, 4 * RoundAndStore::kThreads), 2};
  launch_kernel(queue.stream, grid, RoundAndStore{storing});
}

}  // namespace powerinfer::gpu
