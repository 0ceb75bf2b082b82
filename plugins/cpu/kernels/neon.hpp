#pragma once

#include <arm_neon.h>

#include <array>

// Shifts by a constant take one instruction, and by a variable up to four.
#define POWERINFER_UNROLL_BLOCK _Pragma("GCC unroll 4")
#include "plugins/cpu/kernels/table.hpp"

namespace powerinfer::cpu {

// A table of one byte of the floats -8 to 7.
consteval std::array<std::uint8_t, 16> byte_of_nibbles_less_8(int byte) {
  std::array<std::uint8_t, 16> table{};
  for (int i = 0; i < 16; ++i) table[i] = __builtin_bit_cast(std::uint32_t, static_cast<float>(i - 8)) >> 8 * byte;
  return table;
}

// What the three ARM paths share, which is all but their integer dot products. Those are exact, so all three give the
// same bits.
struct NeonVectors : Vectors<4> {
  static constexpr std::size_t kRegisters = 32;
  static constexpr std::size_t kAttentionStrip = 8;
  static constexpr bool kDotTakesFullBytes = false;
  static constexpr bool kWorksOnBytes = true;

  POWERINFER_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Words widen_u8(const void* from) {
    return vmovl_u16(vget_low_u16(vmovl_u8(as<uint8x8_t>(vdup_n_u32(load<std::uint32_t>(from))))));
  }
  static Words widen_u16(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }
  POWERINFER_INLINE static Quad look_up(Quad table, Quad indices) {
    return as<Quad>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(indices)));
  }
  static void store_i8(std::int8_t* to, Ints values) {
    const int16x4_t shorts = vmovn_s32(values);
    store(to, vget_lane_s32(vreinterpret_s32_s8(vuzp1_s8(as<int8x8_t>(shorts), as<int8x8_t>(shorts))), 0));
  }
  static std::uint64_t sign_bits(Ints values) { return vaddvq_u32(as<Words>(values >> 31) & Words{1, 2, 4, 8}); }

  POWERINFER_INLINE static std::uint64_t bits_of_masks(const Ints (&masks)[16]) {
    uint8x16_t bytes[4];
    for (std::size_t i = 0; i < 4; ++i) {
      const auto eight = [&](std::size_t first) POWERINFER_INLINE {
        return as<uint8x16_t>(vuzp1q_u16(as<uint16x8_t>(masks[first]), as<uint16x8_t>(masks[first + 1])));
      };
      bytes[i] = vuzp1q_u8(eight(4 * i), eight(4 * i + 2)) & as<uint8x16_t>(vdupq_n_u64(0x8040201008040201));
    }
    const uint8x16_t fours = vpaddq_u8(vpaddq_u8(bytes[0], bytes[1]), vpaddq_u8(bytes[2], bytes[3]));
    return as<uint64x2_t>(vpaddq_u8(fours, fours))[0];
  }

  static Floats load_bfloats(const void* from) { return as<Floats>(vshll_n_u16(load<uint16x4_t>(from), 16)); }
  static Floats load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
  static Floats splat_half(const void* from) { return vdupq_n_f32(load<float16_t>(from)); }
  static void store_halves(Half* to, Floats values) { store(to, vcvt_f16_f32(values)); }
  POWERINFER_INLINE static Floats gather_halves(const std::uint8_t* const* rows, std::size_t at) {
    const auto half = [&](std::size_t row) { return load<Half>(rows[row] + at); };
    return vcvt_f32_f16(as<float16x4_t>(uint16x4_t{half(0), half(1), half(2), half(3)}));
  }

  static Words load_quads(const std::uint8_t* const* rows, std::size_t at) { return load<Words>(rows[0] + at); }

  POWERINFER_INLINE static Words high_nibbles(Words bytes) { return as<Words>(vshrq_n_u8(as<uint8x16_t>(bytes), 4)); }
  POWERINFER_INLINE static Words with_nibbles_of(Words bytes, Words source, bool high) {
    const auto kept = as<uint8x16_t>(bytes);
    const auto taken = as<uint8x16_t>(source);
    return as<Words>(high ? vsriq_n_u8(kept, taken, 4) : vbslq_u8(vdupq_n_u8(15), taken, kept));
  }
  POWERINFER_INLINE static Words minus_bit(Words bytes, std::uint32_t bit) {
    return as<Words>(vtstq_u8(as<uint8x16_t>(bytes), vdupq_n_u8(1 << bit)));
  }

  POWERINFER_INLINE static void bytes_to_floats(Words bytes, std::int8_t zero, Floats* out) {
    const int8x16_t values = as<int8x16_t>(bytes) - zero;
    for (std::uint32_t i = 0; i < 4; ++i) {
      // An index beyond the table gives a zero. The conversion brings the byte back down.
      const Words to_tops = (Words{0, 1, 2, 3} + 4 * i) << 24 | 0xFFFFFF;
      out[i] = vcvtq_n_f32_s32(as<Ints>(vqtbl1q_s8(values, as<uint8x16_t>(to_tops))), 24);
    }
  }

  // These floats have only two bytes that are not zero. Looking those up is quicker than converting.
  POWERINFER_INLINE static void nibbles_less_8_to_floats(Words nibbles, Floats* out) {
    constexpr auto kThirdBytes = byte_of_nibbles_less_8(2);
    constexpr auto kFourthBytes = byte_of_nibbles_less_8(3);
    const uint8x16_t third = vqtbl1q_u8(as<uint8x16_t>(kThirdBytes), as<uint8x16_t>(nibbles));
    const uint8x16_t fourth = vqtbl1q_u8(as<uint8x16_t>(kFourthBytes), as<uint8x16_t>(nibbles));
    const uint8x16_t tops[]{vzip1q_u8(third, fourth), vzip2q_u8(third, fourth)};
    for (std::size_t i = 0; i < 2; ++i) {
      out[2 * i] = as<Floats>(vzip1q_u16(uint16x8_t{}, as<uint16x8_t>(tops[i])));
      out[2 * i + 1] = as<Floats>(vzip2q_u16(uint16x8_t{}, as<uint16x8_t>(tops[i])));
    }
  }

 protected:
  // Lane i: the sum of the lanes of rows[i].
  POWERINFER_INLINE static Ints sum_each(const Ints (&rows)[4]) {
    return vpaddq_s32(vpaddq_s32(rows[0], rows[1]), vpaddq_s32(rows[2], rows[3]));
  }
};

}  // namespace powerinfer::cpu
