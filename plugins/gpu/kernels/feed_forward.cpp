// The neurons of a feed-forward network, and the sum of their `down` rows.
#include "plugins/gpu/kernels/dispatch.hpp"

namespace powerinfer::gpu {
namespace {

// A block has one unit of neurons, for every token. So it can quantise their yields, and count each row that it reads
// once however many tokens share it.
template <class Format>
struct YieldUnit : Yield {
  static constexpr unsigned kThreads = 256;
  static constexpr unsigned kResidentBlocks = kIsMixed<Format> || kIsWide<Format> ? 2 : 3;
  static constexpr uint32_t kGroups = kThreads / kUnit;
  static constexpr uint32_t kReadGate = 1, kReadUp = 2, kReadDown = 4;

  // What one neuron did for some tokens.
  struct Record {
    uint32_t reads, computed, fired;
  };

  Grid grid(const Queue& /*queue*/) const { return {blocks_for(up.matrix.rows, kUnit)}; }

  PI_DEVICE bool has_scores() const { return scores.data != nullptr; }
  PI_DEVICE bool has_gate() const { return gate.matrix.rows != 0; }
  PI_DEVICE bool selects(float score) const { return !has_scores() || score >= score_threshold; }
  PI_DEVICE float score_of(uint32_t token, uint32_t neuron) const {
    return has_scores() ? row_of(scores, token)[number_of(up.matrix, neuron)] : 0;
  }

  PI_DEVICE bool audits(uint32_t token) const {
    return has_scores() && header->audited_counter == first_counter && *count.actual - token <= header->audited_rows;
  }
  PI_DEVICE float floored(float value, const float* floors, uint32_t neuron) const {
    return floors != nullptr && fabsf(value) < floors[number_of(up.matrix, neuron)] ? 0 : value;
  }

  // Two ballots compact the selected neurons and deal them out to the warps.
  PI_DEVICE void multiply(uint32_t token) const {
    const uint32_t first = block_x() * kUnit;
    const uint32_t lane = lane_index();
    const bool selected =
        lane < kUnit && first + lane < up.matrix.rows && (selects(score_of(token, first + lane)) || audits(token));
    const uint32_t rank = count_ones(ballot(selected) & ((uint64_t{1} << lane) - 1));
    auto own = static_cast<uint32_t>(ballot(selected && rank % (kThreads / warp_size()) == warp_index()));
    for (; own != 0; own &= own - 1) {
      const uint32_t neuron = first + count_ones(~own & (own - 1));
      // A loop, so that the code for a row is there once.
      for (bool is_gate = has_gate();; is_gate = false) {
        const float value = apply_row<Format>(is_gate ? gate : up, neuron, input, token);
        if (lane == 0) (is_gate ? gates : yields.data)[std::size_t{token} * yields.stride + neuron] = value;
        if (!is_gate || (skips && floored(value, gate_floors, neuron) == 0)) break;
      }
    }
  }

  PI_DEVICE float yield_of(uint32_t token, uint32_t neuron, Record& record) const {
    const std::size_t at = std::size_t{token} * yields.stride + neuron;
    const float score = score_of(token, neuron);
    // Zero, or NaN where the predictor is broken, which must not pass for "not selected".
    float yield = score * 0;
    if (selects(score)) {
      const float opening = has_gate() ? floored(gates[at], gate_floors, neuron) : 1;
      record.reads |= kReadGate;
      ++record.computed;
      if (!skips || opening != 0) {
        yield += floored(opening * yields.data[at], yield_floors, neuron);
        record.reads |= kReadUp;
        if (!skips || yield != 0) ++record.fired;
      }
    }
    if (yield != 0) record.reads |= kReadDown;
    return yield;
  }

  // The whole warp calls this, before the yields replace the products of `up`.
  PI_DEVICE void audit(uint32_t token, uint32_t neuron, bool exists) const {
    const bool fires =
        exists && audits(token) && (has_gate() ? gates : yields.data)[std::size_t{token} * yields.stride + neuron] != 0;
    const bool selected = fires && selects(score_of(token, neuron));
    const uint32_t found = count_ones(ballot(selected));
    const uint32_t missed = count_ones(ballot(fires && !selected));
    if (lane_index() != 0 || found + missed == 0) return;
    atomic_add(&header->tally.audit_found, found);
    atomic_add(&header->tally.audit_missed, missed);
  }

