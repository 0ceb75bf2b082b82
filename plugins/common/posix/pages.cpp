#include "plugins/common/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace powerinfer {

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
std::size_t installed_memory() { return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

void* take_pages(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED ? start : nullptr;
}

void give_back_pages(void* start, std::size_t bytes) { munmap(start, bytes); }
void release_pages(const void* start, std::size_t bytes) { madvise(const_cast<void*>(start), bytes, MADV_DONTNEED); }

void request_pages(const void* start, std::size_t bytes) {
  // Linux ignores whatever exceeds the disk's largest request, which can be this small.
  constexpr std::size_t kPiece = 128 << 10;
  for (std::size_t at = 0; at < bytes; at += kPiece)
    madvise(static_cast<char*>(const_cast<void*>(start)) + at, std::min(kPiece, bytes - at), MADV_WILLNEED);
}

}  // namespace powerinfer
