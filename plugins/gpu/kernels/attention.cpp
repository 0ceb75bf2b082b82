// Attention with an online softmax, split over the positions.
#include <algorithm>

#include "plugins/gpu/kernels/formats.hpp"

namespace powerinfer::gpu {
namespace {

// Positions that a block scores at once, one for each thread.
constexpr uint32_t kTile = 128;

// Eight keys or values of a head. If they are quantised, `step` is the index of theirs.
PI_DEVICE Words fetch_cached(const CacheLayer& cache, const uint16_t* head, uint32_t piece, uint32_t step) {
  if (!cache.quantized) return load<Words>(head, piece);
  const auto codes = load<Vector<uint32_t, 2>>(head, piece);
  return {{codes.at[0], codes.at[1], head[PI_PAGE_TOKENS / 2 * cache.head_size + step], 0}};
}

PI_DEVICE Piece unpack_cached(const CacheLayer& cache, const Words& raw) {
  if (!cache.quantized) return Float16<false>::unpack(raw, 0);
  Piece piece{};
  PI_UNROLL
  for (uint32_t i = 0; i < 8; ++i) {
    piece.halves[i / 4].at[i % 4] = bits_of(signed_byte(raw.at[i / 4], i % 4) * low_half(raw.at[2]));
  }
  return piece;
}

// How the work is shared among blocks. A grid's x is the token, y the group of heads, and z the split.
struct Division : Attend {
  uint32_t first_token;
  uint32_t block_heads;   // query heads of one key-value head
  uint32_t block_tokens;  // of one sequence and one page; a power of two
};

// A block serves up to `Queries` queries from one reading of the keys and values. Its threads score a position each,
// and then divide the positions and columns of the values, so neither step needs a shuffle for each position.
template <uint32_t Queries>
struct AttendSplit : Division {
  static constexpr unsigned kThreads = kTile;
  static constexpr unsigned kResidentBlocks = Queries == 1 ? 4 : (Queries == 4 ? 3 : 2);
  static constexpr uint32_t kWarps = kThreads / kMinWarp;
  static constexpr uint32_t kBatch = 8;
  static constexpr uint32_t kRoom = 8 * kThreads;
  static_assert(kRoom >= kMaxHeadSize && Queries * kMaxSplits <= kThreads);
  using Each = Vector<float, Queries>;

  struct Memory {
    alignas(16) float rows[Queries][kRoom];  // the queries, and later the sums of the values
    Each weights[kTile];
    const uint16_t* heads[kTile / PI_PAGE_TOKENS];
    float warp_peaks[Queries][kWarps];
    // Of the warps, and later of the splits.
    float totals[Queries][kMaxSplits];
    float peaks[Queries][kMaxSplits];
  };

  // What a block works on.
  struct Share {
    uint32_t token, position, table;  // of its first token
    uint32_t kv_head, first_head, heads;
    uint32_t queries;
    uint32_t begin, end;  // positions; `begin` starts a page
    uint32_t oldest;      // the first position that any query sees
    uint32_t splits;      // that have any

    PI_DEVICE uint32_t token_of(uint32_t query) const { return token + query / heads; }
    PI_DEVICE uint32_t head_of(uint32_t query) const { return first_head + query % heads; }
  };

  PI_DEVICE uint32_t oldest_seen_from(uint32_t position) const {
    return window != 0 && position >= window ? position + 1 - window : 0;
  }

  // It has no queries if another block serves this one's token.
  PI_DEVICE Share own_share() const {
    const uint32_t token = first_token + block_x();
    const uint32_t token_count = *count.actual;
    if (token >= token_count) return {};
    const Token own = tokens[token];
    const uint32_t place = own.position % block_tokens;
    if (place != 0 && token != 0 && tokens[token - 1].table == own.table) return {};
    uint32_t run = 1;
    while (place + run < block_tokens && token + run < token_count && tokens[token + run].table == own.table) ++run;
    const uint32_t group = heads / cache.heads;
    const uint32_t parts = divide_up(group, block_heads);
    const uint32_t skipped = block_y() % parts * block_heads;
    const uint32_t own_heads = lesser(block_heads, group - skipped);
    const uint32_t length = own.position + run;
    const uint32_t oldest = oldest_seen_from(own.position);
    // So every query sees some position in each split's first tile, and has a finite peak from there on.
    const uint32_t start = oldest / PI_PAGE_TOKENS * PI_PAGE_TOKENS;
    const uint32_t span = divide_up(divide_up(length - start, kTile), grid_z()) * kTile;
    const uint32_t begin = start + block_z() * span;
    return {token,
            own.position,
            own.table,
            block_y() / parts,
            block_y() / parts * group + skipped,
            own_heads,
            begin < length ? run * own_heads : 0,
            begin,
            lesser(begin + span, length),
            oldest,
            divide_up(length - start, span)};
  }

