#include "plugins/common/machine.hpp"

#include <windows.h>
// It needs the types of the one above.
#include <psapi.h>

#include <algorithm>

#include "plugins/common/pages.hpp"

// Of processors it sees only the process's own group, which has at most 64.
namespace powerinfer {

std::vector<int> allowed_processors() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  // A process that spans groups has no mask.
  if (allowed == 0) allowed = ~allowed;
  std::vector<int> processors;
  for (int processor = 0; allowed != 0; ++processor, allowed >>= 1) {
    if ((allowed & 1) != 0) processors.push_back(processor);
  }
  return processors;
}

std::size_t usable_cores(const std::vector<int>& processors, const std::filesystem::path& /*root*/) {
  ULONG_PTR allowed = 0;
  for (const int processor : processors) allowed |= ULONG_PTR{1} << processor;
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) parts.clear();
  return std::max<std::size_t>(1, std::ranges::count_if(parts, [&](const auto& part) {
                                 return part.Relationship == RelationProcessorCore &&
                                        (part.ProcessorMask & allowed) != 0;
                               }));
}

std::size_t total_memory(const std::filesystem::path& /*root*/) { return installed_memory(); }

// Windows promises no more than it has in memory and its paging file together.
std::size_t available_memory(const std::filesystem::path& /*root*/) {
  MEMORYSTATUSEX memory{sizeof memory};
  GlobalMemoryStatusEx(&memory);
  // As on the other systems, the pages of files that this process has read count as available.
  PROCESS_MEMORY_COUNTERS own{sizeof own};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &own, sizeof own);
  const std::size_t mapped = own.WorkingSetSize - std::min(own.WorkingSetSize, own.PagefileUsage);
  return std::min(memory.ullAvailPhys + mapped, memory.ullAvailPageFile);
}

}  // namespace powerinfer
