#pragma once

#include "plugins/cpu/kernels/row_sources.hpp"
#include "plugins/cpu/kernels/term.hpp"

// What GGUF's quantised formats share. Each derives from Layout, and offers:
//   add_scaled(row, unit, factor, sums)  sums += factor * one unit of one row, with a lane for each column
//   unpack(rows, block, visit)           one block of kLanes rows, with a lane for each row: calls visit(unit, term)
//                                        for each Term of it
// It may also have add_product(rows, block, sum, x): the bits that unpack() gives, in fewer instructions, for one token
// and rows in place.
namespace powerinfer::cpu {

// A common format is compiled into a kernel for each kind of call. A rare one has a single kernel for them all, as
// every kernel lengthens the build of every instruction set.
enum class Use { kCommon, kRare };

// Bytes [FactorsBegin, FactorsEnd) at one end of a block are fields of 2 bytes, or one of 1. The rest is read 4 bytes
// at a time.
template <std::size_t Bytes, std::size_t Units, std::size_t FactorsBegin, std::size_t FactorsEnd, Use Kind>
struct Layout {
  static constexpr std::size_t kBlockBytes = Bytes;
  static constexpr std::size_t kBlockUnits = Units;
  static constexpr std::size_t kFactorsBegin = FactorsBegin;
  static constexpr std::size_t kFactorsEnd = FactorsEnd;
  static constexpr bool kIsRare = Kind == Use::kRare;
};

constexpr std::uint32_t kLowNibbles = 0x0F0F0F0F;

// The low (0) or the high (1) nibble of each byte.
template <class V>
POWERINFER_INLINE inline typename V::Words nibbles_of(typename V::Words bytes, std::uint32_t high) {
  if constexpr (V::kWorksOnBytes) return high != 0 ? V::high_nibbles(bytes) : bytes & kLowNibbles;
  return bytes >> (4 * high) & kLowNibbles;
}

// Bits [first, first + Count) of each byte, of a word or a vector of them.
template <std::uint32_t Count, class Word>
POWERINFER_INLINE inline Word bits_of(Word bytes, std::size_t first) {
  return bytes >> static_cast<std::uint32_t>(first) & ((1U << Count) - 1) * 0x01010101;
}

// Bits [first, first + Count) of each word.
template <std::uint32_t Count, class Word>
POWERINFER_INLINE inline Word field_of(Word word, std::size_t first) {
  return word >> static_cast<std::uint32_t>(first) & ((1U << Count) - 1);
}

// A unit in 16 bytes: byte i has value i in its low nibble, and value i + 16 in its high one.
template <class V, class Source>
POWERINFER_INLINE inline void unpack_nibbles(const Source& rows, std::size_t at, typename V::Words (&codes)[8]) {
  rows.codes(at, codes);
  for (std::size_t i = 0; i < 4; ++i) {
    codes[i + 4] = nibbles_of<V>(codes[i], 1);
    codes[i] &= kLowNibbles;
  }
}

// What the nibbles of IQ4_NL and IQ4_XS, and those of MXFP4, stand for.
constexpr SignedBytes kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr SignedBytes kFp4Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

template <class V>
POWERINFER_INLINE inline void unpack_iq4(const auto& rows, std::size_t at, typename V::Words (&codes)[8]) {
  unpack_nibbles<V>(rows, at, codes);
  for (auto& four : codes) four = V::look_up(as<Quad>(kIq4Levels) ^ kSignedFlip<V>, four);
}

// For half a unit of one row: sums += (codes - zero) * scale. The differences are signed bytes.
template <class V>
POWERINFER_INLINE inline void add_centred_half(Quad codes, std::int8_t zero, typename V::Floats scale, std::size_t side,
                                               typename V::Floats* sums) {
  constexpr std::size_t kCount = V::kPerUnit / 2;
  typename V::Floats values[kCount];
  V::quad_to_floats(codes, zero, values);
  for (std::size_t i = 0; i < kCount; ++i) sums[side * kCount + i] = V::fma(values[i], scale, sums[side * kCount + i]);
}

// Likewise, sums += (codes * scale + offset) * factor.
template <class V, class Floats>
POWERINFER_INLINE inline void add_shifted_half(Quad codes, Floats scale, Floats offset, Floats factor, std::size_t side,
                                               Floats* sums) {
  constexpr std::size_t kCount = V::kPerUnit / 2;
  Floats values[kCount];
  V::quad_to_floats(codes, 0, values);
  for (std::size_t i = 0; i < kCount; ++i) {
    sums[side * kCount + i] = V::fma(V::fma(values[i], scale, offset), factor, sums[side * kCount + i]);
  }
}

// For a whole unit of one row, laid out as for unpack_nibbles: sums += levels[nibbles] * scale.
template <class V>
POWERINFER_INLINE inline void add_levels(SignedBytes levels, const std::uint8_t* nibbles, typename V::Floats scale,
                                         typename V::Floats* sums) {
  for (std::size_t side = 0; side < 2; ++side) {
    add_centred_half<V>(V::look_up(as<Quad>(levels), bits_of<4>(load<Quad>(nibbles), 4 * side)), 0, scale, side, sums);
  }
}

}  // namespace powerinfer::cpu
