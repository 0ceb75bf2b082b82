#include <immintrin.h>

#include <bit>

#include "plugins/cpu/kernels/table.hpp"

namespace powerinfer::cpu {
namespace {

struct Avx2 : Vectors<8> {
  static constexpr std::size_t kRegisters = 16;
  static constexpr bool kDotTakesFullBytes = false;
  static constexpr bool kDotsNibbleRows = true;
  static constexpr bool kDotsFours = true;
  static constexpr bool kDotsAcross = true;
  static constexpr bool kHasLoneStreams = true;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Words widen_u8(const void* from) { return as<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
  static Words widen_i8(const void* from) { return as<Words>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
  static Words widen_u16(const void* from) { return as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
  static void store_i8(std::int8_t* to, Ints values) {
    const auto all = as<__m256i>(values);
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storeu_si64(to, _mm_packs_epi16(shorts, shorts));
  }

  POWERINFER_INLINE static void shuffle_to_tops(const std::uint8_t* bytes, std::uint8_t flip, Words* out) {
    const __m256i both = _mm256_broadcastsi128_si256(load<__m128i>(bytes)) ^ _mm256_set1_epi8(static_cast<char>(flip));
    // An index with its top bit set gives a zero.
    const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7} << 24 | 0x808080;
    out[0] = as<Words>(_mm256_shuffle_epi8(both, as<__m256i>(order)));
    out[1] = as<Words>(_mm256_shuffle_epi8(both, as<__m256i>(order + (8 << 24))));
  }
  static Words widen_quad(Quad bytes, std::size_t half) {
    const auto all = as<__m128i>(bytes);
    return as<Words>(_mm256_cvtepi8_epi32(half == 0 ? all : _mm_unpackhi_epi64(all, all)));
  }
  static Quad look_up(Quad table, Quad indices) {
    return as<Quad>(_mm_shuffle_epi8(as<__m128i>(table), as<__m128i>(indices)));
  }
  static Words look_up(Quad table, Words indices) {
    const Words both = __builtin_shufflevector(table, table, 0, 1, 2, 3, 0, 1, 2, 3);
    return as<Words>(_mm256_shuffle_epi8(as<__m256i>(both), as<__m256i>(indices)));
  }
  static std::uint64_t sign_bits(Ints values) { return _mm256_movemask_ps(as<__m256>(values)); }

  static Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  static Floats splat_half(const void* from) { return _mm256_cvtph_ps(_mm_set1_epi16(load<std::int16_t>(from))); }
  static void store_halves(Half* to, Floats values) { store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
  POWERINFER_INLINE static Floats gather_halves(const std::uint8_t* const* rows, std::size_t at) {
    const auto half = [&](std::size_t row) { return load<std::int16_t>(rows[row] + at); };
    return _mm256_cvtph_ps(_mm_setr_epi16(half(0), half(1), half(2), half(3), half(4), half(5), half(6), half(7)));
  }

  // One instruction a row, each loading 16 bytes that have the F16 in that row's place. So 2 * row bytes before it, and
  // the rest after it, must be readable.
  POWERINFER_INLINE static Floats gather_inner_halves(const std::uint8_t* const* rows, std::size_t at) {
    const auto placed = [&](std::size_t row) { return load<__m128i>(rows[row] + at - 2 * row); };
    __m128i halves = _mm_blend_epi16(placed(0), placed(1), 1 << 1);
    halves = _mm_blend_epi16(halves, placed(2), 1 << 2);
    halves = _mm_blend_epi16(halves, placed(3), 1 << 3);
    halves = _mm_blend_epi16(halves, placed(4), 1 << 4);
    halves = _mm_blend_epi16(halves, placed(5), 1 << 5);
    halves = _mm_blend_epi16(halves, placed(6), 1 << 6);
    return _mm256_cvtph_ps(_mm_blend_epi16(halves, placed(7), 1 << 7));
  }

  static Words load_quads(const std::uint8_t* const* rows, std::size_t at) {
    return as<Words>(_mm256_setr_m128i(load<__m128i>(rows[0] + at), load<__m128i>(rows[4] + at)));
  }

  static __m256i four_steps(const std::int8_t* steps, std::size_t i) {
    return _mm256_set1_epi32(load<std::int32_t>(steps + 4 * i));
  }
  static __m256i four_steps(const Words* steps, std::size_t i) { return as<__m256i>(steps[i]); }
  static Ints widen_pairs(__m256i pairs) { return as<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))); }

