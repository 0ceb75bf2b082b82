#include <array>
#include <bit>

#include "plugins/cpu/kernels/table.hpp"

namespace powerinfer::cpu {
namespace {

// The compiler's generic 128-bit vectors, for any little-endian CPU.
struct Portable : Vectors<4> {
  using Shorts = std::int16_t __attribute__((vector_size(16)));
  using UnsignedShorts = std::uint16_t __attribute__((vector_size(16)));
  static constexpr std::size_t kRegisters = 16;
  static constexpr bool kDotTakesFullBytes = false;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  template <class Item>
  static Words widen(const void* from) {
    Item items[kLanes];
    std::memcpy(items, from, sizeof items);
    return as<Words>(Ints{items[0], items[1], items[2], items[3]});
  }
  static Words widen_u8(const void* from) { return widen<std::uint8_t>(from); }
  static Words widen_i8(const void* from) { return widen<std::int8_t>(from); }
  static Words widen_u16(const void* from) { return widen<std::uint16_t>(from); }
  static void store_i8(std::int8_t* to, Ints values) {
    for (std::size_t i = 0; i < kLanes; ++i) to[i] = static_cast<std::int8_t>(values[i]);
  }
  // Out of line, as it is 16 lookups that many kernels would each have many times.
  __attribute__((noinline)) static Quad look_up(Quad table, Quad indices) {
    const auto levels = as<std::array<std::uint8_t, 16>>(table);
    const auto level = [&](std::uint32_t index) -> std::uint32_t { return levels[index & 15]; };
    const auto word = [&](std::uint32_t four) {
      return level(four) | level(four >> 8) << 8 | level(four >> 16) << 16 | level(four >> 24) << 24;
    };
    return Quad{word(indices[0]), word(indices[1]), word(indices[2]), word(indices[3])};
  }
  static std::uint64_t sign_bits(Ints values) {
    const Ints bits = values >> 31 & Ints{1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
  }

  static Floats from_halves(Words halves) {
    const auto magnitude = as<Ints>(halves & 0x7FFF);
    const Ints normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224 << 23 : 112 << 23);
    const auto tiny = as<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    return as<Floats>(as<Words>(magnitude < 0x400 ? tiny : normal) | (halves & 0x8000) << 16);
  }
  static Floats load_halves(const void* from) { return from_halves(widen_u16(from)); }
  static Floats splat_half(const void* from) { return from_halves(Words{} + load<Half>(from)); }
  static Floats gather_halves(const std::uint8_t* const* rows, std::size_t at) {
    return from_halves(
        Words{load<Half>(rows[0] + at), load<Half>(rows[1] + at), load<Half>(rows[2] + at), load<Half>(rows[3] + at)});
  }

  // Rounds to the nearest, ties to even.
  static void store_halves(Half* to, Floats values) {
    const auto bits = as<Words>(values);
    const Words magnitude = bits & 0x7FFFFFFF;
    // Next to 0.5, a float's last place is worth the smallest half.
    const Words tiny = as<Words>(as<Floats>(magnitude) + 0.5F) - as<std::uint32_t>(0.5F);
    const Words normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const Words beyond = magnitude > 0x7F800000 ? Words{} + 0x7E00 : Words{} + 0x7C00;
    const Words halves = magnitude >= 143 << 23 ? beyond : magnitude < 113 << 23 ? tiny : normal;
    for (std::size_t i = 0; i < kLanes; ++i) to[i] = static_cast<Half>(halves[i] | (bits[i] >> 16 & 0x8000));
  }

  static Words load_quads(const std::uint8_t* const* rows, std::size_t at) { return load<Words>(rows[0] + at); }

  static Shorts even_bytes(Words bytes) { return as<Shorts>(as<UnsignedShorts>(bytes) << 8) >> 8; }
  static Shorts odd_bytes(Words bytes) { return as<Shorts>(bytes) >> 8; }

  // Weights under 128 read the same signed or unsigned.
  template <int Max, std::size_t Count>
  POWERINFER_INLINE static Ints dot(const Words (&weights)[Count], const std::int8_t* steps) {
    constexpr std::size_t kSafe = std::min(Count, std::bit_floor<std::size_t>(INT16_MAX / (2 * 127 * Max)));
    Ints sum{};
    for (std::size_t first = 0; first < Count; first += kSafe) {
      Shorts pairs{};
      for (std::size_t i = first; i < first + kSafe; ++i) {
        const Words four = Words{} + load<std::uint32_t>(steps + 4 * i);
        pairs += even_bytes(weights[i]) * even_bytes(four) + odd_bytes(weights[i]) * odd_bytes(four);
      }
      sum += (as<Ints>(as<Words>(pairs) << 16) >> 16) + (as<Ints>(pairs) >> 16);
    }
    return sum;
  }
  POWERINFER_INLINE static Ints dot_signed(const Words (&weights)[8], const std::int8_t* steps) {
    return dot<128>(weights, steps);
  }
};

}  // namespace

constinit const Kernels kPortableKernels = make_kernels<Portable>("portable");

}  // namespace powerinfer::cpu
