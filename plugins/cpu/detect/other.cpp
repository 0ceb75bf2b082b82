#include "plugins/cpu/detect/runnable.hpp"

namespace powerinfer::cpu {

std::vector<const Kernels*> runnable_kernels() { return {&kPortableKernels}; }

bool lone_stream_is_faster() { return false; }

}  // namespace powerinfer::cpu
