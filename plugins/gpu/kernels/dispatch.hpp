#pragma once

#include <type_traits>

#include "plugins/gpu/kernels/families.hpp"

// From a matrix's type to its format: when a kernel is launched, or for each row that a warp multiplies.
namespace powerinfer::gpu {

// For a kernel whose matrices differ in type. It chooses at each row, and needs more registers.
struct Mixed {};
constexpr uint32_t kMixedTypes = ~0U;
template <class Format>
constexpr bool kIsMixed = std::is_same_v<Format, Mixed>;
// These keep more in registers than the other formats do.
template <class Format>
constexpr bool kIsWide =
    std::is_same_v<Format, Tabled> || std::is_same_v<Format, FiveBits> || std::is_same_v<Format, FewBits>;

// The body of a function, for the host or the device, that calls `action` with an object of the type's format.
#define POWERINFER_DISPATCH(type, action) \
  switch (type) {                         \
    case PI_F32:                          \
      return (action)(F32{});             \
    case PI_F16:                          \
      return (action)(Float16<false>{});  \
    case PI_BF16:                         \
      return (action)(Float16<true>{});   \
    case PI_Q8_0:                         \
      return (action)(Q8{});              \
    case PI_Q4_K:                         \
      return (action)(Q4K{});             \
    case PI_Q6_K:                         \
      return (action)(Q6K{});             \
    case PI_IQ4_NL:                       \
    case PI_IQ4_XS:                       \
    case PI_MXFP4:                        \
      return (action)(Tabled{});          \
    case PI_Q4_1:                         \
    case PI_Q5_0:                         \
    case PI_Q5_1:                         \
    case PI_Q5_K:                         \
      return (action)(FiveBits{});        \
    case PI_Q2_K:                         \
    case PI_Q3_K:                         \
      return (action)(FewBits{});         \
    default:                              \
      return (action)(Q4{});              \
  }

// Launches Kernel<Format> on the grid that it asks for.
template <template <class> class Kernel, bool MayBeMixed = false, class Arguments>
void launch_for_type(const Queue& queue, uint32_t type, const Arguments& arguments) {
  const auto launch = [&](auto format) {
    const Kernel<decltype(format)> kernel{arguments};
    launch_kernel(queue.stream, kernel.grid(queue), kernel);
  };
  if constexpr (MayBeMixed) {
    if (type == kMixedTypes) return launch(Mixed{});
  }
  POWERINFER_DISPATCH(type, launch)
}

// `sum` plus a lane's share of a row times one token's input.
template <class Format>
PI_DEVICE float lane_product(const Matrix& matrix, uint32_t row, const Input& x, uint32_t token, float sum) {
  if constexpr (kIsMixed<Format>) {
    const auto multiply = [&](auto format) { return lane_product<decltype(format)>(matrix, row, x, token, sum); };
    POWERINFER_DISPATCH(matrix.type, multiply)
  } else {
    const uint8_t* bytes = row_of(matrix, row);
    const auto format = format_of<Format>(matrix);
    in_batches<Format::kBatch>(
        lane_index(), divide_up(format.columns, Format::kValues), warp_size(),
        [&](uint32_t piece) { return format.fetch(bytes, piece); },
        [&](uint32_t piece, const typename Format::Raw& raw) {
          sum = Format::dot(format.unpack(raw, piece), Format::input(x, token, piece), sum);
        });
    return sum;
  }
}

// The whole warp computes one value of a projection, but for its soft cap.
template <class Format>
PI_DEVICE float apply_row(const Linear& linear, uint32_t row, const Input& x, uint32_t token,
                          const Choice& choice = {}) {
  // The bias starts a sum, so that it needs no register of its own.
  const float bias = lane_index() == 0 ? bias_of(linear, row, choice.expert) : 0;
  const float sum = lane_product<Format>(linear.matrix, choice.place * linear.matrix.rows + row, x, token, bias);
  return activate(linear.activation, linear.threshold, warp_sum(sum));
}

}  // namespace powerinfer::gpu
