#include "daemon/engine/pages.hpp"

#include <bit>

namespace powerinfer {

PagePool::PagePool(const Device& device, const Dimensions& dimensions)
    : device_(device),
      cache_(
          device.create_cache({sizeof(pi_cache_spec), dimensions.layers, dimensions.kv_heads, dimensions.head_size})),
      page_bytes_(dimensions.kv_bytes_per_token() * PI_PAGE_TOKENS) {}

std::uint32_t PagePool::take() {
  if (unused_.empty()) {
    // With room for every page, giving one back cannot fail.
    unused_.reserve(std::bit_ceil(numbered_ + 1));
    unused_.push_back(numbered_++);
  }
  const std::uint32_t page = unused_.back();
  device_.commit_page(*cache_, page);
  unused_.pop_back();
  ++pages_in_use_;
  return page;
}

void PagePool::give_back(std::uint32_t page) noexcept {
  device_.release_page(*cache_, page);
  unused_.push_back(page);
  --pages_in_use_;
}

void Sequence::extend(std::size_t tokens) {
  while (pages_.size() * PI_PAGE_TOKENS < length_ + tokens) {
    pages_.reserve(std::bit_ceil(pages_.size() + 1));
    pages_.push_back(pool_.take());
  }
  length_ += tokens;
}

void Sequence::clear() {
  for (const std::uint32_t page : pages_) pool_.give_back(page);
  pages_.clear();
  length_ = 0;
}

}  // namespace powerinfer
