#include "tests/engine/emulated/intrinsics.hpp"
// The kernels come after their intrinsics.
#include "plugins/cpu/isa.hpp"
#include "plugins/cpu/kernels/avx512.hpp"

namespace powerinfer::cpu {

const Kernels& choose_kernels() {
  static constexpr Kernels kEmulated = make_kernels<Avx512>("avx512");
  return kEmulated;
}

}  // namespace powerinfer::cpu
