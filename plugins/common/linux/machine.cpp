#include "plugins/common/machine.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <string>

#include "plugins/common/pages.hpp"

namespace powerinfer {
namespace {

namespace fs = std::filesystem;

// Whole processors that one cgroup folder allows, of either cgroup version. "max" and -1 mean no limit.
std::size_t folder_quota(const fs::path& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<std::size_t>(quota / period) : SIZE_MAX;
}

std::size_t folder_memory(const fs::path& folder) {
  std::size_t least = SIZE_MAX;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (std::size_t limit = 0; std::ifstream(folder / name) >> limit) least = std::min(least, limit);
  }
  return least;
}

// A limit on any ancestor applies too.
std::size_t cgroup_limit(const fs::path& root, const std::string& controller,
                         std::size_t (*limit_of)(const fs::path&)) {
  std::size_t limit = SIZE_MAX;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    limit = std::min(limit, limit_of(folder));
    for (const fs::path& part : fs::path(group).relative_path()) limit = std::min(limit, limit_of(folder /= part));
  }
  return limit;
}

// From a line such as "MemAvailable: 123 kB"; 0 if there is none.
std::size_t listed_bytes(const fs::path& file, const std::string& key) {
  std::ifstream lines(file);
  std::size_t kibibytes = 0;
  for (std::string word; lines >> word;) {
    if (word == key && lines >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace

std::size_t total_memory(const fs::path& root) {
  const std::size_t installed = listed_bytes(root / "proc/meminfo", "MemTotal:");
  return std::min(installed != 0 ? installed : SIZE_MAX, cgroup_limit(root, "memory", folder_memory));
}

std::size_t available_memory(const fs::path& root) {
  const std::size_t limit = cgroup_limit(root, "memory", folder_memory);
  const std::size_t held = listed_bytes(root / "proc/self/status", "RssAnon:");
  return std::min(listed_bytes(root / "proc/meminfo", "MemAvailable:"), limit - std::min(limit, held));
}

void prefer_huge_pages(void* start, std::size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void evict_pages(const void* start, std::size_t bytes) {
  // Only who owns a file or may write to it can page it out.
  madvise(const_cast<void*>(start), bytes, MADV_COLD);
  madvise(const_cast<void*>(start), bytes, MADV_PAGEOUT);
  release_pages(start, bytes);
}

std::vector<int> allowed_processors() {
  constexpr int kMaxProcessors = 8192;
  std::vector<cpu_set_t> mask(kMaxProcessors / CPU_SETSIZE);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::vector<int> processors;
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return processors;
  for (int processor = 0; processor < kMaxProcessors; ++processor) {
    if (CPU_ISSET_S(processor, bytes, mask.data())) processors.push_back(processor);
  }
  return processors;
}

std::size_t usable_cores(const std::vector<int>& processors, const fs::path& root) {
  std::set<std::string> cores;
  for (const int processor : processors) {
    const std::string name = "cpu" + std::to_string(processor);
    std::string siblings = name;
    std::ifstream(root / "sys/devices/system/cpu" / name / "topology/thread_siblings_list") >> siblings;
    cores.insert(siblings);
  }
  return std::max<std::size_t>(1, std::min(cores.size(), cgroup_limit(root, "cpu", folder_quota)));
}

}  // namespace powerinfer