  PI_DEVICE void report(const Record& own) const {
    PI_SHARED Record records[kThreads];
    records[thread_index()] = own;
    sync_block();
    if (warp_index() != 0) return;
    Record all{};
    for (uint32_t i = thread_index(); thread_index() < kUnit && i < kThreads; i += kUnit) {
      all = {all.reads | records[i].reads, all.computed + records[i].computed, all.fired + records[i].fired};
    }
    if (skips && all.fired != 0) atomic_add(activations + block_x() * kUnit + thread_index(), all.fired);
    const auto bytes_if = [&](uint32_t read, uint32_t row_bytes) {
      return static_cast<unsigned long long>(count_ones(ballot((all.reads & read) != 0))) * row_bytes;
    };
    const Tally sum{bytes_if(kReadGate, gate.matrix.row_bytes) + bytes_if(kReadUp, up.matrix.row_bytes) +
                        bytes_if(kReadDown, fired_bytes),
                    warp_sum(all.computed), warp_sum(all.fired)};
    if (thread_index() != 0) return;
    atomic_add(&header->tally.bytes_read, sum.bytes_read);
    atomic_add(&header->tally.neurons_computed, sum.neurons_computed);
    atomic_add(&header->tally.neurons_fired, sum.neurons_fired);
  }

  PI_DEVICE void operator()() const {
    // Reading the count each time spares the products a register.
    for (uint32_t token = 0; !multiplied && token < *count.actual; ++token) multiply(token);
    sync_block();
    const uint32_t tokens = *count.actual;
    if (tokens == 0) return;
    const uint32_t neuron = block_x() * kUnit + thread_index() % kUnit;
    Record record{};
    // All of a warp stays in the loop while its first lane has a token.
    for (uint32_t token = thread_index() / kUnit; token - lane_index() / kUnit < tokens; token += kGroups) {
      const bool exists = token < tokens && neuron < up.matrix.rows;
      if (audits(tokens - 1)) audit(token, neuron, exists);
      const float yield = exists ? yield_of(token, neuron, record) : 0;
      if (token < tokens) row_of(yields, token)[neuron] = yield;
      if (packed.data != nullptr) quantize<1>({{yield}}, token < tokens, packed, token, neuron);
    }
    report(record);
  }
};

// A block sums a narrow strip of columns over one slice of the rows. The strip's last block adds the slices in order.
template <class Format>
struct SumStrip : SumRows {
  static constexpr unsigned kThreads = 256;
  static constexpr unsigned kResidentBlocks = Format::kQuantized ? 2 : 3;
  static constexpr uint32_t kPieces = Format::kQuantized ? 4 : 8;
  static constexpr uint32_t kStrip = kPieces * Format::kValues;
  static constexpr uint32_t kRowsAtOnce = kThreads / kPieces;
  static constexpr uint32_t kScanned = 16;
  static constexpr uint32_t kRound = kScanned * kThreads;

  struct alignas(8) Entry {
    uint32_t row;
    float factor;
  };
  union Memory {
    Entry list[kRound];
    // The spare column keeps a warp's stores in different banks.
    float sums[kThreads][Format::kValues + 1];
  };

  // Tokens vary fastest, so the blocks that share weights run together.
  Grid grid(const Queue& /*queue*/) const { return {count.most, blocks_for(matrix.columns, kStrip), slices}; }

