#include "plugins/gpu/repack.hpp"

#include <powerinfer_allowance.h>

#include <cstring>

namespace powerinfer::gpu {
namespace {

using std::size_t;
using std::uint32_t;
using std::uint8_t;

constexpr uint32_t kLowNibbles = 0x0F0F0F0F;
constexpr uint32_t kLowPairs = 0x03030303;
constexpr uint32_t kLowBits = 0x01010101;

uint32_t word_at(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

void set_word(uint8_t* bytes, uint32_t word) { std::memcpy(bytes, &word, sizeof word); }

void repack_q4_0(size_t units, const uint8_t* from, uint8_t* to) {
  for (size_t unit = 0; unit < units; ++unit, from += 18) {
    uint8_t nibbles[16];
    for (size_t i = 0; i < 16; ++i) nibbles[i] = from[2 + i] ^ 0x88;
    std::memcpy(to + 16 * unit, nibbles, 16);
    std::memcpy(to + 16 * units + 2 * unit, from, 2);
  }
}

void repack_q8_0(size_t units, const uint8_t* from, uint8_t* to) {
  for (size_t unit = 0; unit < units; ++unit, from += 34) {
    std::memcpy(to + 16 * unit, from + 2, 16);
    std::memcpy(to + 16 * (units + unit), from + 18, 16);
    std::memcpy(to + 32 * units + 2 * unit, from, 2);
  }
}

// From a file's word, in which bit i belongs to value i.
uint32_t bits_from_word(uint32_t word) {
  uint32_t bits = 0;
  // The product holds the four bits again at every seventh place, so bit b comes to the foot of byte b.
  for (size_t k = 0; k < 8; ++k) bits |= ((word >> (4 * k) & 15) * 0x00204081 & kLowBits) << k;
  return bits;
}

// From one bit of each of 32 bytes.
uint32_t bits_from_bytes(const uint8_t* bytes, size_t place) {
  uint32_t bits = 0;
  for (size_t k = 0; k < 8; ++k) bits |= (word_at(bytes + 4 * k) >> place & kLowBits) << k;
  return bits;
}

// Q4_1, Q5_0 and Q5_1, whose blocks are a header, perhaps the fifth bits, and the nibbles.
void repack_plain(size_t units, size_t header_bytes, bool has_fifth_bits, const uint8_t* from, uint8_t* to) {
  const size_t code_bytes = has_fifth_bits ? 20 : 16;
  for (size_t unit = 0; unit < units; ++unit, from += header_bytes + code_bytes) {
    std::memcpy(to + 16 * unit, from + header_bytes + code_bytes - 16, 16);
    if (has_fifth_bits) set_word(to + 16 * units + 4 * unit, bits_from_word(word_at(from + header_bytes)));
    std::memcpy(to + code_bytes * units + header_bytes * unit, from, header_bytes);
  }
}

// IQ4_NL, IQ4_XS and MXFP4, whose blocks are a header and the nibbles of their units.
void repack_tabled(size_t units, size_t header_bytes, size_t block_units, const uint8_t* from, uint8_t* to) {
  const auto side_by_side = [](uint32_t nibbles) {
    const uint32_t pairs = (nibbles | nibbles >> 4) & 0x00FF00FF;
    return (pairs | pairs >> 8) & 0xFFFF;
  };
  uint8_t* headers = to + 16 * units;
  for (size_t block = 0; block < units / block_units; ++block) {
    std::memcpy(headers + header_bytes * block, from, header_bytes);
    from += header_bytes;
    for (size_t i = 0; i < 4 * block_units; ++i, from += 4, to += 4) {
      const uint32_t word = word_at(from);
      set_word(to, side_by_side(word & kLowNibbles) | side_by_side(word >> 4 & kLowNibbles) << 16);
    }
  }
}

// From the 64 bytes that hold two bits of each of a block's values.
void set_bit_pairs(uint8_t* to, const uint8_t* codes, size_t unit) {
  for (size_t half = 0; half < 2; ++half) {
    const uint8_t* run = codes + unit / 4 * 32 + 16 * half;
    uint32_t pairs = 0;
    for (size_t j = 0; j < 4; ++j) pairs |= (word_at(run + 4 * j) >> (unit % 4 * 2) & kLowPairs) << (2 * j);
    set_word(to + 4 * half, pairs);
  }
}

void repack_q2_k(size_t units, const uint8_t* from, uint8_t* to) {
  for (size_t block = 0; block < units / 8; ++block, from += 84) {
    for (size_t unit = 0; unit < 8; ++unit) set_bit_pairs(to + 8 * (8 * block + unit), from + 16, unit);
    std::memcpy(to + 8 * units + 16 * block, from, 16);
    std::memcpy(to + 10 * units + 4 * block, from + 80, 4);
  }
}

// Of one of a block's 16 half units.
uint32_t q3_k_multiple(const uint8_t* bytes, size_t half) {
  return (bytes[half % 8] >> (half / 8 * 4) & 15) | (bytes[8 + half % 4] >> (half / 4 * 2) & 3) << 4;
}

void repack_q3_k(size_t units, const uint8_t* from, uint8_t* to) {
  for (size_t block = 0; block < units / 8; ++block, from += 110) {
    uint32_t high_bits = 0;
    for (size_t unit = 0; unit < 8; ++unit) {
      const size_t index = 8 * block + unit;
      set_bit_pairs(to + 8 * index, from + 32, unit);
      set_word(to + 8 * units + 4 * index, bits_from_bytes(from, unit));
      const uint32_t multiples = q3_k_multiple(from + 96, 2 * unit) | q3_k_multiple(from + 96, 2 * unit + 1) << 6;
      to[12 * units + index] = static_cast<uint8_t>(multiples);
      high_bits |= multiples >> 8 << (4 * unit);
    }
    set_word(to + 13 * units + 4 * block, high_bits);
    std::memcpy(to + 27 * units / 2 + 2 * block, from + 108, 2);
  }
}

// A unit's multiple of the step, and above it that of the offset.
uint32_t q4_k_multiples(const uint8_t* bytes, size_t unit) {
  if (unit < 4) return (bytes[unit] & 63) | (bytes[unit + 4] & 63) << 6;
  return (bytes[unit + 4] & 15) | (bytes[unit - 4] >> 6) << 4 | (bytes[unit + 4] >> 4) << 6 | (bytes[unit] >> 6) << 10;
}

// Q5_K has its fifth bits between the header and the nibbles of a Q4_K block.
void repack_q4_k(size_t units, bool has_fifth_bits, const uint8_t* from, uint8_t* to) {
  const size_t nibbles_start = has_fifth_bits ? 48 : 16;
  for (size_t block = 0; block < units / 8; ++block, from += nibbles_start + 128) {
    uint8_t* header = to + (has_fifth_bits ? 20 : 16) * units + 16 * block;
    uint32_t high_bits = 0;
    for (size_t unit = 0; unit < 8; ++unit) {
      if (has_fifth_bits) set_word(to + 16 * units + 4 * (8 * block + unit), bits_from_bytes(from + 16, unit));
      const uint8_t* run = from + nibbles_start + unit / 2 * 32;
      const size_t shift = unit % 2 * 4;
      for (size_t i = 0; i < 16; i += 4) {
        set_word(to + 16 * (8 * block + unit) + i,
                 (word_at(run + i) >> shift & kLowNibbles) | (word_at(run + 16 + i) >> shift & kLowNibbles) << 4);
      }
      const uint32_t multiples = q4_k_multiples(from + 4, unit);
      header[4 + unit] = static_cast<uint8_t>(multiples);
      high_bits |= multiples >> 8 << (4 * unit);
    }
    set_word(header, word_at(from));
    set_word(header + 12, high_bits);
  }
}

void repack_q6_k(size_t units, const uint8_t* from, uint8_t* to) {
  for (size_t unit = 0; unit < units; ++unit) {
    const uint8_t* block = from + unit / 8 * 210;
    const uint8_t* low = block + unit % 8 / 4 * 64 + unit % 2 * 32;
    const uint8_t* high = block + 128 + unit % 8 / 4 * 32;
    uint32_t low_bits[2] = {};
    for (size_t word = 0; word < 4; ++word) {
      uint32_t nibbles = 0;
      for (size_t half = 0; half < 2; ++half) {
        const size_t at = 16 * half + 4 * word;
        const uint32_t levels = ((word_at(low + at) >> (unit % 4 / 2 * 4) & kLowNibbles) |
                                 (word_at(high + at) >> (unit % 4 * 2) & kLowPairs) << 4) ^
                                0x20202020;
        nibbles |= (levels >> 2 & kLowNibbles) << (4 * half);
        low_bits[half] |= (levels & kLowPairs) << (2 * word);
      }
      set_word(to + 16 * unit + 4 * word, nibbles);
    }
    std::memcpy(to + 16 * units + 8 * unit, low_bits, 8);
    std::memcpy(to + 24 * units + 2 * unit, block + 192 + unit % 8 * 2, 2);
    std::memcpy(to + 26 * units + unit / 8 * 2, block + 208, 2);
  }
}

}  // namespace

void repack_row(uint32_t type, uint32_t columns, const uint8_t* from, uint8_t* to) {
  const size_t units = columns / 32;
  switch (type) {
    case PI_Q4_0:
      return repack_q4_0(units, from, to);
    case PI_Q4_1:
      return repack_plain(units, 4, false, from, to);
    case PI_Q5_0:
      return repack_plain(units, 2, true, from, to);
    case PI_Q5_1:
      return repack_plain(units, 4, true, from, to);
    case PI_Q8_0:
      return repack_q8_0(units, from, to);
    case PI_Q2_K:
      return repack_q2_k(units, from, to);
    case PI_Q3_K:
      return repack_q3_k(units, from, to);
    case PI_Q4_K:
      return repack_q4_k(units, false, from, to);
    case PI_Q5_K:
      return repack_q4_k(units, true, from, to);
    case PI_Q6_K:
      return repack_q6_k(units, from, to);
    case PI_IQ4_NL:
      return repack_tabled(units, 2, 1, from, to);
    case PI_IQ4_XS:
      return repack_tabled(units, 8, 8, from, to);
    case PI_MXFP4:
      return repack_tabled(units, 1, 1, from, to);
    default:
      std::memcpy(to, from, pi_row_data_bytes(type, columns));
  }
}

}  // namespace powerinfer::gpu
