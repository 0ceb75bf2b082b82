#pragma once

// The AVX-512 intrinsics that the kernels use: SIMDe's, and those that its release 0.7.4 lacks.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace powerinfer::emulated {

template <class Result, class To, class From, class Vector>
Result convert_lanes(Vector vector) {
  std::array<From, 16> from;
  std::array<To, 16> to;
  static_assert(sizeof from == sizeof(Vector) && sizeof to == sizeof(Result));
  std::memcpy(from.data(), &vector, sizeof from);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): extending the sign is the point
  for (std::size_t lane = 0; lane < to.size(); ++lane) to[lane] = static_cast<To>(from[lane]);
  return __builtin_bit_cast(Result, to);
}

inline simde__m512 widen_halves(simde__m256i halves) {
  const simde__m256 parts[]{simde_mm256_cvtph_ps(simde_mm256_castsi256_si128(halves)),
                            simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 1))};
  return __builtin_bit_cast(simde__m512, parts);
}

template <int Rounding>
simde__m256i narrow_to_halves(simde__m512 values) {
  static_assert(Rounding == SIMDE_MM_FROUND_TO_NEAREST_INT, "SIMDe ignores other modes");
  simde__m256 parts[2];
  std::memcpy(parts, &values, sizeof parts);
  return simde_mm256_set_m128i(simde_mm256_cvtps_ph(parts[1], Rounding), simde_mm256_cvtps_ph(parts[0], Rounding));
}

// Inlined into every unrolled loop, it would take most of the time to compile.
[[gnu::noinline]] inline simde__m512i dot_bytes(simde__m512i sums, simde__m512i unsigned_bytes, simde__m512i bytes) {
  return simde_mm512_dpbusd_epi32(sums, unsigned_bytes, bytes);
}

}  // namespace powerinfer::emulated

#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_dpbusd_epi32
#define _mm512_cvtepu8_epi32 powerinfer::emulated::convert_lanes<simde__m512i, std::int32_t, std::uint8_t>
#define _mm512_cvtepi8_epi32 powerinfer::emulated::convert_lanes<simde__m512i, std::int32_t, std::int8_t>
#define _mm512_cvtepu16_epi32 powerinfer::emulated::convert_lanes<simde__m512i, std::int32_t, std::uint16_t>
#define _mm512_cvtepi32_epi8 powerinfer::emulated::convert_lanes<simde__m128i, std::int8_t, std::int32_t>
#define _mm512_cvtph_ps powerinfer::emulated::widen_halves
#define _mm512_cvtps_ph(values, rounding) powerinfer::emulated::narrow_to_halves<(rounding)>(values)
#define _mm512_dpbusd_epi32 powerinfer::emulated::dot_bytes
