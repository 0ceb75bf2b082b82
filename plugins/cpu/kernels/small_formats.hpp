#pragma once

#include "plugins/cpu/kernels/format.hpp"

// The formats whose block is one unit.
namespace powerinfer::cpu {

// An F16 scale, then 32 signed bytes.
template <class V>
struct Q8_0 : Layout<34, 1, 0, 2, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit * kBlockBytes;
    const Floats scale = factor * V::splat_half(block);
    if constexpr (V::kWorksOnBytes) {
      Floats values[8];
      for (std::size_t side = 0; side < 2; ++side)
        V::bytes_to_floats(load<Words>(block + 2 + 16 * side), 0, values + 4 * side);
      for (std::size_t i = 0; i < 8; ++i) sums[i] = V::fma(values[i], scale, sums[i]);
    } else {
      for (std::size_t i = 0; i < V::kPerUnit; ++i) {
        sums[i] = V::fma(V::to_floats(V::widen_i8(block + 2 + i * V::kLanes)), scale, sums[i]);
      }
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    Words codes[8];
    rows.codes(block * kBlockBytes + 2, codes);
    rows.codes(block * kBlockBytes + 18, codes + 4);
    for (Words& four : codes) four ^= kSignedFlip<V>;
    visit(block, signed_term<V>(codes, rows.leading_halves(block * kBlockBytes)));
  }
};

// An F16 scale, then nibbles that are each a value plus 8.
template <class V>
struct Q4_0 : Layout<18, 1, 0, 2, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit * kBlockBytes;
    if constexpr (V::kWorksOnBytes) {
      const Floats scale = factor * V::splat_half(block);
      Floats values[8];
      V::nibbles_less_8_to_floats(nibbles_of<V>(load<Words>(block + 2), 0), values);
      V::nibbles_less_8_to_floats(nibbles_of<V>(load<Words>(block + 2), 1), values + 4);
      for (std::size_t i = 0; i < 8; ++i) sums[i] = V::fma(values[i], scale, sums[i]);
    } else {
      // A nibble whose top bit is flipped is the signed value. At the top of a lane, it needs no extending.
      const Floats scale = factor * 0x1p-28F * V::splat_half(block);
      constexpr std::size_t kHalf = V::kPerUnit / 2;
      Words bytes[kHalf];
      V::spread_to_tops(block + 2, 0x88, bytes);
      for (std::size_t i = 0; i < kHalf; ++i) {
        sums[i] = V::fma(V::to_floats(bytes[i] << 4), scale, sums[i]);
        sums[i + kHalf] = V::fma(V::to_floats(bytes[i] & 0xF0000000), scale, sums[i + kHalf]);
      }
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    Words codes[8];
    unpack_nibbles<V>(rows, block * kBlockBytes + 2, codes);
    visit(block, centred_term<V, 15, 8>(codes, rows.leading_halves(block * kBlockBytes)));
  }

  POWERINFER_INLINE static Floats add_product(const SeparateRows<V>& rows, std::size_t block, Floats sum,
                                              const QuantizedUnit& x) requires(V::kDotsNibbleRows) {
    const std::size_t at = block * kBlockBytes;
    const auto dot = V::template dot_nibble_rows<15>(rows.starts, at + 2, x.steps, [](Words codes) { return codes; });
    return Centred<V, 8>{rows.leading_halves(at)}(sum, dot, x);
  }
};

