#pragma once

#include POWERINFER_VENDOR_HEADER

#include "plugins/gpu/kernels.hpp"

// Sums use fmaf, and run in an order that only shapes decide, so that results repeat bit for bit.
namespace powerinfer::gpu {

// The fewest lanes that a warp has, for sizing arrays.
constexpr uint32_t kMinWarp = 32;

// Each of these is one load.
template <class T, uint32_t Size>
struct alignas(Size * sizeof(T)) Vector {
  T at[Size];
};
using Words = Vector<uint32_t, 4>;
using Quad = Vector<float, 4>;
using Pair = Vector<float, 2>;

template <class T>
PI_DEVICE T load(const void* first, std::size_t index = 0) {
  return static_cast<const T*>(first)[index];
}

template <class T>
PI_DEVICE void store(void* first, std::size_t index, T value) {
  static_cast<T*>(first)[index] = value;
}

PI_DEVICE uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }
PI_DEVICE uint32_t greater(uint32_t a, uint32_t b) { return a > b ? a : b; }
PI_DEVICE uint32_t divide_up(uint32_t count, uint32_t each) { return (count + each - 1) / each; }
PI_DEVICE uint32_t lane_index() { return thread_index() % warp_size(); }
PI_DEVICE uint32_t warp_index() { return thread_index() / warp_size(); }

PI_DEVICE float* row_of(const Floats& rows, uint32_t token) { return rows.data + std::size_t{token} * rows.stride; }
PI_DEVICE uint8_t* row_of(const Packed& rows, uint32_t token) {
  return rows.data + std::size_t{token} * rows.units * kPackedUnitBytes;
}
PI_DEVICE const uint8_t* row_of(const Matrix& matrix, uint32_t row) {
  return matrix.data + std::size_t{row} * matrix.stride;
}
PI_DEVICE uint32_t number_of(const Matrix& matrix, uint32_t row) {
  return matrix.picks != nullptr ? matrix.picks[row] : row;
}
PI_DEVICE uint16_t* keys_of(const CacheLayer& cache, uint32_t page, uint32_t head) {
  return cache.data + page * cache.page_stride + head * cache.head_stride;
}

