// Matrix products: a warp for each row while decoding, and tiles for prompts.
#include <algorithm>

#include "plugins/gpu/kernels/dispatch.hpp"

namespace powerinfer::gpu {
namespace {

// With routes, a grid's y is which of each token's choices.
template <class Format>
struct RowProduct : Project {
  static constexpr unsigned kThreads = 128;
  static constexpr unsigned kResidentBlocks = kIsMixed<Format> ? 4 : (kIsWide<Format> ? 5 : 6);

  Grid grid(const Queue& queue) const {
    uint64_t rows = 0;
    for (uint32_t index = 0; index < part_count; ++index) rows += parts[index].linear.matrix.rows;
    return {std::min(blocks_for(rows, kThreads / queue.warp_size), 64 * queue.multiprocessors),
            std::max(routes.chosen, 1U)};
  }

  PI_DEVICE void operator()() const {
    const uint32_t tokens = *count.actual;
    const uint32_t warps = kThreads / warp_size();
    // The parts' rows are numbered through.
    uint32_t row = block_x() * warps + warp_index();
    for (uint32_t index = 0; index < part_count; ++index) {
      const Projection& part = parts[index];
      for (; row < part.linear.matrix.rows; row += grid_x() * warps) {
        // The later tokens find the row in the cache.
        for (uint32_t token = 0; token < tokens; ++token) {
          const uint32_t number = token * grid_y() + block_y();
          const Choice choice = routes.choices != nullptr ? routes.choices[number] : Choice{};
          if (choice.place == kAbsent) continue;
          const float value = apply_row<Format>(part.linear, row, input, token, choice);
          if (lane_index() == 0) put(part.output, number, row, capped(value, part.linear.soft_cap));
        }
      }
      row -= part.linear.matrix.rows;
    }
  }
};

// Unpacked pieces of some rows in shared memory. The spare row keeps a warp's stores in different banks.
template <class Format, uint32_t Rows, uint32_t Depth>
struct Tile {
  Words halves[Depth][2][Rows + 1];
  Pair factors[Depth][Rows + 4];

  PI_DEVICE void set(uint32_t row, uint32_t depth, const Piece& piece) {
    halves[depth][0][row] = piece.halves[0];
    halves[depth][1][row] = piece.halves[1];
    if constexpr (Format::kQuantized) factors[depth][row] = piece.factors;
  }
  PI_DEVICE Piece get(uint32_t row, uint32_t depth) const {
    return {{halves[depth][0][row], halves[depth][1][row]}, Format::kQuantized ? factors[depth][row] : Pair{}};
  }
};

struct Part : Projection {
  Count count;
  Input input;
  Routes routes;
  uint32_t results_per_input;
};

// A unit of the input is ten times the bytes of a unit of signs, so a warp uses each that it loads for several rows.
struct SignProduct : Part {
  static constexpr unsigned kThreads = 128;
  [[maybe_unused]] static constexpr unsigned kResidentBlocks = 7;
  static constexpr uint32_t kRows = 4;
  using Bits = Vector<uint32_t, kRows>;

  Grid grid(const Queue& queue) const { return {blocks_for(linear.matrix.rows, kRows * kThreads / queue.warp_size)}; }

  PI_DEVICE void multiply(uint32_t first, uint32_t token) const {
    const Matrix& matrix = linear.matrix;
    const uint32_t units = matrix.columns / kUnit;
    float sums[kRows] = {};
    in_batches<4>(
        lane_index(), units, warp_size(),
        [&](uint32_t unit) {
          Bits bits;
          PI_UNROLL
          for (uint32_t i = 0; i < kRows; ++i)
            bits.at[i] = load<uint32_t>(row_of(matrix, lesser(first + i, matrix.rows - 1)), unit);
          return bits;
        },
        [&](uint32_t unit, const Bits& bits) {
          const Piece x = Signs::input(input, token, unit);
          PI_UNROLL
          for (uint32_t i = 0; i < kRows; ++i) sums[i] = Signs::dot(Signs::unpack({bits.at[i], 1}, unit), x, sums[i]);
        });
    float own = 0;
    PI_UNROLL
    for (uint32_t i = 0; i < kRows; ++i) {
      const float sum = warp_sum(sums[i]);
      if (lane_index() == i) own = sum;
    }
    const uint32_t row = first + lane_index();
    if (lane_index() >= kRows || row >= matrix.rows) return;
    const float value = fmaf(own, load<float>(row_of(matrix, row), units), bias_of(linear, row));
    put(output, token, row, result_of(linear, value));
  }