  PI_DEVICE Each score(const Memory& memory, const uint16_t* head) const {
    const uint32_t slot = thread_index() % PI_PAGE_TOKENS;
    Each scores{};
    in_batches<kBatch>(
        0, cache.padded_size / 8, 1,
        [&](uint32_t piece) {
          return fetch_cached(cache, head, piece * PI_PAGE_TOKENS + slot, piece / 4 * PI_PAGE_TOKENS + slot);
        },
        [&](uint32_t piece, const Words& raw) {
          const Piece key = unpack_cached(cache, raw);
          PI_UNROLL
          for (uint32_t q = 0; q < Queries; ++q) {
            PI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
              scores.at[q] = fmaf(FloatFormat::value(key, i), memory.rows[q][8 * piece + i], scores.at[q]);
            }
          }
        });
    return scores;
  }

  // Leaves each query's peak, and its sums and totals relative to that, in shared memory.
  PI_DEVICE void accumulate(const Share& share, Memory& memory) const {
    const uint32_t pieces = cache.padded_size / 8;
    const uint32_t teams = kThreads / pieces;
    const uint32_t team = thread_index() / pieces;
    float sums[Queries][8] = {};
    Each totals{};
    Each peaks;
    PI_UNROLL
    for (uint32_t q = 0; q < Queries; ++q) {
      // A sink is the first split's first score.
      const bool has_sink = sinks != nullptr && block_z() == 0;
      peaks.at[q] = has_sink ? sinks[share.head_of(q)] : -INFINITY;
      if (has_sink && thread_index() == 0) totals.at[q] = 1;
    }
    for (uint32_t first = share.begin; first < share.end; first += kTile) {
      const uint32_t position = first + thread_index();
      const uint32_t warps = divide_up(lesser(share.end - first, kTile), warp_size());
      const uint16_t* head = nullptr;
      Each scores{};
      if (position < share.end) {
        head = keys_of(cache, pages[share.table + position / PI_PAGE_TOKENS], share.kv_head);
        if (position >= share.oldest) scores = score(memory, head);
      }
      PI_UNROLL
      for (uint32_t q = 0; q < Queries; ++q) {
        const uint32_t last = share.position + lesser(q, share.queries - 1) / share.heads;
        const bool seen = position <= last && position >= oldest_seen_from(last);
        scores.at[q] = seen ? capped(scores.at[q] * scale, soft_cap) : -INFINITY;
        if (warp_index() >= warps) continue;
        const float peak = warp_max(scores.at[q]);
        if (lane_index() == 0) memory.warp_peaks[q][warp_index()] = peak;
      }
      sync_block();
      PI_UNROLL
      for (uint32_t q = 0; q < Queries; ++q) {
        float peak = peaks.at[q];
        for (uint32_t warp = 0; warp < warps; ++warp) peak = fmaxf(peak, memory.warp_peaks[q][warp]);
        const float fade = expf(peaks.at[q] - peak);
        peaks.at[q] = peak;
        scores.at[q] = expf(scores.at[q] - peak);
        totals.at[q] = fmaf(totals.at[q], fade, scores.at[q]);
        PI_UNROLL
        for (float& sum : sums[q]) sum *= fade;
      }
      memory.weights[thread_index()] = scores;
      if (thread_index() % PI_PAGE_TOKENS == 0) memory.heads[thread_index() / PI_PAGE_TOKENS] = head;
      sync_block();
      in_batches<kBatch>(
          greater(share.oldest, first) - first + team, team < teams ? lesser(share.end - first, kTile) : 0, teams,
          [&](uint32_t i) {
            const uint32_t piece = i % PI_PAGE_TOKENS * pieces + thread_index() % pieces;
            return fetch_cached(cache, memory.heads[i / PI_PAGE_TOKENS] + cache.heads * cache.head_stride, piece,
                                piece / 4);
          },
          [&](uint32_t i, const Words& raw) {
            const Piece value = unpack_cached(cache, raw);
            const Each weights = memory.weights[i];
            PI_UNROLL
            for (uint32_t q = 0; q < Queries; ++q) FloatFormat::add_scaled(value, weights.at[q], sums[q]);
          });
    }
    const bool has_weights = share.begin + thread_index() - lane_index() < share.end;
    PI_UNROLL
    for (uint32_t q = 0; q < Queries; ++q) {
      PI_UNROLL
      for (uint32_t i = 0; i < 8; ++i) memory.rows[q][8 * thread_index() + i] = sums[q][i];
      const float total = has_weights ? warp_sum(totals.at[q]) : 0;
      if (lane_index() == 0) memory.totals[q][warp_index()] = total;
      if (thread_index() == 0) memory.peaks[q][0] = peaks.at[q];
    }
    sync_block();
  }

