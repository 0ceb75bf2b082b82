#include <immintrin.h>

#include "plugins/cpu/kernels/table.hpp"

namespace powerinfer::cpu {
namespace {

struct Avx2 : Vectors<8> {
  static constexpr std::size_t kRegisters = 16;
  static constexpr bool kDotTakesFullBytes = false;
  static constexpr bool kDotsNibbleRows = true;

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
  static std::uint64_t sign_bits(Ints values) { return _mm256_movemask_ps(as<__m256>(values)); }

  static Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  static Floats splat_half(const void* from) { return _mm256_cvtph_ps(_mm_set1_epi16(load<std::int16_t>(from))); }
  static void store_halves(Half* to, Floats values) { store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
  POWERINFER_INLINE static Floats gather_halves(const std::uint8_t* const* rows, std::size_t at) {
    const auto half = [&](std::size_t row) { return load<std::int16_t>(rows[row] + at); };
    return _mm256_cvtph_ps(_mm_setr_epi16(half(0), half(1), half(2), half(3), half(4), half(5), half(6), half(7)));
  }

  // One instruction a row, each loading 16 bytes that have the F16 in that row's place. So 14 bytes on either side of
  // it must belong to the row.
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

  static __m256i four_steps(const std::int8_t* steps) { return _mm256_set1_epi32(load<std::int32_t>(steps)); }
  static Ints widen_pairs(__m256i pairs) { return as<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))); }

  // Sums stay in 16 bits for as long as they cannot overflow.
  template <int Max, std::size_t Count>
  POWERINFER_INLINE static Ints dot(const Words (&weights)[Count], const std::int8_t* steps) {
    constexpr std::size_t kSafe = std::min<std::size_t>(Count, INT16_MAX / (2 * 127 * Max));
    Ints sum{};
    for (std::size_t first = 0; first < Count; first += kSafe) {
      __m256i pairs{};
      for (std::size_t i = first; i < first + kSafe; ++i) {
        pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(as<__m256i>(weights[i]), four_steps(steps + 4 * i)));
      }
      sum += widen_pairs(pairs);
    }
    return sum;
  }

  // Lane i: the 16 low and then the 16 high nibbles at rows[i] + at . steps. It multiplies first and transposes the
  // sums, which are fewer than the weights. None passes 16 * 15 * 127 before the last step, so packing loses nothing.
  POWERINFER_INLINE static Ints dot_nibble_rows(const std::uint8_t* const* rows, std::size_t at,
                                                const std::int8_t* steps) {
    const __m256i first = _mm256_broadcastsi128_si256(load<__m128i>(steps));
    const __m256i last = _mm256_broadcastsi128_si256(load<__m128i>(steps + 16));
    const auto sums_of = [&](std::size_t row) POWERINFER_INLINE {
      const Words bytes = load_quads(rows + row, at);
      return widen_pairs(_mm256_add_epi16(_mm256_maddubs_epi16(as<__m256i>(bytes & kLowNibbles), first),
                                          _mm256_maddubs_epi16(as<__m256i>(bytes >> 4 & kLowNibbles), last)));
    };
    const auto join = [](Ints a, Ints b) { return widen_pairs(_mm256_packs_epi32(as<__m256i>(a), as<__m256i>(b))); };
    return join(join(sums_of(0), sums_of(1)), join(sums_of(2), sums_of(3)));
  }

  POWERINFER_INLINE static Ints dot_signed(const Words (&weights)[8], const std::int8_t* steps) {
    Ints sum{};
    for (std::size_t i = 0; i < 8; ++i) {
      const auto four = as<__m256i>(weights[i]);
      sum +=
          widen_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(four), _mm256_sign_epi8(four_steps(steps + 4 * i), four)));
    }
    return sum;
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");

}  // namespace powerinfer::cpu
