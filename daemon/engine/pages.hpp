#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <span>
#include <vector>

#include "daemon/backend/device.hpp"
#include "daemon/engine/placement.hpp"
#include "daemon/model/dimensions.hpp"

namespace powerinfer {

inline std::uint32_t pages_for(std::size_t tokens) {
  return static_cast<std::uint32_t>((tokens + PI_PAGE_TOKENS - 1) / PI_PAGE_TOKENS);
}

// Of all the model's layers, with no page reserved.
pi_cache_spec cache_spec_of(const Dimensions& dimensions);

// Which of a model's layers one side keeps the keys and values of.
struct CacheLayout {
  const Device* device = nullptr;  // null if there are none
  std::vector<std::uint32_t> layers;
  std::uint32_t reserved_pages = 0;  // 0 on the host, where a page has memory only while a sequence holds it

  bool operator==(const CacheLayout&) const = default;
};

// What a sequence is for.
enum class Holder { kRequest, kCache };

// One model's pages of keys and values. A page has the same number on both sides, and keeps its contents when its
// layers move between them.
class PagePool {
 public:
  explicit PagePool(const Dimensions& dimensions);

  // Unless the side's cache already has this layout, copies its pages to the host and frees it.
  void vacate_for(Side side, const CacheLayout& layout);
  // To follow vacate_for() on both sides. If it throws, nothing is lost.
  void provide(Side side, const CacheLayout& layout);
  // Frees both caches. The sequences that hold pages are of no further use.
  void discard() noexcept;
  pi_cache* cache(Side side) const { return caches_[side].handle.get(); }

  // Each gives a request the lowest number that is free.
  std::uint32_t take();
  std::uint32_t take_copy_of(std::uint32_t page);
  void share(std::uint32_t page, Holder holder) noexcept;
  void give_back(std::uint32_t page, Holder holder) noexcept;
  bool is_shared(std::uint32_t page) const { return uses_[page].requests + uses_[page].texts > 1; }

  // The reserve that holds the pages in use and so many more, and that which would once the cache is dropped.
  std::size_t reserve_for(std::size_t more) const {
    return std::max<std::size_t>(uses_.size(), request_pages_ + cached_pages_ + more);
  }
  std::size_t reserve_for_requests(std::size_t more) const;
  std::uint64_t discards() const { return discards_; }
  // Any thread may ask. A page that a request shares with the cache is the request's.
  std::uint64_t page_bytes() const { return page_bytes_; }
  std::uint64_t request_bytes() const { return request_pages_ * page_bytes_; }
  std::uint64_t cached_bytes() const { return cached_pages_ * page_bytes_; }

 private:
  struct Cache : CacheLayout {
    PluginHandle<pi_cache> handle{nullptr, nullptr};
  };
  struct Uses {
    std::uint32_t requests = 0;
    std::uint32_t texts = 0;

    bool any() const { return requests + texts != 0; }
  };

  void count(std::uint32_t page, Holder holder, int change) noexcept;

  pi_cache_spec spec_;  // of all the layers
  std::uint64_t page_bytes_;
  std::array<Cache, 2> caches_;
  std::map<std::uint32_t, std::map<std::uint32_t, std::vector<std::uint16_t>>> parked_;  // by page, then by layer
  std::vector<Uses> uses_;  // up to the last page that has any
  std::uint64_t discards_ = 0;
  std::atomic<std::uint64_t> request_pages_ = 0;
  std::atomic<std::uint64_t> cached_pages_ = 0;
};

// The keys and values of a text. Texts that begin alike can share pages.
class Sequence {
 public:
  explicit Sequence(PagePool& pool, Holder holder = Holder::kRequest) : pool_(pool), holder_(holder) {}
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { clear(); }

  const PagePool& pool() const { return pool_; }
  std::size_t length() const { return length_; }
  std::span<const std::uint32_t> pages() const { return pages_; }
  // False once its pages have been discarded.
  bool is_intact() const { return pages_.empty() || discards_ == pool_.discards(); }
  void require_intact() const;
  // How many more pages it takes to be this long.
  std::size_t pages_short_of(std::size_t length) const;
  // Copies its last page first, if that is shared and has room.
  void extend(std::size_t tokens);
  // Becomes the first tokens of another.
  void share(const Sequence& other, std::size_t length);
  void truncate(std::size_t length);
  void clear() { truncate(0); }

  // The length that it is sure to reach, so that room can be made for all of it at once.
  void expect(std::size_t length) { expected_length_ = length; }
  std::size_t expected_length() const { return expected_length_; }

 private:
  bool shares_open_page() const {
    return length_ % PI_PAGE_TOKENS != 0 && pool_.is_shared(pages_[length_ / PI_PAGE_TOKENS]);
  }

  PagePool& pool_;
  Holder holder_;
  std::vector<std::uint32_t> pages_;
  std::size_t length_ = 0;
  std::size_t expected_length_ = 0;
  std::uint64_t discards_ = 0;
};

}  // namespace powerinfer