  // Four columns of a query's weighted values, and the total of its weights.
  struct Mixture {
    Quad sums;
    float total;
  };

  PI_DEVICE Mixture own_mixture(const Memory& memory, uint32_t query, uint32_t column) const {
    Mixture mixture{};
    for (uint32_t first = 0; first + cache.padded_size <= kRoom; first += cache.padded_size) {
      PI_UNROLL
      for (uint32_t i = 0; i < 4; ++i) mixture.sums.at[i] += memory.rows[query][first + column + i];
    }
    for (uint32_t warp = 0; warp < kThreads / warp_size(); ++warp) mixture.total += memory.totals[query][warp];
    return mixture;
  }

  // A split's sums for a query, then its peak and its total.
  PI_DEVICE float* partial_of(const Share& share, uint32_t query, uint32_t split) const {
    const std::size_t head = std::size_t{share.token_of(query) - first_token} * heads + share.head_of(query);
    return partials + (head * grid_z() + split) * (cache.head_size + 2);
  }

  PI_DEVICE Mixture merged_mixture(const Share& share, const Memory& memory, uint32_t query, uint32_t column) const {
    float peak = -INFINITY;
    for (uint32_t split = 0; split < share.splits; ++split) peak = fmaxf(peak, memory.peaks[query][split]);
    Mixture mixture{};
    const float* first = partial_of(share, query, 0);
    in_batches<kBatch>(
        0, share.splits, 1,
        [&](uint32_t split) {
          Quad sums;
          PI_UNROLL
          for (uint32_t i = 0; i < 4; ++i) {
            sums.at[i] = first[split * (cache.head_size + 2) + lesser(column + i, cache.head_size - 1)];
          }
          return sums;
        },
        [&](uint32_t split, const Quad& sums) {
          const float fade = expf(memory.peaks[query][split] - peak);
          mixture.total = fmaf(memory.totals[query][split], fade, mixture.total);
          PI_UNROLL
          for (uint32_t i = 0; i < 4; ++i) mixture.sums.at[i] = fmaf(sums.at[i], fade, mixture.sums.at[i]);
        });
    return mixture;
  }

  // Writes this split's partial results. True in the last split, which then has every peak and total at hand.
  PI_DEVICE bool hand_in(const Share& share, Memory& memory) const {
    const uint32_t size = cache.head_size;
    const uint32_t quads = divide_up(size, 4);
    for (uint32_t index = thread_index(); index < share.queries * quads; index += kThreads) {
      const uint32_t query = index / quads;
      const uint32_t column = index % quads * 4;
      const Mixture mixture = own_mixture(memory, query, column);
      float* partial = partial_of(share, query, block_z());
      PI_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        if (column + i < size) partial[column + i] = mixture.sums.at[i];
      }
      if (column != 0) continue;
      partial[size] = memory.peaks[query][0];
      partial[size + 1] = mixture.total;
    }
    if (!arrives_last(tickets + block_x() * grid_y() + block_y(), share.splits)) return false;
    const uint32_t query = thread_index() / kMaxSplits;
    const uint32_t split = thread_index() % kMaxSplits;
    if (query < share.queries && split < share.splits) {
      memory.peaks[query][split] = partial_of(share, query, split)[size];
      memory.totals[query][split] = partial_of(share, query, split)[size + 1];
    }
    sync_block();
    return true;
  }

