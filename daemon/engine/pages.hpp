#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "daemon/backend/device.hpp"
#include "daemon/model/dimensions.hpp"

namespace powerinfer {

// One model's pages of keys and values. A page has memory only while a sequence holds it.
class PagePool {
 public:
  PagePool(const Device& device, const Dimensions& dimensions);

  pi_cache& cache() const { return *cache_; }
  std::uint32_t take();
  void give_back(std::uint32_t page) noexcept;
  // Any thread may ask.
  std::uint64_t bytes_in_use() const { return pages_in_use_ * page_bytes_; }

 private:
  const Device& device_;
  PluginHandle<pi_cache> cache_;
  std::uint64_t page_bytes_;
  std::uint32_t numbered_ = 0;
  std::vector<std::uint32_t> unused_;
  std::atomic<std::uint64_t> pages_in_use_ = 0;
};

// The keys and values of the tokens that one request has computed.
class Sequence {
 public:
  explicit Sequence(PagePool& pool) : pool_(pool) {}
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { clear(); }

  const PagePool& pool() const { return pool_; }
  std::size_t length() const { return length_; }
  std::span<const std::uint32_t> pages() const { return pages_; }
  void extend(std::size_t tokens);
  void clear();

 private:
  PagePool& pool_;
  std::vector<std::uint32_t> pages_;
  std::size_t length_ = 0;
};

}  // namespace powerinfer
