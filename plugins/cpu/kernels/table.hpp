#pragma once

#include "plugins/cpu/kernels/across_product.hpp"
#include "plugins/cpu/kernels/attention.hpp"
#include "plugins/cpu/kernels/elementwise.hpp"
#include "plugins/cpu/kernels/float_product.hpp"
#include "plugins/cpu/kernels/interleaved_product.hpp"
#include "plugins/cpu/kernels/large_formats.hpp"
#include "plugins/cpu/kernels/quantized_product.hpp"
#include "plugins/cpu/kernels/row_sum.hpp"
#include "plugins/cpu/kernels/sign_product.hpp"
#include "plugins/cpu/kernels/small_formats.hpp"

namespace powerinfer::cpu {

template <class V, pi_type Type>
constexpr FormatKernels kFloatKernels = [] {
  using Format = FloatFormat<V, Type>;
  FormatKernels kernels{false, multiply_floats<V, Format, false>, add_rows<V, Format>};
  if constexpr (V::kHasLoneStreams) {
    kernels.interleave = interleave_floats<V, Format>;
    kernels.multiply_interleaved = multiply_floats<V, Format, true>;
  }
  return kernels;
}();

template <class V, template <class> class Format>
constexpr FormatKernels kQuantizedKernels = [] {
  FormatKernels kernels{true, multiply_in_place<V, Format<V>>, add_rows<V, Format<V>>, interleave<V, Format<V>>,
                        multiply_interleaved<V, Format<V>>};
  if constexpr (V::kHasLoneStreams && !Format<V>::kIsRare)
    kernels.stream_interleaved = stream_interleaved<V, Format<V>>;
  return kernels;
}();

// For the types that sparse models come in.
template <class V, template <class> class Format>
constexpr FormatKernels kSparseKernels = [] {
  FormatKernels kernels = kQuantizedKernels<V, Format>;
  if constexpr (V::kDotsAcross) kernels.across = &kAcrossKernels<V, Format<V>>;
  return kernels;
}();

template <class V>
constexpr FormatKernels kSignKernels{true, multiply_signs<V>, nullptr, interleave_signs<V>,
                                     multiply_interleaved_signs<V>};

template <class V>
const FormatKernels* format_kernels(std::uint32_t type) {
  switch (type) {
    case PI_F32:
      return &kFloatKernels<V, PI_F32>;
    case PI_F16:
      return &kFloatKernels<V, PI_F16>;
    case PI_BF16:
      return &kFloatKernels<V, PI_BF16>;
    case PI_Q8_0:
      return &kSparseKernels<V, Q8_0>;
    case PI_Q4_0:
      return &kSparseKernels<V, Q4_0>;
    case PI_Q4_K:
      return &kQuantizedKernels<V, Q4_K>;
    case PI_Q6_K:
      return &kQuantizedKernels<V, Q6_K>;
    case PI_Q5_K:
      return &kQuantizedKernels<V, Q5_K>;
    case PI_Q3_K:
      return &kQuantizedKernels<V, Q3_K>;
    case PI_Q2_K:
      return &kQuantizedKernels<V, Q2_K>;
    case PI_Q4_1:
      return &kQuantizedKernels<V, Q4_1>;
    case PI_Q5_0:
      return &kQuantizedKernels<V, Q5_0>;
    case PI_Q5_1:
      return &kQuantizedKernels<V, Q5_1>;
    case PI_IQ4_NL:
      return &kQuantizedKernels<V, IQ4_NL>;
    case PI_IQ4_XS:
      return &kQuantizedKernels<V, IQ4_XS>;
    case PI_MXFP4:
      return &kQuantizedKernels<V, MXFP4>;
    case PI_SIGNS:
      return &kSignKernels<V>;
    default:
      return nullptr;
  }
}

// Evaluated by the compiler, so that loading the plugin runs no code of an instruction set that the CPU may lack.
template <class Isa>
consteval Kernels make_kernels(const char* name) {
  using V = Simd<Isa>;
  Kernels kernels{name,        format_kernels<V>, quantize<V>,      to_halves<V>,
                  activate<V>, normalize<V>,      list_at_least<V>, list_nonzero<V>,
                  attend<V>,   V::kTileQueries,   read_memory<V>};
  if constexpr (requires { V::pair_tokens; }) kernels.pair_tokens = V::pair_tokens;
  return kernels;
}

}  // namespace powerinfer::cpu
