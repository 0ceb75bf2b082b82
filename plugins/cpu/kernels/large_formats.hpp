#pragma once

#include "plugins/cpu/kernels/format.hpp"

// The formats whose block is 8 units. A side is the first or the last 16 values of a unit.
namespace powerinfer::cpu {

// An instruction set may define this, to have the loops over a block of a common format unrolled. GCC's pragma cannot
// depend on a template's argument.
#ifndef POWERINFER_UNROLL_BLOCK
#define POWERINFER_UNROLL_BLOCK
#endif

// In 64 bytes of bit pairs, where a side's 16 bytes are. Its bits are pair unit % 4 of each.
constexpr std::size_t pairs_of(std::size_t unit, std::size_t side) { return unit / 4 * 32 + side * 16; }

// For each side a byte, with a scale in its low nibble and a minimum in its high one. Then 64 bytes of bit pairs, and
// F16 factors for the scales and the minimums.
template <class V>
struct Q2_K : Layout<84, 8, 80, 84, Use::kRare> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit / kBlockUnits * kBlockBytes;
    unit %= kBlockUnits;
    for (std::size_t side = 0; side < 2; ++side) {
      const std::uint8_t both = block[2 * unit + side];
      add_shifted_half<V>(bits_of<2>(load<Quad>(block + 16 + pairs_of(unit, side)), unit % 4 * 2),
                          V::splat_half(block + 80) * static_cast<float>(both & 15),
                          V::splat_half(block + 82) * -static_cast<float>(both >> 4), factor, side, sums);
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    const Floats scale_factor = rows.halves(at + 80);
    const Floats minimum_factor = rows.halves(at + 82) * (1.0F / 32);
#pragma GCC unroll 1
    for (std::size_t unit = 0; unit < 8; ++unit) {
      const Words four_bytes = rows.word(at + unit / 2 * 4) >> static_cast<std::uint32_t>(unit % 2 * 16);
#pragma GCC unroll 2
      for (std::size_t side = 0; side < 2; ++side) {
        Words codes[4];
        rows.codes(at + 16 + pairs_of(unit, side), codes);
        for (Words& four : codes) four = bits_of<2>(four, unit % 4 * 2);
        visit(block * kBlockUnits + unit,
              shifted_half_term<V, 3>(codes, side, V::to_floats(field_of<4>(four_bytes, 8 * side)) * scale_factor,
                                      V::to_floats(field_of<4>(four_bytes, 8 * side + 4)) * minimum_factor));
      }
    }
  }
};

// Values plus 4: 32 bytes with the high bits of unit u in bit u, and 64 of low bit pairs. Then 12 bytes with a 6-bit
// scale plus 32 for each side, and an F16 factor.
template <class V>
struct Q3_K : Layout<110, 8, 108, 110, Use::kRare> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr std::size_t kScales = 96;

  template <class Word>
  POWERINFER_INLINE static Word join(Word low, Word high, std::size_t unit) {
    return bits_of<2>(low, unit % 4 * 2) | bits_of<1>(high, unit) << 2;
  }

  // The scales of a unit's sides, in the two low bytes. word(i) is the i-th of the 12 bytes' three.
  POWERINFER_INLINE static auto scales_of(std::size_t unit, auto word) {
    return (bits_of<4>(word(unit / 2 % 2), unit / 4 * 4) | bits_of<2>(word(2), unit / 2 * 2) << 4) >>
           static_cast<std::uint32_t>(unit % 2 * 16);
  }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit / kBlockUnits * kBlockBytes;
    unit %= kBlockUnits;
    const std::uint32_t scales =
        scales_of(unit, [&](std::size_t i) POWERINFER_INLINE { return load<std::uint32_t>(block + kScales + 4 * i); });
    const Floats scale = factor * V::splat_half(block + kFactorsBegin);
    for (std::size_t side = 0; side < 2; ++side) {
      const Quad codes = join(load<Quad>(block + 32 + pairs_of(unit, side)), load<Quad>(block + 16 * side), unit);
      add_centred_half<V>(codes, 4, scale * (static_cast<float>(field_of<6>(scales, 8 * side)) - 32), side, sums);
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    const Floats factor = rows.halves(at + kFactorsBegin);
#pragma GCC unroll 1
    for (std::size_t unit = 0; unit < 8; ++unit) {
      const Words scales =
          scales_of(unit, [&](std::size_t i) POWERINFER_INLINE { return rows.word(at + kScales + 4 * i); });
#pragma GCC unroll 2
      for (std::size_t side = 0; side < 2; ++side) {
        Words codes[4];
        Words high[4];
        rows.codes(at + 32 + pairs_of(unit, side), codes);
        rows.codes(at + 16 * side, high);
        for (std::size_t i = 0; i < 4; ++i) codes[i] = join(codes[i], high[i], unit);
        const Floats scale = V::to_floats(field_of<6>(scales, 8 * side) - 32) * factor;
        visit(block * kBlockUnits + unit, centred_half_term<V, 7, 4>(codes, side, scale));
      }
    }
  }
};

