// GCC 12 mistakes the undefined vectors in its own intrinsics for uninitialised variables.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "plugins/cpu/kernels/avx512.hpp"

namespace powerinfer::cpu {

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>("avx512");

}  // namespace powerinfer::cpu
