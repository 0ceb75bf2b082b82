// What every kernel uses. Sums run in an order that only shapes decide, so results repeat bit for bit.

#ifndef PI_INLINE
#define PI_INLINE inline __attribute__((always_inline))
#endif
#define PI_UNROLL _Pragma("clang loop unroll(full)")

// Where a thread is: its threadgroup in the grid, and itself in that.
struct Place {
  uint x;
  uint y;
  uint z;
  uint simd;
  uint lane;
  uint index;
};

struct NoMemory {
  uint unused;
};

PI_INLINE uint divide_up(uint count, uint each) { return (count + each - 1) / each; }
PI_INLINE float sum_of(float4 values) { return (values.x + values.y) + (values.z + values.w); }
PI_INLINE void await_threadgroup() { threadgroup_barrier(mem_flags::mem_threadgroup); }

// Four floats from `first` on. Those from `end` on count as 0.
PI_INLINE float4 load_floats(const device float* row, uint first, uint end) {
  if (first + 4 <= end) return float4(*reinterpret_cast<const device packed_float4*>(row + first));
  return float4(first < end ? row[first] : 0.0f, first + 1 < end ? row[first + 1] : 0.0f,
                first + 2 < end ? row[first + 2] : 0.0f, 0.0f);
}

PI_INLINE void store_floats(device float* row, uint first, uint end, float4 values) {
  PI_UNROLL
  for (uint i = 0; i < 4; ++i) {
    if (first + i < end) row[first + i] = values[i];
  }
}

PI_INLINE void put(constant Output& output, ulong at, float value) {
  if (output.sum != nullptr) output.sum[at] = output.addend[at] + value;
  if (output.result != nullptr) output.result[at] = value;
}

// Metal has no erf. This is formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of it.
PI_INLINE float normal_distribution(float x) {
  const float z = fabs(x) * 0.70710678f;
  const float t = 1.0f / (1.0f + 0.3275911f * z);
  const float series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const float tail = 0.5f * series * precise::exp(-z * z);
  return x < 0.0f ? tail : 1.0f - tail;
}

// Each of these lets a NaN through, as min, max and clamp would not, so that a broken model shows in its logits.
PI_INLINE float at_most(float x, float limit) { return x > limit ? limit : x; }
PI_INLINE float held_within(float x, float limit) { return x < -limit ? -limit : at_most(x, limit); }
PI_INLINE float over_one_plus_exp(float x, float exponent) { return x / (1.0f + precise::exp(exponent)); }

// A tanh that is made of exponentials gives NaN once they overflow. From 10 on, it is 1 to the last bit.
PI_INLINE float soft_capped(float x, float cap) {
  return cap != 0.0f ? cap * precise::tanh(held_within(x / cap, 10.0f)) : x;
}

PI_INLINE float activated(float x, uint activation, float threshold) {
  switch (activation) {
    case kRelu:
      return x <= threshold ? 0.0f : x;
    case kReluSquared:
      return x <= 0.0f ? 0.0f : x * x;
    case kSilu:
      return over_one_plus_exp(x, -x);
    case kGelu:
      return x * normal_distribution(x);
    case kGeluTanh:
      // (1 + tanh z) / 2 is the logistic function of 2z.
      return over_one_plus_exp(x, -1.59576912f * (x + 0.044715f * x * x * x));
    case kSigmoid:
      return over_one_plus_exp(1.0f, -x);
    case kClampedSwish:
      return over_one_plus_exp(at_most(x, threshold), -1.702f * at_most(x, threshold));
    case kClampedPlusOne:
      return 1.0f + held_within(x, threshold);
    default:
      return x;
  }
}

PI_INLINE float finish(constant Linear& linear, uint row, float product) {
  const float x = linear.biases != nullptr ? product + linear.biases[row] : product;
  return soft_capped(activated(x, linear.activation, linear.threshold), linear.soft_cap);
}

// The nearest of 255 steps, among the 32 values of a SIMD-group.
struct Steps {
  float count;
  float size;
};

// Compared as integers, a NaN is the largest magnitude, so it reaches every value.
PI_INLINE Steps steps_of(float value) {
  const float peak = as_type<float>(simd_max(as_type<uint>(value) & 0x7FFFFFFFu));
  const float inverse = peak > 1e-30f ? 127.0f / peak : 0.0f;
  const Steps steps = {rint(value * inverse), peak / 127.0f};
  return steps;
}

// It stays a float, since these GPUs multiply floats faster than integers.
PI_INLINE float rounded_to_8_bits(float value) {
  const Steps steps = steps_of(value);
  return steps.count * steps.size;
}

// The neurons that a threadgroup has found work for, in order.
struct NeuronList {
  uint counts[kSimds];
  uint neurons[kSliceNeurons];
};

// Every thread calls it. It appends the neurons of those that want to, and gives the list's new size.
PI_INLINE uint append(threadgroup NeuronList& list, uint size, bool wanted, uint neuron, Place at) {
  const uint own = wanted ? 1u : 0u;
  uint slot = size + simd_prefix_exclusive_sum(own);
  if (at.lane == kLanes - 1) list.counts[at.simd] = slot + own - size;
  await_threadgroup();
  PI_UNROLL
  for (uint other = 0; other < kSimds; ++other) {
    if (other < at.simd) slot += list.counts[other];
    size += list.counts[other];
  }
  if (wanted) list.neurons[slot] = neuron;
  await_threadgroup();
  return size;
}
