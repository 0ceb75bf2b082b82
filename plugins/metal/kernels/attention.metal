// Attention over pages. A grid's x is the head, and its y the token.

PI_CONSTANT uint kMaxQuads = kMaxHeadSize / 4;
PI_CONSTANT uint kLaneQuads = kMaxQuads / kLanes;

struct AttentionMemory {
  float4 query[kMaxQuads];
  float4 sums[kSimds][kMaxQuads];
  float shares[kSimds][kPageTokens];
  float peaks[kSimds];
  float totals[kSimds];
};

// An online softmax: the sums are of exp(score - peak), and shrink whenever the peak rises.
struct Softmax {
  float4 sums[kLaneQuads];
  float peak;
  float total;
};

// A lane scores one position, and then sums some columns of the values. Slots outside of [begin, end) may hold any
// bits.
template <typename Stored>
PI_INLINE void attend_page(constant Attend& task, const device uint8_t* keys, uint begin, uint end,
                           threadgroup AttentionMemory& memory, thread Softmax& softmax, Place at) {
  const uint quads = task.cache.quads;
  const bool is_visible = at.lane >= begin && at.lane < end;
  float score = -FLT_MAX;
  if (is_visible) {
    float4 products = float4(0.0f);
    for (uint i = 0; i < quads; ++i) {
      products += Stored::load(keys, quads, cell_of(false, quads, at.lane, i)) * memory.query[i];
    }
    score = soft_capped(sum_of(products) * task.scale, task.soft_cap);
  }
  const float peak = max(softmax.peak, simd_max(score));
  const float shrink = precise::exp(softmax.peak - peak);
  const float share = is_visible ? precise::exp(score - peak) : 0.0f;
  softmax.peak = peak;
  softmax.total = softmax.total * shrink + simd_sum(share);
  memory.shares[at.simd][at.lane] = share;
  simdgroup_barrier(mem_flags::mem_threadgroup);

  const device uint8_t* values = keys + task.cache.plane_bytes;
  PI_UNROLL
  for (uint i = 0; i < kLaneQuads; ++i) {
    const uint own = i * kLanes + at.lane;
    if (own >= quads) continue;
    float4 sum = softmax.sums[i] * shrink;
    for (uint slot = begin; slot < end; ++slot) {
      sum += Stored::load(values, quads, cell_of(true, quads, slot, own)) * memory.shares[at.simd][slot];
    }
    softmax.sums[i] = sum;
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);
}

PI_INLINE device float* partial_of(constant Attend& task, Place at, uint split) {
  return task.partials + ((at.y * task.heads + at.x) * task.most_splits + split) * (task.cache.head_size + 2);
}

PI_INLINE uint splits_of(constant Attend& task, uint token) {
  const uint own = task.tokens[token].splits;
  return min(own, uint(task.most_splits));
}

// The grid's z is a split of the pages in the token's window, which its SIMD-groups take in turns.
template <typename Stored>
PI_INLINE void attend(constant Attend& task, threadgroup AttentionMemory& memory, Place at) {
  constant CacheLayer& cache = task.cache;
  const uint splits = splits_of(task, at.y);
  if (at.z >= splits) return;
  const ulong start = (ulong(at.y) * task.heads + at.x) * cache.head_size;
  if (at.index < cache.quads) memory.query[at.index] = load_floats(task.queries + start, 4 * at.index, cache.head_size);
  await_threadgroup();

  const uint positions = task.tokens[at.y].position + 1;
  const uint oldest = positions - min(positions, uint(task.window));
  const uint first_page = task.tokens[at.y].first_page;
  const uint pages = divide_up(positions, kPageTokens);
  const uint head = at.x / (task.heads / cache.heads);
  Softmax softmax;
  const bool has_sink = task.sinks != nullptr && at.z == 0 && at.simd == 0;
  softmax.peak = has_sink ? task.sinks[at.x] : -FLT_MAX;
  softmax.total = has_sink ? 1.0f : 0.0f;
  PI_UNROLL
  for (uint i = 0; i < kLaneQuads; ++i) softmax.sums[i] = float4(0.0f);
  for (uint page = oldest / kPageTokens + at.z * kSimds + at.simd; page < pages; page += splits * kSimds) {
    const uint begin = oldest - min(oldest, page * kPageTokens);
    const uint end = min(positions - page * kPageTokens, uint(kPageTokens));
    attend_page<Stored>(task, keys_of(cache, first_page + page, head), begin, end, memory, softmax, at);
  }
  PI_UNROLL
  for (uint i = 0; i < kLaneQuads; ++i) memory.sums[at.simd][i * kLanes + at.lane] = softmax.sums[i];
  if (at.lane == 0) {
    memory.peaks[at.simd] = softmax.peak;
    memory.totals[at.simd] = softmax.total;
  }
  await_threadgroup();

  if (at.index >= cache.quads) return;
  const float peak = max(max(memory.peaks[0], memory.peaks[1]), max(memory.peaks[2], memory.peaks[3]));
  float total = 0.0f;
  float4 sum = float4(0.0f);
  PI_UNROLL
  for (uint other = 0; other < kSimds; ++other) {
    const float shrink = precise::exp(memory.peaks[other] - peak);
    total += memory.totals[other] * shrink;
    sum += memory.sums[other][at.index] * shrink;
  }
  if (splits == 1) {
    store_floats(task.result + start, 4 * at.index, cache.head_size, sum / total);
    return;
  }
  device float* partial = partial_of(task, at, at.z);
  store_floats(partial + 2, 4 * at.index, cache.head_size, sum);
  if (at.index == 0) {
    partial[0] = peak;
    partial[1] = total;
  }
}

PI_INLINE void join_splits(constant Attend& task, threadgroup NoMemory& /*memory*/, Place at) {
  const uint splits = splits_of(task, at.y);
  const uint size = task.cache.head_size;
  if (splits == 1 || at.index >= task.cache.quads) return;
  float peak = -FLT_MAX;
  for (uint split = 0; split < splits; ++split) peak = max(peak, partial_of(task, at, split)[0]);
  float total = 0.0f;
  float4 sum = float4(0.0f);
  for (uint split = 0; split < splits; ++split) {
    const device float* partial = partial_of(task, at, split);
    const float shrink = precise::exp(partial[0] - peak);
    total += partial[1] * shrink;
    sum += load_floats(partial + 2, 4 * at.index, size) * shrink;
  }
  store_floats(task.result + (ulong(at.y) * task.heads + at.x) * size, 4 * at.index, size, sum / total);
}