  PI_DEVICE void operator()() const {
    const uint32_t first = (block_x() * (kThreads / warp_size()) + warp_index()) * kRows;
    for (uint32_t token = 0; first < linear.matrix.rows && token < *count.actual; ++token) multiply(first, token);
  }
};

// A block computes 64 rows for a group of 32 tokens, and a thread 4 by 4 of those. It fetches the next pieces into
// registers while it multiplies those in shared memory.
template <class Format>
struct TiledProduct : Part {
  static constexpr unsigned kThreads = 128;
  static constexpr unsigned kResidentBlocks = 3;
  static constexpr uint32_t kRows = 64, kTokens = kTileTokens, kDepth = 4, kEach = 4;
  static constexpr uint32_t kRowStep = kRows / kEach, kTokenStep = kTokens / kEach;
  static constexpr uint32_t kFetchedRows = kRows * kDepth / kThreads;
  static_assert(kTokens * kDepth == kThreads && kRows * kTokens == kThreads * kEach * kEach);

  struct Fetched {
    typename Format::Raw weights[kFetchedRows];
    Piece x;
  };
  struct Tiles {
    Tile<Format, kRows, kDepth> weights;
    Tile<Format, kTokens, kDepth> inputs;
  };
  union Memory {
    Tiles tiles;
    // The spare columns keep a warp's stores in different banks.
    float sums[kTokens][kRows + kRowStep];
  };

  // Groups vary fastest, so the blocks that share rows run together.
  Grid grid(const Queue& /*queue*/) const {
    return {routes.groups != nullptr ? routes.group_count : blocks_for(count.most, kTokens),
            blocks_for(linear.matrix.rows, kRows)};
  }

  PI_DEVICE Group own_group() const {
    if (routes.groups != nullptr) return routes.groups[block_x()];
    const uint32_t first = block_x() * kTokens;
    return {0, 0, first, lesser(greater(*count.actual, first) - first, kTokens)};
  }
  // Its row in the results.
  PI_DEVICE uint32_t member_of(const Group& group, uint32_t index) const {
    return routes.groups != nullptr ? routes.members[group.first + index] : group.first + index;
  }

  // Beyond the last piece, it gives zeros.
  PI_DEVICE Fetched fetch(uint32_t place, uint32_t input_row, uint32_t piece) const {
    const Matrix& matrix = linear.matrix;
    Fetched fetched{};
    if (piece * Format::kValues >= matrix.columns) return fetched;
    PI_UNROLL
    for (uint32_t i = 0; i < kFetchedRows; ++i) {
      const uint32_t row = lesser(block_y() * kRows + i * kTokens + thread_index() / kDepth, matrix.rows - 1);
      fetched.weights[i] = format_of<Format>(matrix).fetch(row_of(matrix, place * matrix.rows + row), piece);
    }
    fetched.x = Format::input(input, input_row, piece);
    return fetched;
  }

