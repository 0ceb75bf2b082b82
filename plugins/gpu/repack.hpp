#pragma once

#include <cstdint>

namespace powerinfer::gpu {

// Rearranges a file's row, without changing its size, so that the lanes of a warp make aligned and adjacent loads.
// A quantised row becomes planes, which follow one another. Each has an entry for every unit of 32 values, or for
// every block of 8 units. A unit's codes are kept in some of these:
//
//   nibbles    16 bytes, where byte i holds value i in its low half and value i + 16 in its high half
//   indices    16 bytes, where nibble 4h + b of word j is value 16h + 4j + b
//   bit pairs  8 bytes, where value 16h + 4j + b is at bit 2j of byte 4h + b
//   bits       4 bytes, where value 4k + b is bit k of byte b
//
// These are the planes of each type:
//
//   Q4_0    signed nibbles; the F16 step
//   Q4_1    nibbles; the F16 step and least value
//   Q5_0    nibbles; the fifth bits; the F16 step
//   Q5_1    nibbles; the fifth bits; the F16 step and least value
//   Q8_0    the first 16 codes; the other 16; the F16 step
//   Q2_K    bit pairs; the file's two bytes of multiples; the block's two F16 units
//   Q3_K    bit pairs; the third bits; of its halves' 12 bits of multiples the low 8; the high 4; the block's F16 unit
//   Q4_K    nibbles; 16 bytes a block: its two F16 units, then of each unit's 12 bits of multiples (the step's, then
//           the offset's) the low 8, then the high 4
//   Q5_K    nibbles; the fifth bits; 16 bytes a block, as in Q4_K
//   Q6_K    the signed levels' high nibbles; their low bit pairs; two signed multiples; the block's F16 unit
//   IQ4_NL  indices; the F16 step
//   IQ4_XS  indices; the first 8 bytes of the file's block
//   MXFP4   indices; the exponent
//
// Rows of floats and of signs stay as they are.
void repack_row(std::uint32_t type, std::uint32_t columns, const std::uint8_t* from, std::uint8_t* to);

}  // namespace powerinfer::gpu