// F16 factors for the scales and the minimums, and 12 bytes holding a 6-bit scale and minimum for each unit. With 5
// bits, 32 bytes follow that have the fifth bits of unit u in bit u. Then four runs of 32 bytes, whose low and high
// nibbles are two units.
template <class V, int Bits>
struct SixBitScales : Layout<16 + 32 * Bits, 8, 0, 4, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using SixBitScales::Layout::kBlockBytes;
  using SixBitScales::Layout::kBlockUnits;
  static constexpr std::size_t kNibbles = kBlockBytes - 128;

  // From the 12 bytes as three words: the scales and the minimums of the first (0) or the last (1) four units, with a
  // byte for each.
  template <class Word>
  POWERINFER_INLINE static std::pair<Word, Word> scales_and_minimums(const Word* packed, std::size_t half) {
    if (half == 0) return {packed[0], packed[1]};
    return {bits_of<4>(packed[2], 0) | (packed[0] >> 2 & 0x30303030),
            bits_of<4>(packed[2], 4) | (packed[1] >> 2 & 0x30303030)};
  }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit / kBlockUnits * kBlockBytes;
    unit %= kBlockUnits;
    std::uint32_t packed[3];
    std::memcpy(packed, block + 4, sizeof packed);
    const auto [scales, minimums] = scales_and_minimums(packed, unit / 4);
    const Floats scale = V::splat_half(block) * static_cast<float>(field_of<6>(scales, unit % 4 * 8));
    const Floats offset = V::splat_half(block + 2) * -static_cast<float>(field_of<6>(minimums, unit % 4 * 8));
    for (std::size_t side = 0; side < 2; ++side) {
      Quad codes = bits_of<4>(load<Quad>(block + kNibbles + unit / 2 * 32 + 16 * side), unit % 2 * 4);
      if constexpr (Bits == 5) codes |= bits_of<1>(load<Quad>(block + 16 + 16 * side), unit) << 4;
      add_shifted_half<V>(codes, scale, offset, factor, side, sums);
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    Words header[4];
    rows.words(at, header);
    const std::pair<Words, Words> steps[]{scales_and_minimums(header + 1, 0), scales_and_minimums(header + 1, 1)};
    const Floats scale_factor = rows.halves(at);
    const Floats minimum_factor = rows.halves(at + 2) * 0.125F;
    Words fifths[8];
    if constexpr (Bits == 5) {
      rows.codes(at + 16, fifths);
      rows.codes(at + 32, fifths + 4);
    }
    POWERINFER_UNROLL_BLOCK
    for (std::uint32_t run = 0; run < 4; ++run) {
      Words bytes[8];
      rows.codes(at + kNibbles + run * std::size_t{32}, bytes);
      rows.codes(at + kNibbles + run * std::size_t{32} + 16, bytes + 4);
#pragma GCC unroll 2
      for (std::uint32_t high = 0; high < 2; ++high) {
        Words codes[8];
        for (std::size_t i = 0; i < 8; ++i) {
          codes[i] = nibbles_of<V>(bytes[i], high);
          if constexpr (Bits == 5) codes[i] |= fifths[i] >> 2 * run << (4 - high) & 0x10101010;
        }
        const std::size_t place = run % 2 * 16 + high * 8;
        const Floats scale = V::to_floats(field_of<6>(steps[run / 2].first, place)) * scale_factor;
        const Floats minimum = V::to_floats(field_of<6>(steps[run / 2].second, place)) * minimum_factor;
        visit(block * kBlockUnits + 2 * run + high, shifted_term<V, (1 << Bits) - 1>(codes, scale, minimum));
      }
    }
  }
};

template <class V>
using Q4_K = SixBitScales<V, 4>;
template <class V>
using Q5_K = SixBitScales<V, 5>;