template <class T>
PI_DEVICE T warp_sum(T value) {
  for (uint32_t mask = warp_size() / 2; mask != 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

PI_DEVICE float warp_max(float value) {
  for (uint32_t mask = warp_size() / 2; mask != 0; mask /= 2) value = fmaxf(value, shuffle_xor(value, mask));
  return value;
}

// Calls use(i, fetch(i)) for i = first, first + step and so on. Memory is only as fast as the number of loads in
// flight, so it fetches `Batch` of them before it uses any.
template <uint32_t Batch, class Fetch, class Use>
PI_DEVICE void in_batches(uint32_t first, uint32_t end, uint32_t step, const Fetch& fetch, const Use& use) {
  for (; first < end; first += Batch * step) {
    decltype(fetch(0)) fetched[Batch] = {};
    PI_UNROLL
    for (uint32_t i = 0; i < Batch; ++i) {
      if (first + i * step < end) fetched[i] = fetch(first + i * step);
    }
    PI_UNROLL
    for (uint32_t i = 0; i < Batch; ++i) {
      if (first + i * step < end) use(first + i * step, fetched[i]);
    }
  }
}

// True in the last of `blocks` blocks to come here, which then sees what all have written. It leaves the ticket at 0.
PI_DEVICE bool arrives_last(uint32_t* ticket, uint32_t blocks) {
  PI_SHARED uint32_t arrived;
  fence_device();
  sync_block();
  if (thread_index() == 0) {
    arrived = atomic_add(ticket, 1U) + 1;
    if (arrived == blocks) *ticket = 0;
    fence_device();
  }
  sync_block();
  if (arrived != blocks) return false;
  fence_device();
  return true;
}

// Each lets a NaN through, so that a broken model shows in its logits. One with a bound adds x * 0, which shows an
// infinity too.
PI_DEVICE float activate(uint32_t activation, float threshold, float x) {
  if (activation == PI_IDENTITY) return x;
  if (activation == PI_RELU) return x <= threshold ? 0 : x;
  if (activation == PI_RELU_SQUARED) return x <= 0 ? 0 : x * x;
  if (activation == PI_GELU) return 0.5F * x * (1 + erff(x * 0.70710678F));
  if (activation == PI_CLAMPED_PLUS_ONE) return 1 + fmaxf(fminf(x, threshold), -threshold) + x * 0;
  // The rest are a factor times a logistic function. (1 + tanh z) / 2 is that of 2z.
  float factor = x;
  float exponent = x;
  if (activation == PI_GELU_TANH) exponent = 1.59576912F * fmaf(0.044715F * x * x, x, x);
  if (activation == PI_SIGMOID) factor = 1 + x * 0;
  if (activation == PI_CLAMPED_SWISH) {
    factor = fminf(x, threshold) + x * 0;
    exponent = 1.702F * factor;
  }
  return factor / (1 + expf(-exponent));
}

PI_DEVICE float capped(float x, float soft_cap) { return soft_cap == 0 ? x : soft_cap * tanhf(x / soft_cap) + x * 0; }

// `sum` includes the bias.
PI_DEVICE float result_of(const Linear& linear, float sum) {
  return capped(activate(linear.activation, linear.threshold, sum), linear.soft_cap);
}

PI_DEVICE float bias_of(const Linear& linear, uint32_t row, uint32_t expert = 0) {
  return linear.bias != nullptr ? linear.bias[expert * linear.matrix.rows + number_of(linear.matrix, row)] : 0;
}

PI_DEVICE void put(const Output& output, uint32_t token, uint32_t column, float value) {
  const std::size_t at = std::size_t{token} * output.stride + column;
  if (output.sum != nullptr) output.sum[at] = output.addend[at] + value;
  if (output.result != nullptr) output.result[at] = value;
}

template <uint32_t Size>
struct Rounded {
  Vector<uint8_t, Size> codes;
  float step;
  float sum;  // of these codes
};

// Neighbouring lanes hold one unit, each with `Size` of its values. Every lane of the warp calls this.
template <uint32_t Size>
PI_DEVICE Rounded<Size> round_to_bytes(const Vector<float, Size>& values) {
  // Compared as integers, a NaN is the largest magnitude, so it reaches the scale and from there the result.
  uint32_t largest = 0;
  PI_UNROLL
  for (const float value : values.at) largest = greater(largest, bits_of(value) & 0x7FFFFFFFU);
  PI_UNROLL
  for (uint32_t mask = kUnit / Size / 2; mask != 0; mask /= 2) largest = greater(largest, shuffle_xor(largest, mask));
  const float peak = float_from_bits(largest);
  const float inverse = peak > 1e-30F ? 127 / peak : 0;
  // Adding this leaves the nearest integer in a float's low bits.
  constexpr float kRounder = 12582912;
  Vector<uint8_t, Size> codes;
  float sum = 0;
  PI_UNROLL
  for (uint32_t i = 0; i < Size; ++i) {
    const float shifted = fmaf(values.at[i], inverse, kRounder);
    codes.at[i] = static_cast<uint8_t>(bits_of(shifted));
    sum += shifted - kRounder;
  }
  return {codes, peak / 127, sum};
}

// The same, of values from `column` on, into a packed row. Lanes that are not `wanted` write nothing.
template <uint32_t Size>
PI_DEVICE void quantize(const Vector<float, Size>& values, bool wanted, const Packed& to, uint32_t token,
                        uint32_t column) {
  const Rounded<Size> rounded = round_to_bytes(values);
  float sum = rounded.sum;
  PI_UNROLL
  for (uint32_t mask = kUnit / Size / 2; mask != 0; mask /= 2) sum += shuffle_xor(sum, mask);
  if (!wanted) return;
  uint8_t* row = row_of(to, token);
  const uint32_t unit = column / kUnit;
  store(row, ((column / 16 % 2 * to.units + unit) * 16 + column % 16) / Size, rounded.codes);
  if (column % kUnit == 0) store(row + to.units * kUnit, unit, Pair{{rounded.step, rounded.step * sum}});
}

}  // namespace powerinfer::gpu