// An F16 scale, an F16 offset if `Shifted`, a word of fifth bits if there are 5, and nibbles. Without an offset, the
// middle code is 0.
template <class V, int Bits, bool Shifted>
struct EvenlySpaced : Layout<(Shifted ? 4 : 2) + 4 * Bits, 1, 0, Shifted ? 4 : 2, Use::kRare> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using EvenlySpaced::Layout::kBlockBytes;
  using EvenlySpaced::Layout::kFactorsEnd;
  static constexpr std::size_t kNibbles = kBlockBytes - 16;
  static constexpr int kMax = (1 << Bits) - 1;
  static constexpr int kMiddle = 1 << (Bits - 1);

  // Moves the bit of value 4k + b into byte b, at bit k / 2 + k % 2 * 4.
  template <class Word>
  POWERINFER_INLINE static Word deal_to_bytes(Word bits) {
    Word differing = (bits >> 14 ^ bits) & 0x0000CCCC;
    bits ^= differing ^ differing << 14;
    differing = (bits >> 7 ^ bits) & 0x00AA00AA;
    return bits ^ differing ^ differing << 7;
  }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit * kBlockBytes;
    for (std::size_t side = 0; side < 2; ++side) {
      Quad codes = bits_of<4>(load<Quad>(block + kNibbles), 4 * side);
      if constexpr (Bits == 5) {
        const std::uint32_t bits = deal_to_bytes(load<std::uint32_t>(block + kFactorsEnd));
        codes |= bits_of<1>(Quad{bits, bits >> 4, bits >> 1, bits >> 5}, 2 * side) << 4;
      }
      if constexpr (Shifted) {
        add_shifted_half<V>(codes, V::splat_half(block), V::splat_half(block + 2), factor, side, sums);
      } else {
        add_centred_half<V>(codes, kMiddle, factor * V::splat_half(block), side, sums);
      }
    }
  }

  template <class Visit>
  POWERINFER_INLINE static void unpack(const InterleavedRows<V>& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    Words codes[8];
    unpack_nibbles<V>(rows, at + kNibbles, codes);
    if constexpr (Bits == 5) {
      const Words bits = deal_to_bytes(rows.word(at + kFactorsEnd));
      for (std::uint32_t k = 0; k < 8; ++k) {
        codes[k] |= (k % 2 == 0 ? bits << (4 - k / 2) : bits >> k / 2) & 0x10101010;
      }
    }
    if constexpr (Shifted) {
      visit(block, shifted_term<V, kMax>(codes, rows.halves(at), rows.halves(at + 2) * -0.125F));
    } else {
      visit(block, centred_term<V, kMax, kMiddle>(codes, rows.halves(at)));
    }
  }
};

template <class V>
using Q4_1 = EvenlySpaced<V, 4, true>;
template <class V>
using Q5_0 = EvenlySpaced<V, 5, false>;
template <class V>
using Q5_1 = EvenlySpaced<V, 5, true>;

// An F16 scale, then nibbles that number kIq4Levels.
template <class V>
struct IQ4_NL : Layout<18, 1, 0, 2, Use::kRare> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit * kBlockBytes;
    add_levels<V>(kIq4Levels, block + 2, factor * V::splat_half(block), sums);
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    Words codes[8];
    unpack_iq4<V>(rows, block * kBlockBytes + 2, codes);
    visit(block, signed_term<V>(codes, rows.halves(block * kBlockBytes)));
  }
};

// A byte e, for the scale 2 ^ (e - 128), then nibbles that number kFp4Levels.
template <class V>
struct MXFP4 : Layout<17, 1, 0, 1, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  // Small unsigned codes are quicker than signed ones, unless the dot products are signed anyway.
  static constexpr std::int8_t kZero = V::kWorksOnBytes ? 0 : 12;
  static constexpr int kMax = 12 + kZero;

  // 0 gives 0. 255 is not a number, and halving by subtraction makes its infinity a NaN, which no ReLU hides.
  POWERINFER_INLINE static Floats scale_of(Words exponents) {
    const auto power = as<Floats>(exponents << 23);
    return V::fma(power, V::splat(-0.5F), power);
  }
  POWERINFER_INLINE static Words codes_of(Words nibbles) { return V::look_up(as<Quad>(kFp4Levels + kZero), nibbles); }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit * kBlockBytes;
    add_levels<V>(kFp4Levels, block + 1, factor * scale_of(Words{} + *block), sums);
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const Floats scale = scale_of(rows.template narrow<std::uint8_t>(block * kBlockBytes));
    Words codes[8];
    unpack_nibbles<V>(rows, block * kBlockBytes + 1, codes);
    for (Words& four : codes) four = codes_of(four);
    visit(block, centred_term<V, kMax, kZero>(codes, scale));
  }

  POWERINFER_INLINE static Floats add_product(const SeparateRows<V>& rows, std::size_t block, Floats sum,
                                              const QuantizedUnit& x) requires(V::kDotsNibbleRows) {
    const std::size_t at = block * kBlockBytes;
    const auto dot = V::template dot_nibble_rows<kMax>(rows.starts, at + 1, x.steps,
                                                       [](Words nibbles) { return codes_of(nibbles); });
    return Centred<V, kZero>{scale_of(rows.template narrow<std::uint8_t>(at))}(sum, dot, x);
  }
};

}  // namespace powerinfer::cpu