  // Lists, in order, the rows in [first, end) that must be read. Both are multiples of 4, at most a round apart.
  PI_DEVICE uint32_t compact(uint32_t first, uint32_t end, Entry* list) const {
    PI_SHARED uint32_t warp_counts[kThreads / kMinWarp];
    first += thread_index() * kScanned;
    Quad quads[kScanned / 4];
    uint32_t wanted = 0;
    PI_UNROLL
    for (uint32_t i = 0; i < kScanned; i += 4) {
      quads[i / 4] = first + i < end ? load<Quad>(row_of(factors, block_x()) + first + i) : Quad{};
    }
    PI_UNROLL
    for (uint32_t i = 0; i < kScanned; ++i) {
      if (skip_zeros ? quads[i / 4].at[i % 4] != 0 : first + i < lesser(end, matrix.rows)) wanted |= 1U << i;
    }
    uint32_t before = 0;
    uint32_t total = count_ones(wanted);
    if (first - lane_index() * kScanned < end) {
      for (uint32_t mask = 1; mask < warp_size(); mask *= 2) {
        const uint32_t other = shuffle_xor(total, mask);
        if ((lane_index() & mask) != 0) before += other;
        total += other;
      }
    }
    if (lane_index() == 0) warp_counts[warp_index()] = total;
    sync_block();
    total = 0;
    for (uint32_t warp = 0; warp < kThreads / warp_size(); ++warp) {
      if (warp == warp_index()) before += total;
      total += warp_counts[warp];
    }
    PI_UNROLL
    for (uint32_t i = 0; i < kScanned; ++i) {
      if ((wanted >> i & 1) != 0) list[before++] = {first + i, quads[i / 4].at[i % 4]};
    }
    sync_block();
    return total;
  }

  PI_DEVICE void operator()() const {
    PI_SHARED Memory memory;
    const uint32_t token = block_x();
    if (token >= *count.actual) return;
    const uint32_t piece = block_y() * kPieces + thread_index() % kPieces;
    const uint32_t slice_rows = divide_up(factors.stride / 4, slices) * 4;
    const uint32_t end = lesser((block_z() + 1) * slice_rows, factors.stride);
    const auto format = format_of<Format>(matrix);
    float sums[Format::kValues] = {};
    for (uint32_t first = block_z() * slice_rows; first < end; first += kRound) {
      const uint32_t listed = compact(first, lesser(first + kRound, end), memory.list);
      in_batches<Format::kBatch>(
          thread_index() / kPieces, piece * Format::kValues < matrix.columns ? listed : 0, kRowsAtOnce,
          [&](uint32_t i) { return format.fetch(row_of(matrix, memory.list[i].row), piece); },
          [&](uint32_t i, const typename Format::Raw& raw) {
            Format::add_scaled(format.unpack(raw, piece), memory.list[i].factor, sums);
          });
      sync_block();
    }
    PI_UNROLL
    for (uint32_t i = 0; i < Format::kValues; ++i) memory.sums[thread_index()][i] = sums[i];
    sync_block();

    const uint32_t column = block_y() * kStrip + thread_index();
    const bool has_column = thread_index() < kStrip && column < matrix.columns;
    float sum = 0;
    for (uint32_t i = 0; has_column && i < kRowsAtOnce; ++i) {
      sum += memory.sums[i * kPieces + thread_index() / Format::kValues][thread_index() % Format::kValues];
    }
    if (slices > 1) {
      const uint32_t units = divide_up(matrix.columns, kUnit);
      const auto partial = [&](uint32_t slice) {
        return partials + (std::size_t{token} * slices + slice) * units * kUnit + column;
      };
      if (has_column) *partial(block_z()) = sum;
      if (!arrives_last(tickets + token * units + block_y(), slices)) return;
      sum = 0;
      in_batches<8>(
          0, has_column ? slices : 0, 1, [&](uint32_t slice) { return *partial(slice); },
          [&](uint32_t /*slice*/, float value) { sum += value; });
    }
    if (has_column) put(output, token, column, bias != nullptr ? sum + bias[column] : sum);
  }
};

}  // namespace

void enqueue(const Queue& queue, const Yield& yield) {
  const uint32_t type = yield.up.matrix.type;
  const bool alike = yield.gate.matrix.rows == 0 || yield.gate.matrix.type == type;
  launch_for_type<YieldUnit, true>(queue, alike ? type : kMixedTypes, yield);
}

void enqueue(const Queue& queue, const SumRows& sum) { launch_for_type<SumStrip>(queue, sum.matrix.type, sum); }

}  // namespace powerinfer::gpu
