#include "plugins/cpu/detect/arm.hpp"

#include "plugins/cpu/detect/runnable.hpp"

namespace powerinfer::cpu {

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> runnable{&kPortableKernels, &kNeonKernels};
  const ArmFeatures features = arm_features();
  if (features.dotprod) runnable.push_back(&kDotprodKernels);
  if (features.dotprod && features.i8mm) runnable.push_back(&kI8mmKernels);
  return runnable;
}

bool lone_stream_is_faster() { return false; }

}  // namespace powerinfer::cpu
