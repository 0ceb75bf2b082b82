#include "plugins/cpu/memory.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "plugins/common/failure.hpp"
#include "plugins/common/machine.hpp"
#include "plugins/common/pages.hpp"

namespace powerinfer::cpu {
namespace {

void on_whole_pages(const void* start, std::size_t bytes, void (*action)(const void*, std::size_t)) {
  const std::size_t page = page_bytes();
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(start) % page;
  if (bytes >= lead + page) action(static_cast<const char*>(start) + lead, (bytes - lead) / page * page);
}

}  // namespace

Memory::Memory(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  data_ = take_pages(bytes);
  if (data_ == nullptr) {
    throw Failure(PI_OUT_OF_MEMORY, "the system refused " + std::to_string(bytes) +
                                        " bytes of memory; unload a model, or lower --batch-size or --context");
  }
  prefer_huge_pages(data_, bytes);
}

Memory::~Memory() {
  if (data_ != nullptr) give_back_pages(data_, bytes_);
}

std::size_t spare_memory() {
  const char* variable = std::getenv("POWERINFER_CPU_MEMORY");
  const std::string_view text = variable != nullptr ? variable : "";
  std::size_t most = SIZE_MAX;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), most);
  if (!text.empty() && (fault != std::errc() || end != text.data() + text.size())) {
    throw Failure(PI_FAILED,
                  "POWERINFER_CPU_MEMORY is '" + std::string(text) + "'; give a number of bytes, or unset it");
  }
  return std::min(most, available_memory());
}

void release_file_pages(const void* start, std::size_t bytes) { on_whole_pages(start, bytes, release_pages); }
void evict_file_pages(const void* start, std::size_t bytes) { on_whole_pages(start, bytes, evict_pages); }

void request_file_pages(const void* start, std::size_t bytes) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(start) % page_bytes();
  request_pages(static_cast<const char*>(start) - lead, lead + bytes);
}

}  // namespace powerinfer::cpu