// Values plus 32: 128 bytes of low nibbles, 64 of high bit pairs, a signed scale for each side, and an F16 factor. In
// each half of the block, unit u takes nibble u / 2 of run u % 2.
template <class V>
struct Q6_K : Layout<210, 8, 208, 210, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr std::size_t kHighBits = 128;
  static constexpr std::size_t kScales = 192;

  // `unit` is a constant, under 4.
  POWERINFER_INLINE static Words join(Words low, Words high, std::uint32_t unit) {
    const Words top = (unit < 2 ? high << (4 - 2 * unit) : high >> (2 * unit - 4)) & 0x30303030;
    if constexpr (V::kWorksOnBytes) return V::with_nibbles_of(top, low, unit >= 2);
    return nibbles_of<V>(low, unit / 2) | top;
  }

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit / kBlockUnits * kBlockBytes;
    unit %= kBlockUnits;
    const Floats scale = factor * V::splat_half(block + kFactorsBegin);
    for (std::size_t side = 0; side < 2; ++side) {
      const auto low = load<Quad>(block + unit / 4 * 64 + unit % 2 * 32 + 16 * side);
      const auto high = load<Quad>(block + kHighBits + pairs_of(unit, side));
      const auto steps = static_cast<float>(load<std::int8_t>(block + kScales + 2 * unit + side));
      add_centred_half<V>(bits_of<4>(low, unit % 4 / 2 * 4) | bits_of<2>(high, unit % 4 * 2) << 4, 32, scale * steps,
                          side, sums);
    }
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    Words scales[4];
    rows.words(at + kScales, scales);
    const Floats factor = rows.halves(at + kFactorsBegin);
    POWERINFER_UNROLL_BLOCK
    for (std::size_t quarter = 0; quarter < 4; ++quarter) {
      const std::size_t half = quarter / 2;
      const std::size_t side = quarter % 2;
      Words low[2][4];
      Words high[4];
      rows.codes(at + half * 64 + side * 16, low[0]);
      rows.codes(at + half * 64 + 32 + side * 16, low[1]);
      rows.codes(at + kHighBits + half * 32 + side * 16, high);
#pragma GCC unroll 4
      for (std::uint32_t unit = 0; unit < 4; ++unit) {
        Words codes[4];
        for (std::size_t i = 0; i < 4; ++i) codes[i] = join(low[unit % 2][i], high[i], unit);
        const auto to_top = static_cast<std::uint32_t>(24 - (unit % 2 * 2 + side) * 8);
        const Floats scale = V::to_floats(as<typename V::Ints>(scales[2 * half + unit / 2] << to_top) >> 24) * factor;
        visit(block * kBlockUnits + 4 * half + unit, centred_half_term<V, 63, 32>(codes, side, scale));
      }
    }
  }
};

// An F16 factor, and for each unit a 6-bit scale plus 32: their high bit pairs in 2 bytes, and their low nibbles in 4.
// Then each unit's nibbles, which number kIq4Levels.
template <class V>
struct IQ4_XS : Layout<136, 8, 0, 4, Use::kCommon> {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  POWERINFER_INLINE static void add_scaled(const std::uint8_t* row, std::size_t unit, Floats factor, Floats* sums) {
    const std::uint8_t* block = row + unit / kBlockUnits * kBlockBytes;
    unit %= kBlockUnits;
    const std::uint32_t high = load<std::uint16_t>(block + 2);
    const std::uint32_t steps = field_of<4>(load<std::uint32_t>(block + 4), 4 * unit) | field_of<2>(high, 2 * unit)
                                                                                            << 4;
    add_levels<V>(kIq4Levels, block + 8 + 16 * unit, factor * V::splat_half(block) * (static_cast<float>(steps) - 32),
                  sums);
  }

  template <class Source, class Visit>
  POWERINFER_INLINE static void unpack(const Source& rows, std::size_t block, Visit visit) {
    const std::size_t at = block * kBlockBytes;
    const Floats factor = rows.halves(at);
    Words high = rows.template narrow<std::uint16_t>(at + 2) << 4;
    Words low[4];
    rows.words(at + 4, low);
#pragma GCC unroll 1
    for (std::size_t unit = 0; unit < 8; ++unit, high >>= 2, low[0] >>= 4) {
      Words codes[8];
      unpack_iq4<V>(rows, at + 8 + 16 * unit, codes);
      visit(block * kBlockUnits + unit,
            signed_term<V>(codes, V::to_floats(((high & 0x30) | (low[0] & 0xF)) - 32) * factor));
    }
  }
};

}  // namespace powerinfer::cpu
