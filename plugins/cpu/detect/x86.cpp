#include <cpuid.h>

#include "plugins/cpu/detect/runnable.hpp"

namespace powerinfer::cpu {

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> runnable{&kPortableKernels};
  unsigned unused = 0;
  unsigned features = 0;
  const bool has_f16c = __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
  // These also check that the operating system saves the registers.
  if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return runnable;
  runnable.push_back(&kAvx2Kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    runnable.push_back(&kAvx512Kernels);
  }
  return runnable;
}

// Measured on Zen 5, which is AMD's family 0x1A. Zen 3 was faster with several.
bool lone_stream_is_faster() {
  unsigned signature = 0;
  unsigned unused = 0;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  return __builtin_cpu_is("amd") && (signature >> 8 & 0xF) + (signature >> 20 & 0xFF) >= 0x1A;
}

}  // namespace powerinfer::cpu
