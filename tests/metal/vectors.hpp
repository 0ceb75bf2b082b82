#pragma once

// Metal's vectors of four, with its sizes and alignments, and without any conversion that it would not make by itself.
namespace metal {

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T x, y, z, w;

  Four() = default;
  explicit Four(T all) : x(all), y(all), z(all), w(all) {}
  Four(T first, T second, T third, T fourth) : x(first), y(second), z(third), w(fourth) {}
  template <class Other>
  explicit Four(const Four<Other>& other) : x(T(other.x)), y(T(other.y)), z(T(other.z)), w(T(other.w)) {}

  T operator[](unsigned i) const { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
};

// Aligned as one element is.
template <class T>
struct PackedFour {
  T at[4];

  operator Four<T>() const { return Four<T>(at[0], at[1], at[2], at[3]); }
};

// A scalar must have the elements' very type.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PI_FOUR_OPERATOR(op)                                        \
  template <class T>                                                \
  inline Four<T> operator op(Four<T> a, Four<T> b) {                \
    return Four<T>(a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w); \
  }                                                                 \
  template <class T>                                                \
  inline Four<T> operator op(Four<T> a, T b) {                      \
    return a op Four<T>(b);                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)
PI_FOUR_OPERATOR(+)
PI_FOUR_OPERATOR(-)
PI_FOUR_OPERATOR(*)
PI_FOUR_OPERATOR(/)
PI_FOUR_OPERATOR(&)
PI_FOUR_OPERATOR(|)
PI_FOUR_OPERATOR(^)
PI_FOUR_OPERATOR(<<)
PI_FOUR_OPERATOR(>>)

template <class T>
inline void operator+=(Four<T>& a, Four<T> b) {
  a = a + b;
}

using uint = unsigned;
using ushort = unsigned short;
using ulong = unsigned long;
using uint8_t = unsigned char;
using uint32_t = unsigned;
using float4 = Four<float>;
using half4 = Four<half>;
using uint4 = Four<uint>;
using ushort4 = Four<ushort>;
using char4 = Four<signed char>;
using uchar4 = Four<uint8_t>;
using packed_uchar4 = PackedFour<uint8_t>;
using packed_float4 = PackedFour<float>;
using packed_half4 = PackedFour<half>;
using packed_ushort4 = PackedFour<ushort>;

}  // namespace metal
