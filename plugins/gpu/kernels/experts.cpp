// The chosen experts' yields, and the mixture of what they give. product.cpp multiplies by `gate` and `up`.
#include "plugins/gpu/kernels/dispatch.hpp"

namespace powerinfer::gpu {
namespace {

// A grid's x is the choice, and a thread has four neurons.
struct GateChoice : GateChoices {
  static constexpr unsigned kThreads = 128;

  PI_DEVICE void operator()() const {
    const uint32_t number = block_x();
    const uint32_t neuron = (block_y() * kThreads + thread_index()) * 4;
    const Choice choice = routes.choices[number];
    if (number >= *count.actual * routes.chosen || choice.place == kAbsent) return;
    if (neuron == 0 && choice.turn == 0) routes.loads[choice.expert] = 0;
    const bool inside = neuron < yields.stride;
    const std::size_t at = (std::size_t{number} * yields.stride + neuron) / 4;
    const Quad openings = inside ? load<Quad>(gates, at) : Quad{};
    Quad values = inside ? load<Quad>(yields.data, at) : Quad{};
    PI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) values.at[i] = neuron + i < yields.width ? openings.at[i] * values.at[i] : 0;
    if (packed.data != nullptr) {
      quantize(values, inside, packed, number, neuron);
    } else if (inside) {
      store(yields.data, at, values);
    }
  }
};

// A warp has one value of one token's result. An expert's rows may be too short to keep its lanes busy, so it takes
// those of all the token's choices as one long row.
template <class Format>
struct MixRow : MixExperts {
  static constexpr unsigned kThreads = 128;
  static constexpr unsigned kResidentBlocks = 5;

  struct Fetched {
    typename Format::Raw raw;
    uint32_t choice, piece;
  };

  // Tokens vary fastest, so the blocks that may share rows run together.
  Grid grid(const Queue& queue) const { return {count.most, blocks_for(down.matrix.rows, kThreads / queue.warp_size)}; }

  PI_DEVICE void operator()() const {
    const Matrix& matrix = down.matrix;
    const uint32_t token = block_x();
    const uint32_t row = block_y() * (kThreads / warp_size()) + warp_index();
    const uint32_t first = token * routes.chosen;
    const Choice own = lane_index() < routes.chosen ? routes.choices[first + lane_index()] : Choice{0, kAbsent, 0, 0};
    if (token >= *count.actual || row >= matrix.rows) return;
    const uint32_t present = count_ones(ballot(own.place != kAbsent));
    const float bias = own.place != kAbsent ? bias_of(down, row, own.expert) : 0;
    const auto format = format_of<Format>(matrix);
    const uint32_t pieces = divide_up(matrix.columns, Format::kValues);
    float sum = 0;
    in_batches<Format::kBatch>(
        lane_index(), present * pieces, warp_size(),
        [&](uint32_t index) {
          const uint32_t choice = first + index / pieces;
          const uint8_t* bytes = row_of(matrix, routes.choices[choice].place * matrix.rows + row);
          return Fetched{format.fetch(bytes, index % pieces), choice, index % pieces};
        },
        [&](uint32_t /*index*/, const Fetched& fetched) {
          const Piece x = Format::input(yields, fetched.choice, fetched.piece);
          const float product = Format::dot(format.unpack(fetched.raw, fetched.piece), x, 0);
          sum = fmaf(routes.choices[fetched.choice].share, product, sum);
        });
    sum = warp_sum(fmaf(own.share, bias, sum));
    if (lane_index() == 0) put(output, token, row, sum);
  }
};

// A thread has one value of one token's result.
struct MixTerms : MixExperts {
  static constexpr unsigned kThreads = 128;

  PI_DEVICE void operator()() const {
    const uint32_t token = block_x();
    const uint32_t width = down.matrix.rows;
    const uint32_t column = block_y() * kThreads + thread_index();
    if (token >= *count.actual || column >= width) return;
    float sum = 0;
    in_batches<4>(
        token * routes.chosen, (token + 1) * routes.chosen, 1,
        [&](uint32_t number) {
          const Choice choice = routes.choices[number];
          return Pair{{choice.share, choice.place != kAbsent ? terms[std::size_t{number} * width + column] : 0}};
        },
        [&](uint32_t /*number*/, const Pair& term) { sum = fmaf(term.at[0], term.at[1], sum); });
    put(output, token, column, sum);
  }
};

}  // namespace

void enqueue(const Queue& queue, const GateChoices& gating) {
  const Grid grid{gating.count.most * gating.routes.chosen, blocks_for(gating.yields.stride, 4 * GateChoice::kThreads)};
  launch_kernel(queue.stream, grid, GateChoice{gating});
}

void enqueue(const Queue& queue, const MixExperts& mix) {
  if (mix.routes.groups == nullptr) return launch_for_type<MixRow>(queue, mix.down.matrix.type, mix);
  const uint32_t width = mix.down.matrix.rows;
  const Output terms{mix.terms, nullptr, nullptr, width};
  enqueue(queue, Project{mix.count, mix.yields, {{mix.down, terms}}, 1, true, mix.routes, true});
  launch_kernel(queue.stream, Grid{mix.count.most, blocks_for(width, MixTerms::kThreads)}, MixTerms{mix});
}

}  // namespace powerinfer::gpu
