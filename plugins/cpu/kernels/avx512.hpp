#pragma once

// Include the intrinsics first: the compiler's, or an emulation of them.
#include "plugins/cpu/kernels/table.hpp"

namespace powerinfer::cpu {

// AVX-512 F, BW, DQ, VL and VNNI.
struct Avx512 : Vectors<16> {
  static constexpr std::size_t kRegisters = 32;
  static constexpr bool kDotTakesFullBytes = true;
  static constexpr bool kDotsFours = true;
  static constexpr bool kDotsAcross = true;
  static constexpr bool kHasLoneStreams = true;
  static constexpr std::size_t kTileQueries = 6;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Words widen_u8(const void* from) { return as<Words>(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
  static Words widen_i8(const void* from) { return as<Words>(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
  static Words widen_u16(const void* from) { return as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
  static void store_i8(std::int8_t* to, Ints values) { store(to, _mm512_cvtepi32_epi8(as<__m512i>(values))); }
  static Quad look_up(Quad table, Quad indices) {
    return as<Quad>(_mm_shuffle_epi8(as<__m128i>(table), as<__m128i>(indices)));
  }
  static Words look_up(Quad table, Words indices) {
    return as<Words>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(as<__m128i>(table)), as<__m512i>(indices)));
  }
  static std::uint64_t sign_bits(Ints values) { return _mm512_movepi32_mask(as<__m512i>(values)); }

  static Floats load_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
  static Floats splat_half(const void* from) { return _mm512_cvtph_ps(_mm256_set1_epi16(load<std::int16_t>(from))); }
  static void store_halves(Half* to, Floats values) { store(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
  POWERINFER_INLINE static Floats gather_halves(const std::uint8_t* const* rows, std::size_t at) {
    const auto eight = [&](std::size_t first) POWERINFER_INLINE {
      const auto half = [&](std::size_t row) { return load<std::int16_t>(rows[first + row] + at); };
      return _mm_setr_epi16(half(0), half(1), half(2), half(3), half(4), half(5), half(6), half(7));
    };
    return _mm512_cvtph_ps(_mm256_set_m128i(eight(8), eight(0)));
  }

  POWERINFER_INLINE static Words load_quads(const std::uint8_t* const* rows, std::size_t at) {
    __m512i quads = _mm512_castsi128_si512(load<__m128i>(rows[0] + at));
    quads = _mm512_inserti32x4(quads, load<__m128i>(rows[4] + at), 1);
    quads = _mm512_inserti32x4(quads, load<__m128i>(rows[8] + at), 2);
    return as<Words>(_mm512_inserti32x4(quads, load<__m128i>(rows[12] + at), 3));
  }

  // The F16 that starts each of 16 blocks of 18 bytes.
  POWERINFER_INLINE static Floats scales_of_nibble_blocks(const std::uint8_t* blocks) {
    using Halves = Half __attribute__((vector_size(64)));
    const auto eight = [&](std::size_t at) POWERINFER_INLINE {
      return __builtin_shufflevector(load<Halves>(blocks + at), load<Halves>(blocks + at + 64), 0, 9, 18, 27, 36, 45,
                                     54, 63, 0, 9, 18, 27, 36, 45, 54, 63, 0, 9, 18, 27, 36, 45, 54, 63, 0, 9, 18, 27,
                                     36, 45, 54, 63);
    };
    return _mm512_cvtph_ps(_mm256_set_m128i(_mm512_castsi512_si128(as<__m512i>(eight(144))),
                                            _mm512_castsi512_si128(as<__m512i>(eight(0)))));
  }
  // The low nibble of each lane, less 8.
  POWERINFER_INLINE static Floats centred_nibbles(Words lanes) {
    const Floats levels{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
    return _mm512_permutexvar_ps(as<__m512i>(lanes), levels);
  }

  static __m512i four_steps(const std::int8_t* steps, std::size_t i) {
    return _mm512_set1_epi32(load<std::int32_t>(steps + 4 * i));
  }
  static __m512i four_steps(const Words* steps, std::size_t i) { return as<__m512i>(steps[i]); }

  // Two chains hide the instruction's latency.
  template <int Max, std::size_t Count>
  POWERINFER_INLINE static Ints dot(const Words (&weights)[Count], const auto* steps) {
    __m512i sums[2] = {};
    for (std::size_t i = 0; i < Count; ++i)
      sums[i % 2] = _mm512_dpbusd_epi32(sums[i % 2], as<__m512i>(weights[i]), four_steps(steps, i));
    return as<Ints>(sums[0]) + as<Ints>(sums[1]);
  }

  template <int Max, std::size_t Count>
  POWERINFER_INLINE static void dot_four(const Words (&weights)[Count], const QuantizedUnit* x, std::size_t side,
                                         Ints (&sums)[4]) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Count; ++i) {
#pragma GCC unroll 4
      for (std::size_t token = 0; token < 4; ++token) {
        const std::int8_t* const steps = x[token].steps + 16 * side;
#if defined(__AVX512VNNI__) && !defined(__clang__)
        // GCC would broadcast in an instruction of its own, which costs a prompt 2 to 3%.
        asm("vpdpbusd %2%{1to16%}, %1, %0"
            : "+v"(sums[token])
            : "v"(weights[i]), "m"(*reinterpret_cast<const std::int8_t(*)[4]>(steps + 4 * i)));
#else
        sums[token] =
            as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sums[token]), as<__m512i>(weights[i]), four_steps(steps, i)));
#endif
      }
    }
  }
};

}  // namespace powerinfer::cpu