  // Leaves the products in memory.sums.
  PI_DEVICE void multiply(const Group& group, Memory& memory) const {
    Tiles& tiles = memory.tiles;
    const uint32_t first_row = thread_index() % kRowStep;
    const uint32_t first_token = thread_index() / kRowStep;
    const uint32_t own_row = thread_index() / kDepth;
    const uint32_t own_depth = thread_index() % kDepth;
    const uint32_t input_row = member_of(group, lesser(own_row, group.size - 1)) / results_per_input;
    const uint32_t pieces = divide_up(linear.matrix.columns, Format::kValues);
    float sums[kEach][kEach] = {};
    Fetched next = fetch(group.place, input_row, own_depth);
    for (uint32_t first = 0; first < pieces; first += kDepth) {
      PI_UNROLL
      for (uint32_t i = 0; i < kFetchedRows; ++i) {
        tiles.weights.set(i * kTokens + own_row, own_depth,
                          format_of<Format>(linear.matrix).unpack(next.weights[i], first + own_depth));
      }
      tiles.inputs.set(own_row, own_depth, next.x);
      sync_block();
      next = fetch(group.place, input_row, first + kDepth + own_depth);
      PI_NO_UNROLL
      for (uint32_t depth = 0; depth < lesser(kDepth, pieces - first); ++depth) {
        Piece rows[kEach];
        PI_UNROLL
        for (uint32_t i = 0; i < kEach; ++i) rows[i] = tiles.weights.get(first_row + i * kRowStep, depth);
        PI_UNROLL
        for (uint32_t j = 0; j < kEach; ++j) {
          // Most experts' groups are far from full.
          if (j * kTokenStep >= group.size) continue;
          const Piece x = tiles.inputs.get(first_token + j * kTokenStep, depth);
          PI_UNROLL
          for (uint32_t i = 0; i < kEach; ++i) sums[i][j] = Format::dot(rows[i], x, sums[i][j]);
        }
      }
      sync_block();
    }
    PI_UNROLL
    for (uint32_t i = 0; i < kEach; ++i) {
      PI_UNROLL
      for (uint32_t j = 0; j < kEach; ++j) {
        memory.sums[first_token + j * kTokenStep][first_row + i * kRowStep] = sums[i][j];
      }
    }
    sync_block();
  }

  PI_DEVICE void operator()() const {
    PI_SHARED Memory memory;
    const Group group = own_group();
    if (group.size == 0) return;
    multiply(group, memory);
    const uint32_t row = block_y() * kRows + thread_index() % kRows;
    if (row >= linear.matrix.rows) return;
    const float bias = bias_of(linear, row, group.expert);
    // The activations are long, so their code is here once.
    PI_NO_UNROLL
    for (uint32_t index = thread_index() / kRows; index < group.size; index += kThreads / kRows) {
      put(output, member_of(group, index), row, result_of(linear, memory.sums[index][thread_index() % kRows] + bias));
    }
  }
};

template <class Kernel>
void launch_part(const Queue& queue, const Part& part) {
  const Kernel kernel{part};
  launch_kernel(queue.stream, kernel.grid(queue), kernel);
}

}  // namespace

void enqueue(const Queue& queue, const Project& project) {
  // The parts that can share a launch.
  Project by_rows = project;
  by_rows.part_count = 0;
  uint32_t common_type = kMixedTypes;
  const uint32_t results_per_input = project.input_by_choice ? 1 : std::max(project.routes.chosen, 1U);
  for (uint32_t index = 0; index < project.part_count; ++index) {
    const Part part{project.parts[index], project.count, project.input, project.routes, results_per_input};
    const uint32_t type = part.linear.matrix.type;
    if (type == PI_SIGNS) {
      project.tiled ? launch_part<TiledProduct<Signs>>(queue, part) : launch_part<SignProduct>(queue, part);
    } else if (project.tiled) {
      launch_for_type<TiledProduct>(queue, type, part);
    } else {
      common_type = by_rows.part_count == 0 || type == common_type ? type : kMixedTypes;
      by_rows.parts[by_rows.part_count++] = project.parts[index];
    }
  }
  if (by_rows.part_count != 0) launch_for_type<RowProduct, true>(queue, common_type, by_rows);
}

}  // namespace powerinfer::gpu
