#include "plugins/common/machine.hpp"

#include <mach/mach.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <numeric>

#include "plugins/common/pages.hpp"

namespace powerinfer {
namespace {

// 0 if the system has no such name.
std::size_t count_named(const char* name) {
  int count = 0;
  std::size_t size = sizeof count;
  return sysctlbyname(name, &count, &size, nullptr, 0) == 0 ? static_cast<std::size_t>(count) : 0;
}

}  // namespace

std::size_t total_memory(const std::filesystem::path& /*root*/) { return installed_memory(); }

std::size_t available_memory(const std::filesystem::path& /*root*/) {
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS)
    return 0;
  // Pages that were read ahead count both as free and as a file's.
  const std::size_t reclaimable = std::size_t{pages.external_page_count} + pages.purgeable_count;
  return (pages.free_count + reclaimable - pages.speculative_count) * vm_kernel_page_size;
}

void prefer_huge_pages(void* /*start*/, std::size_t /*bytes*/) {}
void evict_pages(const void* start, std::size_t bytes) { release_pages(start, bytes); }

std::vector<int> allowed_processors() {
  std::vector<int> processors(count_named("hw.logicalcpu"));
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
}

// Level 0 is the performance cores. A step would wait for work that an efficiency core had claimed.
std::size_t usable_cores(const std::vector<int>& /*processors*/, const std::filesystem::path& /*root*/) {
  const std::size_t quick = count_named("hw.perflevel0.physicalcpu");
  return std::max<std::size_t>(1, quick != 0 ? quick : count_named("hw.physicalcpu"));
}

}  // namespace powerinfer
