// Operations on one token's row at a time.
#include "plugins/gpu/kernels/dispatch.hpp"

namespace powerinfer::gpu {
namespace {

template <class Format>
struct EmbedRow : Embed {
  static constexpr unsigned kThreads = 64;

  Grid grid(const Queue& /*queue*/) const {
    return {count.most, blocks_for(table.columns, kThreads * Format::kValues)};
  }

  PI_DEVICE void operator()() const {
    const uint32_t token = block_x();
    const uint32_t piece = block_y() * kThreads + thread_index();
    const uint32_t column = piece * Format::kValues;
    if (column >= table.columns || (tokens != nullptr && token >= *count.actual)) return;
    uint32_t row = 0;
    if (tokens != nullptr) row = by_position ? tokens[token].position + offset : tokens[token].id;
    float values[Format::kValues] = {};
    const auto format = format_of<Format>(table);
    Format::add_scaled(format.unpack(format.fetch(row_of(table, row), piece), piece), 1, values);
    PI_UNROLL
    for (uint32_t i = 0; i < Format::kValues; i += 4) {
      if (column + i >= table.columns) continue;
      store(row_of(result, token), (column + i) / 4, Quad{{values[i], values[i + 1], values[i + 2], values[i + 3]}});
    }
  }
};

// A sum that overflowed would scale everything to a plausible zero.
PI_DEVICE float norm_scale(float variance, float epsilon) {
  return variance < INFINITY ? 1 / sqrtf(variance + epsilon) : NAN;
}

// A thread has four values. Each of a row's blocks sums the whole row, which is quicker than waiting for one another.
struct PrepareRow : Prepare {
  static constexpr unsigned kThreads = 256;

  // The mean of term(value) over the row.
  template <class Term>
  PI_DEVICE float average(const float* row, float* warp_sums, const Term& term) const {
    const uint32_t quads = divide_up(input.width, 4);
    const uint32_t warps = divide_up(lesser(quads, kThreads), warp_size());
    if (warp_index() < warps) {
      float sum = 0;
      in_batches<4>(
          thread_index(), quads, kThreads, [&](uint32_t i) { return load<Quad>(row, i); },
          [&](uint32_t i, const Quad& quad) {
            PI_UNROLL
            for (uint32_t j = 0; j < 4; ++j) sum += 4 * i + j < input.width ? term(quad.at[j]) : 0;
          });
      sum = warp_sum(sum);
      if (lane_index() == 0) warp_sums[warp_index()] = sum;
    }
    sync_block();
    float total = 0;
    for (uint32_t warp = 0; warp < warps; ++warp) total += warp_sums[warp];
    return total / static_cast<float>(input.width);
  }

  PI_DEVICE void operator()() const {
    PI_SHARED float warp_sums[2][kThreads / kMinWarp];
    const uint32_t token = block_x();
    if (token >= *count.actual) return;
    const float* row = row_of(input, token);
    const uint32_t column = (block_y() * kThreads + thread_index()) * 4;
    const bool inside = column < input.width;
    Quad values = inside ? load<Quad>(row + column) : Quad{};
    if (weight != nullptr) {
      const Quad weights = inside ? load<Quad>(weight + column) : Quad{};
      const Quad biases = inside && bias != nullptr ? load<Quad>(bias + column) : Quad{};
      const float mean = centre ? average(row, warp_sums[0], [](float x) { return x; }) : 0;
      const float variance = average(row, warp_sums[1], [mean](float x) { return (x - mean) * (x - mean); });
      const float scale = norm_scale(variance, epsilon);
      PI_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        values.at[i] = column + i < input.width ? fmaf((values.at[i] - mean) * scale, weights.at[i], biases.at[i]) : 0;
      }
      if (inside) store(row_of(result, token), column / 4, values);
    }
    if (packed.data != nullptr && column - 4 * lane_index() < input.width)
      quantize(values, inside, packed, token, column);
  }
};

// A warp has one head.
struct NormalizeHead : NormalizeHeads {
  static constexpr unsigned kThreads = 128;

  template <class Term>
  PI_DEVICE float average(const float* head, const Term& term) const {
    float sum = 0;
    in_batches<4>(
        lane_index(), size, warp_size(), [&](uint32_t i) { return head[i]; },
        [&](uint32_t /*i*/, float value) { sum += term(value); });
    return warp_sum(sum) / static_cast<float>(size);
  }

  PI_DEVICE void operator()() const {
    const uint32_t token = block_x();
    const uint32_t first = (block_y() * (kThreads / warp_size()) + warp_index()) * size;
    if (token >= *count.actual || first >= input.width) return;
    const float* head = row_of(input, token) + first;
    const float mean = centre ? average(head, [](float x) { return x; }) : 0;
    const float scale = norm_scale(average(head, [mean](float x) { return (x - mean) * (x - mean); }), epsilon);
    in_batches<4>(
        lane_index(), size, warp_size(),
        [&](uint32_t i) {
          return Quad{{head[i], weight[i], bias != nullptr ? bias[i] : 0}};
        },
        [&](uint32_t i, const Quad& own) {
          row_of(result, token)[first + i] = fmaf((own.at[0] - mean) * scale, own.at[1], own.at[2]);
        });
  }
};

}  // namespace

void enqueue(const Queue& queue, const Embed& embed) { launch_for_type<EmbedRow>(queue, embed.table.type, embed); }

void enqueue(const Queue& queue, const Prepare& prepare) {
  const Grid grid{prepare.count.most, blocks_for(prepare.input.width, 4 * PrepareRow::kThreads)};
  launch_kernel(queue.stream, grid, PrepareRow{prepare});
}

void enqueue(const Queue& queue, const NormalizeHeads& norm) {
  const Grid grid{norm.count.most, blocks_for(norm.input.width / norm.size, NormalizeHead::kThreads / queue.warp_size)};
  launch_kernel(queue.stream, grid, NormalizeHead{norm});
}

}  // namespace powerinfer::gpu
