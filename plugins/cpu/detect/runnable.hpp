#pragma once

#include <vector>

#include "plugins/cpu/kernels/kernels.hpp"

namespace powerinfer::cpu {

// What this CPU runs, from the slowest to the fastest. Each processor family has a file that defines these.
std::vector<const Kernels*> runnable_kernels();
bool lone_stream_is_faster();

}  // namespace powerinfer::cpu
