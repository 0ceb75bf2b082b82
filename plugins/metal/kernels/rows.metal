// The operations without a matrix product. A grid's x is a span of columns, and its y the token.

template <typename Format>
PI_INLINE void embed(constant Embed& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint number = at.x * kThreads + at.index;
  if (number >= pieces_of(task.table)) return;
  uint row = 0;
  if (task.tokens != nullptr) {
    row = task.by_position != 0 ? task.tokens[at.y].position + task.offset : task.tokens[at.y].id;
  }
  const uint width = task.table.columns;
  const Piece piece = Format::load(row_of(task.table, row), width, number);
  PI_UNROLL
  for (uint i = 0; i < 4; ++i) {
    store_floats(task.result + ulong(at.y) * width, column_of<Format>(number, i), width, weights_of<Format>(piece, i));
  }
}

struct NormMemory {
  float sums[kSimds];
  float squares[kSimds];
};

PI_INLINE float threadgroup_sum(threadgroup float* parts, float value, Place at) {
  const float part = simd_sum(value);
  if (at.lane == 0) parts[at.simd] = part;
  await_threadgroup();
  return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

// Each threadgroup sums the whole row, which is cheaper than another dispatch.
PI_INLINE void normalize_row(constant Normalize& task, threadgroup NormMemory& memory, Place at) {
  const uint width = task.width;
  const ulong start = ulong(at.y) * width;
  const device float* input = task.input + start;
  float mean = 0.0f;
  if (task.centred != 0) {
    float4 sums = float4(0.0f);
    for (uint first = 4 * at.index; first < width; first += 4 * kThreads) sums += load_floats(input, first, width);
    mean = threadgroup_sum(memory.sums, sum_of(sums), at) / float(width);
  }
  float squares = 0.0f;
  for (uint first = 4 * at.index; first < width; first += 4 * kThreads) {
    const float4 values = load_floats(input, first, width) - mean;
    PI_UNROLL
    for (uint i = 0; i < 4; ++i) squares += first + i < width ? values[i] * values[i] : 0.0f;
  }
  squares = threadgroup_sum(memory.squares, squares, at);
  // An overflow would scale the row to a plausible zero.
  const float scale = isfinite(squares) ? 1.0f / precise::sqrt(squares / float(width) + task.epsilon) : NAN;

  // A row that is rounded has whole units, so a SIMD-group's lanes leave together.
  const uint end = min(width, (at.x + 1) * task.span);
  for (uint column = at.x * task.span + at.index; column < end; column += kThreads) {
    float value = (input[column] - mean) * scale * task.weights[column];
    if (task.biases != nullptr) value += task.biases[column];
    task.result[start + column] = value;
    if (task.rounded != nullptr) task.rounded[start + column] = rounded_to_8_bits(value);
  }
}

PI_INLINE void round_row(constant Round& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint column = at.x * kThreads + at.index;
  const ulong own = ulong(at.y) * task.width + column;
  if (column < task.width) task.rounded[own] = rounded_to_8_bits(task.input[own]);
}

PI_INLINE void copy_row(constant Copy& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint column = at.x * kThreads + at.index;
  if (column >= task.width) return;
  const uint source = task.sources != nullptr ? task.sources[at.y] : at.y;
  const float value = task.input[ulong(source) * task.width + column] * task.factor;
  put(task.output, ulong(at.y) * task.width + column, task.factors != nullptr ? value * task.factors[at.y] : value);
}

PI_INLINE void rotate_row(constant Rotate& task, threadgroup NoMemory& /*memory*/, Place at) {
  constant Rotation& part = task.parts[at.z];
  const uint column = at.x * kThreads + at.index;
  if (column >= part.width) return;
  const ulong own = ulong(at.y) * part.width + column;
  const uint within = column % task.head_size;
  float value = part.input[own];
  if (within < 2 * task.pairs) {
    const bool in_halves = task.split_halves != 0;
    const uint pair = in_halves ? within % task.pairs : within / 2;
    const uint apart = in_halves ? task.pairs : 1u;
    const bool is_first = within == (in_halves ? pair : 2 * pair);
    const float other = is_first ? -part.input[own + apart] : part.input[own - apart];
    const device float* turn = task.turns + 2 * (at.y * task.pairs + pair);
    value = (value * turn[0] + other * turn[1]) * task.magnitude;
  }
  part.result[own] = value;
}

PI_INLINE void sweep(constant Sweep& task, threadgroup NoMemory& /*memory*/, Place at) {
  const device float4* own = reinterpret_cast<const device float4*>(task.values) + at.x * kSweptQuads + at.index;
  float4 sums = float4(0.0f);
  PI_UNROLL
  for (uint i = 0; i < kSweptQuads / kThreads; ++i) sums += own[i * kThreads];
  // It never happens, but the compiler cannot know that, and so must keep the loads.
  if (sum_of(sums) != 0.0f) task.values[0] = 0.0f;
}
