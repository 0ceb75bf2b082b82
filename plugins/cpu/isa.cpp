#include "plugins/cpu/isa.hpp"

#include <cstdlib>
#include <string>
#include <vector>

#include "plugins/common/failure.hpp"
#include "plugins/cpu/detect/runnable.hpp"

namespace powerinfer::cpu {

const Kernels& choose_kernels() {
  const std::vector<const Kernels*> runnable = runnable_kernels();
  const char* variable = std::getenv("POWERINFER_CPU_ISA");
  const std::string wanted = variable != nullptr ? variable : "";
  if (wanted.empty()) return *runnable.back();
  std::string names;
  for (const Kernels* kernels : runnable) {
    if (wanted == kernels->name) return *kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels->name);
  }
  throw Failure(PI_UNSUPPORTED,
                "POWERINFER_CPU_ISA is '" + wanted + "', which this CPU cannot run; unset it or choose from " + names);
}

bool choose_lone_streams() {
  const char* variable = std::getenv("POWERINFER_CPU_STREAMS");
  const std::string wanted = variable != nullptr ? variable : "";
  if (wanted.empty()) return lone_stream_is_faster();
  if (wanted == "one" || wanted == "several") return wanted == "one";
  throw Failure(PI_FAILED, "POWERINFER_CPU_STREAMS is '" + wanted + "'; give one or several, or unset it");
}

}  // namespace powerinfer::cpu
