#include "plugins/common/pages.hpp"

#include <windows.h>

namespace powerinfer {

std::size_t page_bytes() {
  SYSTEM_INFO system{};
  GetSystemInfo(&system);
  return system.dwPageSize;
}

std::size_t installed_memory() {
  MEMORYSTATUSEX memory{sizeof memory};
  GlobalMemoryStatusEx(&memory);
  return memory.ullTotalPhys;
}

void* take_pages(std::size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
void give_back_pages(void* start, std::size_t /*bytes*/) { VirtualFree(start, 0, MEM_RELEASE); }
void prefer_huge_pages(void* /*start*/, std::size_t /*bytes*/) {}  // They take a privilege, and are never paged.

// Unlocking pages that are not locked takes them out of the working set.
void release_pages(const void* start, std::size_t bytes) { VirtualUnlock(const_cast<void*>(start), bytes); }
void evict_pages(const void* start, std::size_t bytes) { release_pages(start, bytes); }

void request_pages(const void* start, std::size_t bytes) {
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<void*>(start), bytes};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

}  // namespace powerinfer
