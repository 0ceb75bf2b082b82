#pragma once

#include "plugins/cpu/kernels/kernels.hpp"

namespace powerinfer::cpu {

// The best kernels that this CPU runs, or those that POWERINFER_CPU_ISA names. Throws if it cannot run those.
const Kernels& choose_kernels();

}  // namespace powerinfer::cpu
