// Matrix products. A grid's x is the token, or a tile of them, so that neighbouring threadgroups read the same weights.
// For a stack it is a choice of an expert, or a tile of them, in the order of the experts.

// A SIMD-group multiplies several rows by one input, which it reads once. Lane i gets the product of rows[i].
template <typename Format, uint Rows>
PI_INLINE float multiply_rows(constant Matrix& weights, const thread uint* rows, const device float* input, uint lane) {
  const uint columns = weights.columns;
  float sums[Rows];
  PI_UNROLL
  for (uint i = 0; i < Rows; ++i) sums[i] = 0.0f;
  for (uint number = lane; number < pieces_of(weights); number += kLanes) {
    float4 x[4];
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      const uint first = column_of<Format>(number, i);
      x[i] = load_floats(input, first, Format::kIsRagged != 0 ? columns : first + 4);
    }
    const float first_run = sum_of(x[0] + x[1]);
    const float second_run = sum_of(x[2] + x[3]);
    PI_UNROLL
    for (uint i = 0; i < Rows; ++i) {
      const Piece piece = Format::load(row_of(weights, rows[i]), columns, number);
      float part = piece.scales[0] * (dot(piece.codes[0], x[0]) + dot(piece.codes[1], x[1])) +
                   piece.scales[1] * (dot(piece.codes[2], x[2]) + dot(piece.codes[3], x[3]));
      if (Format::kHasOffsets != 0) part -= piece.offsets[0] * first_run + piece.offsets[1] * second_run;
      sums[i] += part;
    }
  }
  float own = 0.0f;
  PI_UNROLL
  for (uint i = 0; i < Rows; ++i) {
    const float total = simd_sum(sums[i]);
    if (lane == i) own = total;
  }
  return own;
}

PI_CONSTANT uint kSimdRows = kProjectedRows / kSimds;

// The row of the result that is at some place in the order.
PI_INLINE uint target_at(constant Routes& routes, uint place) {
  return routes.order != nullptr ? routes.order[place] : place;
}

// The row of the input that it is made of.
PI_INLINE uint source_of(constant Routes& routes, uint target) {
  return routes.choices != nullptr ? target / routes.choices_per_input : target;
}

template <typename Format>
PI_INLINE void project(constant Project& task, threadgroup NoMemory& /*memory*/, Place at) {
  constant Projection& part = task.parts[at.z];
  constant Matrix& weights = part.linear.weights;
  const uint first = at.y * kProjectedRows + at.simd * kSimdRows;
  if (first >= weights.rows) return;
  const uint target = target_at(task.routes, at.x);
  uint expert_start = 0;
  if (task.routes.choices != nullptr) {
    const uint expert = task.routes.choices[target].expert;
    if (expert == task.routes.experts) return;
    expert_start = expert * weights.rows;
  }
  uint rows[kSimdRows];
  PI_UNROLL
  for (uint i = 0; i < kSimdRows; ++i) rows[i] = expert_start + min(first + i, weights.rows - 1);
  const device float* input = task.input + ulong(source_of(task.routes, target)) * weights.columns;
  const float product = multiply_rows<Format, kSimdRows>(weights, rows, input, at.lane);
  const uint row = first + at.lane;
  if (at.lane >= kSimdRows || row >= weights.rows) return;
  put(part.output, ulong(target) * weights.rows + row, finish(part.linear, expert_start + row, product));
}

// The padding spreads a column over the banks of threadgroup memory.
PI_CONSTANT uint kTileStride = kTileSide + 4;

struct TileMemory {
  float weights[kTileSide * kTileStride];   // [input][output]
  float tokens[kTileTokens * kTileStride];  // their inputs, and in the end their outputs
};

// Decodes a square of the matrix, with zeros beyond its edges.
template <typename Format>
PI_INLINE void stage_weights(constant Matrix& weights, uint expert, uint first_row, uint first_column, bool transposed,
                             threadgroup float* tile, Place at) {
  const uint row_step = transposed ? kTileStride : 1u;
  const uint column_step = transposed ? 1u : kTileStride;
  const uint within = at.index % 4;
  const uint number = first_column / kPieceValues + within;
  for (uint row = at.index / 4; row < kTileSide; row += kThreads / 4) {
    Piece piece = piece_with(0.0f, 0.0f);
    if (first_row + row < weights.rows && number < pieces_of(weights)) {
      piece = Format::load(row_of(weights, expert * weights.rows + first_row + row), weights.columns, number);
    }
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      const float4 values = weights_of<Format>(piece, i);
      const uint start = row * row_step + column_of<Format>(within, i) * column_step;
      PI_UNROLL
      for (uint j = 0; j < 4; ++j) tile[start + j * column_step] = values[j];
    }
  }
}

// Without a stack, the expert is 0.
PI_INLINE ExpertTile tile_at(constant Project& task, uint number) {
  if (task.routes.choices == nullptr) {
    const ExpertTile tokens = {0, number * kTileTokens, min(task.tokens - number * kTileTokens, uint(kTileTokens))};
    return tokens;
  }
  const device ExpertTile* own = task.routes.tiles + number;
  const ExpertTile choices = {own->expert, own->first, own->count};
  return choices;
}

