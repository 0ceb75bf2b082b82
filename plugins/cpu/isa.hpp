#pragma once

#include "plugins/cpu/kernels/kernels.hpp"

namespace powerinfer::cpu {

// The best kernels that this CPU runs, or those that POWERINFER_CPU_ISA names. Throws if it cannot run those.
const Kernels& choose_kernels();
// Whether a thread should read weights as one stream and not as several, unless POWERINFER_CPU_STREAMS says.
bool choose_lone_streams();

}  // namespace powerinfer::cpu
