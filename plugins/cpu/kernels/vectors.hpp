#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "plugins/cpu/kernels/kernels.hpp"

// Vector operations that need no intrinsics. An instruction set (`Isa` throughout) derives from Vectors and adds:
//   fma(a, b, c)                   a * b + c
//   load_halves, store_halves      a vector of floats from and to F16
//   splat_half(p)                  one F16 in every lane
//   gather_halves(rows, at)        lane i: the F16 at rows[i] + at
//   load_quads(rows, at)           128-bit part i: the 16 bytes at rows[4 * i] + at
//   widen_u8, widen_i8, widen_u16  one item into each lane
//   look_up(table, indices)        each byte, which is under 16, replaced by that of the table; of a Quad or of Words
//   sign_bits                      bit i: the top bit of lane i
//   store_i8                       the low byte of each lane
//   dot<Max>(weights, steps)       lane i: over k, its 4 unsigned bytes of weights[k] (at most Max) . steps[4k...]
//   dot_signed(weights, steps)     the same for signed bytes, unless kDotTakesFullBytes
// It may also have the shortcuts dot_nibble_rows, if it says so, gather_inner_halves, shuffle_to_tops and widen_quad:
// see avx2.cpp. And scales_of_nibble_blocks with centred_nibbles: see avx512.hpp.
//
// One that says kWorksOnBytes has 128-bit vectors, signed dot products, and in place of widen_i8:
//   high_nibbles(bytes)                   of each byte
//   with_nibbles_of(bytes, source, high)  each byte's low nibble replaced by one of the source's
//   minus_bit(bytes, bit)                 -1 in each byte that has that bit, else 0
//   bytes_to_floats(bytes, zero, out)     each of 16 signed bytes, less `zero`
//   nibbles_less_8_to_floats(bytes, out)  the same for bytes under 16, less 8
//   dot_along_rows<Max>(weights, steps)   lane i: over k, all 16 bytes of weights[4k + i] . steps[16k...]
//   load_bfloats(p)                       a vector of floats from BF16
//   bits_of_masks(masks)                  bit i: lane i of 16 vectors of all ones or zeros
// One that says kDotsPairs multiplies two tokens at once:
//   pair_dotter(weights, side)            a function of x, which gives dot() for x[0] and x[1] from step 16 * side on
// One that says kDotsFours is quicker with four:
//   dot_four<Max>(weights, x, side, sums) adds dot(), or dot_signed() if Max says so, for each of x[0] to x[3]
// One that says kDotsAcross also takes Words for the steps of dot() and dot_signed(), so that each lane has its own.
namespace powerinfer::cpu {

#define POWERINFER_INLINE __attribute__((always_inline))

constexpr std::size_t kCacheLine = 64;
// How far a lone stream prefetches.
constexpr std::size_t kStreamLead = 4096;

// 16 bytes, whatever the instruction set's width.
using Quad = std::uint32_t __attribute__((vector_size(16)));
using SignedBytes = std::int8_t __attribute__((vector_size(16)));

template <std::size_t Lanes>
struct Vectors {
  static constexpr std::size_t kLanes = Lanes;
  static constexpr std::size_t kAttentionStrip = 4;
  static constexpr bool kDotsNibbleRows = false;
  static constexpr bool kWorksOnBytes = false;
  static constexpr bool kDotsPairs = false;
  static constexpr bool kDotsFours = false;
  static constexpr bool kDotsAcross = false;
  static constexpr bool kHasLoneStreams = false;
  static constexpr std::size_t kTileQueries = 3;
  // NOLINTBEGIN(modernize-use-using): GCC drops a dependent vector_size from an alias.
  typedef float Floats __attribute__((vector_size(4 * Lanes)));
  typedef std::int32_t Ints __attribute__((vector_size(4 * Lanes)));
  typedef std::uint32_t Words __attribute__((vector_size(4 * Lanes)));
  // NOLINTEND(modernize-use-using)
};

template <class Value>
POWERINFER_INLINE inline Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
POWERINFER_INLINE inline void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

template <class To, class From>
POWERINFER_INLINE inline To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class Isa>
struct Simd : Isa {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;
  using Isa::kLanes;
  static constexpr std::size_t kPerUnit = kUnit / kLanes;

