#include "tests/engine/emulated/intrinsics.hpp"
// The kernels come after their intrinsics.
#include "plugins/cpu/isa.hpp"
#include "plugins/cpu/kernels/avx512.hpp"

namespace powerinfer::cpu {

const Kernels& choose_kernels() {
  static constexpr Kernels kEmulated = make_kernels<Avx512>("avx512");
  return kEmulated;
}

bool choose_lone_streams() { return true; }

}  // namespace powerinfer::cpu