// A thread stages four inputs in each of a few rows.
PI_CONSTANT uint kTileQuads = kTileSide / 4;
PI_CONSTANT uint kStagedRows = kTileTokens * kTileQuads / kThreads;
PI_CONSTANT uint kNoSource = 0xFFFFFFFFu;

PI_INLINE uint staged_row(uint i, Place at) { return (i * kThreads + at.index) / kTileQuads; }

PI_INLINE void find_sources(constant Routes& routes, ExpertTile tile, thread uint* sources, Place at) {
  PI_UNROLL
  for (uint i = 0; i < kStagedRows; ++i) {
    const uint row = staged_row(i, at);
    sources[i] = row < tile.count ? source_of(routes, target_at(routes, tile.first + row)) : uint(kNoSource);
  }
}

PI_INLINE void stage_inputs(const device float* input, const thread uint* sources, uint depth, uint first_input,
                            threadgroup float* tile, Place at) {
  const uint within = at.index % kTileQuads * 4;
  PI_UNROLL
  for (uint i = 0; i < kStagedRows; ++i) {
    float4 values = float4(0.0f);
    if (sources[i] != kNoSource) values = load_floats(input + ulong(sources[i]) * depth, first_input + within, depth);
    PI_UNROLL
    for (uint j = 0; j < 4; ++j) tile[staged_row(i, at) * kTileStride + within + j] = values[j];
  }
}

// Each SIMD-group has a quarter of the tile: 16 tokens by 32 outputs, as 2 by 4 matrices.
PI_INLINE uint corner_of(uint simd, uint i) {
  return (simd / 2 * 16 + i / 4 * 8) * kTileStride + simd % 2 * 32 + i % 4 * 8;
}

PI_INLINE void multiply_tiles(threadgroup TileMemory& memory, thread simdgroup_float8x8* sums, uint simd) {
  const threadgroup float* tokens = memory.tokens + simd / 2 * 16 * kTileStride;
  const threadgroup float* weights = memory.weights + simd % 2 * 32;
  for (uint input = 0; input < kTileSide; input += 8) {
    simdgroup_float8x8 upper;
    simdgroup_float8x8 lower;
    simdgroup_load(upper, tokens + input, kTileStride);
    simdgroup_load(lower, tokens + 8 * kTileStride + input, kTileStride);
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) {
      simdgroup_float8x8 right;
      simdgroup_load(right, weights + input * kTileStride + 8 * i, kTileStride);
      simdgroup_multiply_accumulate(sums[i], upper, right, sums[i]);
      simdgroup_multiply_accumulate(sums[4 + i], lower, right, sums[4 + i]);
    }
  }
}

PI_INLINE void write_tile(constant Project& task, ExpertTile tile, uint outputs, const threadgroup float* products,
                          Place at) {
  constant Projection& part = task.parts[at.z];
  const uint within = at.index % kTileSide;
  const uint output = at.y * kTileSide + within;
  if (output >= outputs) return;
  for (uint row = at.index / kTileSide; row < tile.count; row += kThreads / kTileSide) {
    const float value = finish(part.linear, tile.expert * outputs + output, products[row * kTileStride + within]);
    put(part.output, ulong(target_at(task.routes, tile.first + row)) * outputs + output, value);
  }
}

// For prompts: a weight is decoded once for 32 tokens.
template <typename Format>
PI_INLINE void project_tiles(constant Project& task, threadgroup TileMemory& memory, Place at) {
  constant Matrix& weights = task.parts[at.z].linear.weights;
  const bool transposed = task.transposed != 0;
  const uint depth = transposed ? weights.rows : weights.columns;
  const uint outputs = transposed ? weights.columns : weights.rows;
  const uint first_output = at.y * kTileSide;
  const ExpertTile tile = tile_at(task, at.x);
  if (first_output >= outputs || tile.count == 0) return;
  uint sources[kStagedRows];
  find_sources(task.routes, tile, sources, at);

  simdgroup_float8x8 sums[8];
  PI_UNROLL
  for (uint i = 0; i < 8; ++i) sums[i] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  for (uint first_input = 0; first_input < depth; first_input += kTileSide) {
    stage_weights<Format>(weights, tile.expert, transposed ? first_input : first_output,
                          transposed ? first_output : first_input, transposed, memory.weights, at);
    stage_inputs(task.input, sources, depth, first_input, memory.tokens, at);
    await_threadgroup();
    // An expert's tile is often less than half full.
    if (at.simd / 2 * 16 < tile.count) multiply_tiles(memory, sums, at.simd);
    await_threadgroup();
  }
  PI_UNROLL
  for (uint i = 0; i < 8; ++i) simdgroup_store(sums[i], memory.tokens + corner_of(at.simd, i), kTileStride);
  await_threadgroup();
  write_tile(task, tile, outputs, memory.tokens, at);
}