  // Subtracting zero, unlike adding it, changes no value, so it compiles to a plain broadcast.
  POWERINFER_INLINE static Floats splat(float value) { return value - Floats{}; }
  POWERINFER_INLINE static Floats splat(Floats values) { return values; }
  POWERINFER_INLINE static Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
  POWERINFER_INLINE static Floats to_floats(Words values) { return to_floats(as<Ints>(values)); }
  POWERINFER_INLINE static Words lane_numbers() { return count_up(std::make_index_sequence<kLanes>()); }

  // The first `count` lanes; the others are zero.
  POWERINFER_INLINE static Floats load_some(const float* from, std::size_t count) {
    if (count >= kLanes) return load<Floats>(from);
    Floats values{};
    std::memcpy(&values, from, count * sizeof(float));
    return values;
  }

  POWERINFER_INLINE static void store_some(float* to, Floats values, std::size_t count) {
    if (count >= kLanes) return store(to, values);
    const Floats copy = values;
    std::memcpy(to, &copy, count * sizeof(float));
  }

  template <class Vector>
  POWERINFER_INLINE static auto sum(Vector values) {
    return fold<kLanes / 2>(values, [](Vector a, Vector b) { return a + b; })[0];
  }

  // What sum() gives for each of four vectors, to the bit, in fewer instructions.
  POWERINFER_INLINE static void sum_four(Floats a, Floats b, Floats c, Floats d, float* sums) {
    constexpr auto kEach = std::make_index_sequence<kLanes>();
    Floats all = join<kLanes / 4>(join<kLanes / 2>(a, b, kEach), join<kLanes / 2>(c, d, kEach), kEach);
    if constexpr (kLanes > 4) all = fold<kLanes / 8>(all, [](Floats x, Floats y) { return x + y; });
    for (std::size_t i = 0; i < 4; ++i) sums[i] = all[i * kLanes / 4];
  }

  // The largest value, in every lane.
  template <class Vector>
  POWERINFER_INLINE static Vector spread_max(Vector values) {
    return fold<kLanes / 2>(values, [](Vector a, Vector b) { return a > b ? a : b; });
  }

  // Lane i of out[k] gets bytes 4k to 4k + 3 of rows[i] + at.
  POWERINFER_INLINE static void load_transposed(const std::uint8_t* const* rows, std::size_t at, Words* out) {
    const Words a = Isa::load_quads(rows, at);
    const Words b = Isa::load_quads(rows + 1, at);
    const Words c = Isa::load_quads(rows + 2, at);
    const Words d = Isa::load_quads(rows + 3, at);
    constexpr auto kEach = std::make_index_sequence<kLanes>();
    const Words ab_low = zip<1, 0>(a, b, kEach);
    const Words cd_low = zip<1, 0>(c, d, kEach);
    const Words ab_high = zip<1, 2>(a, b, kEach);
    const Words cd_high = zip<1, 2>(c, d, kEach);
    out[0] = zip<2, 0>(ab_low, cd_low, kEach);
    out[1] = zip<2, 2>(ab_low, cd_low, kEach);
    out[2] = zip<2, 0>(ab_high, cd_high, kEach);
    out[3] = zip<2, 2>(ab_high, cd_high, kEach);
  }

  // Each of 16 bytes, exclusive-ored with `flip`, as the top byte of a lane that is otherwise zero.
  POWERINFER_INLINE static void spread_to_tops(const std::uint8_t* bytes, std::uint8_t flip, Words* out) {
    if constexpr (requires { Isa::shuffle_to_tops(bytes, flip, out); }) {
      Isa::shuffle_to_tops(bytes, flip, out);
    } else {
      for (std::size_t i = 0; i < 16 / kLanes; ++i) out[i] = (Isa::widen_u8(bytes + i * kLanes) ^ flip) << 24;
    }
  }

