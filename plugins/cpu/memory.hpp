#pragma once

#include <cstddef>
#include <utility>

namespace powerinfer::cpu {

// Zeroed memory that the system provides as it is touched, and takes back as soon as it is freed.
class Memory {
 public:
  Memory() = default;
  explicit Memory(std::size_t bytes);
  Memory(Memory&& other) noexcept { *this = std::move(other); }
  Memory& operator=(Memory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Memory();

  template <class Item>
  Item* as() const {
    return static_cast<Item*>(data_);
  }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// What this process can still take, but at most POWERINFER_CPU_MEMORY bytes.
std::size_t spare_memory();

// These take a part of a mapped file. The first unmaps its whole pages, and the second frees them too. Reading them
// again brings them back.
void release_file_pages(const void* start, std::size_t bytes);
void evict_file_pages(const void* start, std::size_t bytes);
// Starts to read it, and does not wait.
void request_file_pages(const void* start, std::size_t bytes);

}  // namespace powerinfer::cpu
