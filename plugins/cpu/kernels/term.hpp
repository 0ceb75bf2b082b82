#pragma once

#include "plugins/cpu/kernels/vectors.hpp"

namespace powerinfer::cpu {

// As the `Max` of codes: they are signed, so this is their largest magnitude.
constexpr int kSignedBytes = 128;

// The unpacked codes of a unit, or of half of one, of kLanes rows. They multiply a token's steps from 16 * side on, and
// finish(sum, dot, x) scales that and adds it to the sum. The dot product is exact however it is computed, so all the
// ways to add a term give the same bits.
template <class V, int Max, std::size_t Count, class Finish>
struct Term {
  using Floats = typename V::Floats;
  static constexpr std::size_t kValues = 4 * Count;
  const typename V::Words (&codes)[Count];
  std::size_t side;
  Finish finish;

  POWERINFER_INLINE Floats add(Floats sum, const auto& x) const {
    if constexpr (Max == kSignedBytes && !V::kWorksOnBytes) {
      return finish(sum, V::dot_signed(codes, x.steps + 16 * side), x);
    } else {
      return finish(sum, V::template dot<Max>(codes, x.steps + 16 * side), x);
    }
  }

  // For codes from UntransposedRows.
  POWERINFER_INLINE Floats add_untransposed(Floats sum, const QuantizedUnit& x) const {
    return finish(sum, V::template dot_along_rows<Max>(codes, x.steps + 16 * side), x);
  }

  POWERINFER_INLINE void add_to_each(Floats* sums, const QuantizedUnit* x, std::size_t tokens) const {
    if constexpr (V::kDotsPairs) {
      // The odd one out goes first, so that the pairs' form of the codes can take the registers of this one.
      if (tokens % 2 != 0) sums[tokens - 1] = add(sums[tokens - 1], x[tokens - 1]);
      const auto dot_pair = V::pair_dotter(codes, side);
      for (std::size_t token = 0; token + 1 < tokens; token += 2) {
        const auto dots = dot_pair(x + token);
        const Floats former = finish(sums[token], dots[0], x[token]);
        const Floats latter = finish(sums[token + 1], dots[1], x[token + 1]);
        sums[token] = former;
        sums[token + 1] = latter;
      }
    } else {
      for (std::size_t token = 0; token < tokens; ++token) sums[token] = add(sums[token], x[token]);
    }
  }

  // The same in more code, which is quicker for many tokens.
  POWERINFER_INLINE void add_to_many(Floats* sums, const QuantizedUnit* x, std::size_t tokens) const {
    if constexpr (V::kDotsFours) {
      for (const QuantizedUnit* end = x + tokens / 4 * 4; x != end; x += 4, sums += 4) {
        typename V::Ints dots[4] = {};
        V::template dot_four<Max>(codes, x, side, dots);
#pragma GCC unroll 4
        for (std::size_t token = 0; token < 4; ++token) sums[token] = finish(sums[token], dots[token], x[token]);
      }
      const std::size_t rest = tokens % 4;
#pragma GCC unroll 1
      for (std::size_t token = 0; token < rest; ++token) sums[token] = add(sums[token], x[token]);
    } else {
      add_to_each(sums, x, tokens);
    }
  }
};

template <class V, int Max, std::size_t Count, class Finish>
POWERINFER_INLINE inline auto term_of(const typename V::Words (&codes)[Count], std::size_t side, Finish finish) {
  return Term<V, Max, Count, Finish>{codes, side, finish};
}

// Finishes a unit whose values are (code - Zero) * scale.
template <class V, int Zero>
struct Centred {
  using Floats = typename V::Floats;
  Floats scale;

  POWERINFER_INLINE Floats operator()(Floats sum, typename V::Ints dot, const auto& x) const {
    if constexpr (Zero == 0) return V::fma(V::to_floats(dot) * x.scale, scale, sum);
    return V::fma(V::fma(V::to_floats(dot), V::splat(x.scale), V::splat(x.sum_times_minus_8) * (Zero / 8.0F)), scale,
                  sum);
  }
};

template <class V, int Max, int Zero>
POWERINFER_INLINE inline auto centred_term(const typename V::Words (&codes)[8], typename V::Floats scale) {
  return term_of<V, Max>(codes, 0, Centred<V, Zero>{scale});
}

// signed_term() takes signed bytes that have been exclusive-ored with this.
template <class V>
constexpr std::uint32_t kSignedFlip = V::kDotTakesFullBytes ? 0x80808080 : 0;

template <class V>
POWERINFER_INLINE inline auto signed_term(const typename V::Words (&codes)[8], typename V::Floats scale) {
  if constexpr (V::kDotTakesFullBytes) {
    return centred_term<V, 255, 128>(codes, scale);
  } else {
    return centred_term<V, kSignedBytes, 0>(codes, scale);
  }
}

// Values are code * scale - 8 * minimum.
template <class V, int Max, class Floats>
POWERINFER_INLINE inline auto shifted_term(const typename V::Words (&codes)[8], Floats scale, Floats minimum) {
  return term_of<V, Max>(codes, 0, [=](Floats sum, typename V::Ints dot, const QuantizedUnit& x) POWERINFER_INLINE {
    return V::fma(V::to_floats(dot) * x.scale, scale, V::fma(minimum, V::splat(x.sum_times_minus_8), sum));
  });
}

// Of half a unit, whose values are (code - Zero) * scale.
template <class V, int Max, int Zero, class Floats>
POWERINFER_INLINE inline auto centred_half_term(const typename V::Words (&codes)[4], std::size_t side, Floats scale) {
  return term_of<V, Max>(codes, side, [=](Floats sum, typename V::Ints dot, const QuantizedUnit& x) POWERINFER_INLINE {
    const Floats shift = V::splat(x.half_sums_times_minus_32[side]) * (Zero / 32.0F);
    return V::fma(V::fma(V::to_floats(dot), V::splat(x.scale), shift), scale, sum);
  });
}

// Of half a unit, whose values are code * scale - 32 * minimum.
template <class V, int Max, class Floats>
POWERINFER_INLINE inline auto shifted_half_term(const typename V::Words (&codes)[4], std::size_t side, Floats scale,
                                                Floats minimum) {
  return term_of<V, Max>(codes, side, [=](Floats sum, typename V::Ints dot, const QuantizedUnit& x) POWERINFER_INLINE {
    return sum + V::fma(V::to_floats(dot) * x.scale, scale, minimum * x.half_sums_times_minus_32[side]);
  });
}

}  // namespace powerinfer::cpu