  // Each of 16 signed bytes, less `zero`.
  POWERINFER_INLINE static void quad_to_floats(Quad bytes, std::int8_t zero, Floats* out) {
    if constexpr (Isa::kWorksOnBytes) {
      Isa::bytes_to_floats(bytes, zero, out);
    } else if constexpr (requires { Isa::widen_quad(bytes, 0); }) {
      for (std::size_t i = 0; i < 16 / kLanes; ++i) {
        out[i] = to_floats(Isa::widen_quad(as<Quad>(as<SignedBytes>(bytes) - zero), i));
      }
    } else {
      std::int8_t values[16];
      store(values, as<SignedBytes>(bytes) - zero);
      for (std::size_t i = 0; i < 16 / kLanes; ++i) out[i] = to_floats(Isa::widen_i8(values + i * kLanes));
    }
  }

  // Adding this leaves the nearest integer in a float's low bits.
  static constexpr float kRounder = 12582912.0F;

  // Within 2 units in the last place. Exactly 1 at 0, and 0 under -87.
  POWERINFER_INLINE static Floats exp(Floats x) {
    constexpr float kLowest = -87.0F;
    constexpr float kHighest = 88.0F;
    const Floats bounded = x > kHighest ? splat(kHighest) : x;
    const Floats shifted = Isa::fma(bounded, splat(1.44269504F), splat(kRounder));
    const Floats power = shifted - kRounder;
    // ln 2 is split so that the first product is exact.
    const Floats rest = Isa::fma(power, splat(2.12194440e-4F), Isa::fma(power, splat(-0.693359375F), bounded));
    Floats series = splat(1.0F / 5040);
    for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
      series = Isa::fma(series, rest, splat(term));
    }
    return x < kLowest ? Floats{} : series * as<Floats>((as<Words>(shifted) + 127) << 23);
  }

 private:
  template <std::size_t... Lane>
  POWERINFER_INLINE static Words count_up(std::index_sequence<Lane...> /*lanes*/) {
    return Words{Lane...};
  }

  // Within each 128 bits, alternates runs of `Run` lanes from a and b, starting at lane `From`.
  template <std::size_t Run, std::size_t From, std::size_t... Lane>
  POWERINFER_INLINE static Words zip(Words a, Words b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(
        a, b, (Lane / Run % 2 * kLanes + Lane / 4 * 4 + From + (Run == 1 ? Lane % 4 / 2 : Lane % 2))...);
  }

  // Of a and then b, adds each run of `Run` lanes to the one after it, which halves their number.
  template <std::size_t Run, std::size_t... Lane>
  POWERINFER_INLINE static Floats join(Floats a, Floats b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (Lane + Lane / Run * Run)...) +
           __builtin_shufflevector(a, b, (Lane + Lane / Run * Run + Run)...);
  }

  template <std::size_t Distance, class Vector, std::size_t... Lane>
  POWERINFER_INLINE static Vector swap_lanes(Vector values, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
  }

  template <std::size_t Distance, class Vector, class Join>
  POWERINFER_INLINE static Vector fold(Vector values, Join combine) {
    values = combine(values, swap_lanes<Distance>(values, std::make_index_sequence<kLanes>()));
    if constexpr (Distance > 1) values = fold<Distance / 2>(values, combine);
    return values;
  }
};

// Asks for `Bytes` from `start` on, without waiting for them.
template <std::size_t Bytes>
POWERINFER_INLINE inline void prefetch(const void* start) {
  for (std::size_t at = 0; at < Bytes; at += kCacheLine) __builtin_prefetch(static_cast<const char*>(start) + at);
}

}  // namespace powerinfer::cpu
