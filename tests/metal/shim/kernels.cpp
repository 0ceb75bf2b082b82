#include "tests/metal/shim/kernels.hpp"

#include "tests/metal/shim/library.hpp"

std::map<std::string, powerinfer::metal::shim::Kernel>& powerinfer::metal::shim::kernels() {
  static auto* const all = new std::map<std::string, Kernel>;
  return *all;
}

namespace {

// The most that a threadgroup may have. The fibers fill it with garbage for each one.
alignas(16) thread_local std::byte threadgroup_memory[32 << 10];

template <class Task, class Memory, class Place, void (*Body)(const Task&, Memory&, Place)>
void run_thread(const void* arguments) {
  static_assert(sizeof(Memory) <= sizeof threadgroup_memory && std::is_trivial_v<Memory>);
  const auto& now = metal::fibers::running();
  const unsigned index = now.fiber->thread;
  Body(*static_cast<const Task*>(arguments), *reinterpret_cast<Memory*>(threadgroup_memory),
       {now.block.x, now.block.y, now.block.z, index / metal::kSimdWidth, index % metal::kSimdWidth, index});
}

bool add_kernel(const char* name, powerinfer::metal::shim::Kernel kernel) {
  return powerinfer::metal::shim::kernels().emplace(name, kernel).second;
}

// These hide the C library's functions for doubles.
using metal::fabs;
using metal::isfinite;
using metal::rint;

#define __METAL_VERSION__ 300
#define constant const
#define device
#define thread
#define threadgroup
// To inline everything into the kernels of every weight type would take the compiler far longer.
#define PI_INLINE inline
#define PI_KERNEL(name, Task, Memory, body) \
  [[maybe_unused]] const bool has_##name = add_kernel(#name, {run_thread<Task, Memory, Place, body>, sizeof(Task)});

#include "kernels.metal"

}  // namespace