  static __m256i signed_pairs(__m256i weights, __m256i steps) {
    return _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(steps, weights));
  }

  // Sums stay in 16 bits for as long as they cannot overflow.
  template <int Max, std::size_t Count>
  static constexpr std::size_t kSafeRun = std::min(Count, std::bit_floor<std::size_t>(INT16_MAX / (2 * 127 * Max)));

  template <int Max, std::size_t Count>
  POWERINFER_INLINE static Ints dot(const Words (&weights)[Count], const auto* steps) {
    constexpr std::size_t kSafe = kSafeRun<Max, Count>;
    Ints sum{};
    for (std::size_t first = 0; first < Count; first += kSafe) {
      __m256i pairs{};
      for (std::size_t i = first; i < first + kSafe; ++i) {
        pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(as<__m256i>(weights[i]), four_steps(steps, i)));
      }
      sum += widen_pairs(pairs);
    }
    return sum;
  }

  // The tokens take turns, so that few instructions wait for another. The empty asm keeps the compiler to that order.
  template <int Max, std::size_t Count>
  POWERINFER_INLINE static void dot_four(const Words (&weights)[Count], const QuantizedUnit* x, std::size_t side,
                                         Ints (&sums)[4]) {
    constexpr std::size_t kRun = kSafeRun<Max, Count>;
    __m256i pairs[4] = {};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Count; ++i) {
#pragma GCC unroll 4
      for (std::size_t token = 0; token < 4; ++token) {
        const auto four = as<__m256i>(weights[i]);
        const auto steps = as<__m256i>(_mm256_set1_ps(load<float>(x[token].steps + 16 * side + 4 * i)));
        __m256i sum = Max == kSignedBytes ? signed_pairs(four, steps) : _mm256_maddubs_epi16(four, steps);
        if (i % kRun != 0) sum = _mm256_add_epi16(sum, pairs[token]);
        if (i % kRun == kRun - 1 && (i + 1 < Count || kRun == 1)) {
          Ints wide = sums[token] + widen_pairs(sum);
          asm volatile("" : "+x"(wide));
          sums[token] = wide;
        } else {
          asm volatile("" : "+x"(sum));
          pairs[token] = sum;
        }
      }
    }
    if constexpr (kRun > 1) {
      for (std::size_t token = 0; token < 4; ++token) sums[token] += widen_pairs(pairs[token]);
    }
  }

  // Lane i: codes_of(the 16 low and then the 16 high nibbles at rows[i] + at) . steps. It multiplies first and
  // transposes the sums, which are fewer than the weights, by packing them into 16 bits for as long as they fit.
  template <int Max, class Codes>
  POWERINFER_INLINE static Ints dot_nibble_rows(const std::uint8_t* const* rows, std::size_t at,
                                                const std::int8_t* steps, Codes codes_of) {
    static_assert(8 * 127 * Max <= INT16_MAX);
    const __m256i first = _mm256_broadcastsi128_si256(load<__m128i>(steps));
    const __m256i last = _mm256_broadcastsi128_si256(load<__m128i>(steps + 16));
    const auto sums_of = [&](std::size_t row) POWERINFER_INLINE {
      const Words bytes = load_quads(rows + row, at);
      return widen_pairs(_mm256_add_epi16(_mm256_maddubs_epi16(as<__m256i>(codes_of(bytes & kLowNibbles)), first),
                                          _mm256_maddubs_epi16(as<__m256i>(codes_of(bytes >> 4 & kLowNibbles)), last)));
    };
    const auto join = [](Ints a, Ints b) { return widen_pairs(_mm256_packs_epi32(as<__m256i>(a), as<__m256i>(b))); };
    const Ints former = join(sums_of(0), sums_of(1));
    const Ints latter = join(sums_of(2), sums_of(3));
    if constexpr (16 * 127 * Max <= INT16_MAX) return join(former, latter);
    const auto a = as<__m256>(former), b = as<__m256>(latter);
    return as<Ints>(_mm256_shuffle_ps(a, b, 0x88)) + as<Ints>(_mm256_shuffle_ps(a, b, 0xDD));
  }

  POWERINFER_INLINE static Ints dot_signed(const Words (&weights)[8], const auto* steps) {
    Ints sum{};
    for (std::size_t i = 0; i < 8; ++i) sum += widen_pairs(signed_pairs(as<__m256i>(weights[i]), four_steps(steps, i)));
    return sum;
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");

}  // namespace powerinfer::cpu