  PI_DEVICE void operator()() const {
    PI_SHARED Memory memory;
    const Share share = own_share();
    if (share.queries == 0) return;
    const uint32_t size = cache.head_size;
    for (uint32_t column = thread_index(); column < cache.padded_size; column += kThreads) {
      PI_UNROLL
      for (uint32_t q = 0; q < Queries; ++q) {
        const bool exists = q < share.queries && column < size;
        memory.rows[q][column] = exists ? row_of(queries, share.token_of(q))[share.head_of(q) * size + column] : 0;
      }
    }
    sync_block();
    accumulate(share, memory);
    if (share.splits > 1 && !hand_in(share, memory)) return;

    const uint32_t quads = divide_up(size, 4);
    // All of a warp stays in the loop while its first lane has work.
    for (uint32_t index = thread_index(); index - lane_index() < share.queries * quads; index += kThreads) {
      const bool wanted = index < share.queries * quads;
      const uint32_t query = wanted ? index / quads : 0;
      const uint32_t column = index % quads * 4;
      Mixture mixture =
          share.splits > 1 ? merged_mixture(share, memory, query, column) : own_mixture(memory, query, column);
      const uint32_t first = share.head_of(query) * size + column;
      PI_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        mixture.sums.at[i] /= mixture.total;
        if (wanted && column + i < size) row_of(result, share.token_of(query))[first + i] = mixture.sums.at[i];
      }
      if (packed.data != nullptr) quantize(mixture.sums, wanted, packed, share.token_of(query), first);
    }
  }
};

}  // namespace

void enqueue(const Queue& queue, const Attend& attend) {
  const uint32_t tokens = attend.count.most;
  const uint32_t group = attend.heads / attend.cache.heads;
  const bool is_prompt = tokens > kMaxVectorTokens && !attend.reproducible;
  const uint32_t queries = is_prompt || group > 4 ? 8 : (group > 1 ? 4 : 1);
  Division division{attend, 0, std::min(group, queries), 1};
  while (is_prompt && 2 * division.block_tokens * division.block_heads <= queries) division.block_tokens *= 2;
  const uint32_t head_blocks = attend.cache.heads * blocks_for(group, division.block_heads);

  // To be reproducible, every token is split as it would be alone, and a launch takes as many as there is room for.
  const uint32_t company = attend.reproducible ? 1 : tokens;
  const uint64_t room = attend.partial_floats / (uint64_t{attend.heads} * (attend.cache.head_size + 2));
  const uint32_t blocks = blocks_for(company, division.block_tokens) * head_blocks;
  // A window may start anywhere in a page.
  const uint32_t pages = attend.window == 0
                             ? attend.cache.pages
                             : std::min(attend.cache.pages, blocks_for(attend.window, PI_PAGE_TOKENS) + 1);
  uint64_t splits = std::min(
      {Attend::kMaxSplits, blocks_for(4 * queue.multiprocessors, blocks), blocks_for(pages, kTile / PI_PAGE_TOKENS)});
  splits = attend.cache.head_size < 4 ? 1 : std::max<uint64_t>(1, std::min(splits, room / company));
  const uint32_t each = splits == 1 ? tokens : static_cast<uint32_t>(std::min<uint64_t>(tokens, room / splits));
  for (; division.first_token < tokens; division.first_token += each) {
    const Grid grid{std::min(each, tokens - division.first_token), head_blocks, static_cast<uint32_t>(splits)};
    if (queries == 1) launch_kernel(queue.stream, grid, AttendSplit<1>{division});
    if (queries == 4) launch_kernel(queue.stream, grid, AttendSplit<4>{division});
    if (queries == 8) launch_kernel(queue.stream, grid, AttendSplit<8>{division});
  }
}

}  // namespace powerinfer::gpu
