#include "daemon/engine/pages.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace powerinfer {

pi_cache_spec cache_spec_of(const Dimensions& dimensions) {
  return {.struct_size = sizeof(pi_cache_spec),
          .layers = dimensions.layers,
          .kv_heads = dimensions.kv_heads,
          .head_size = dimensions.head_size,
          .quantized = dimensions.quantized_cache};
}

PagePool::PagePool(const Dimensions& dimensions)
    : spec_(cache_spec_of(dimensions)), page_bytes_(dimensions.kv_bytes_per_token() * PI_PAGE_TOKENS) {}

void PagePool::vacate_for(Side side, const CacheLayout& layout) {
  Cache& cache = caches_[side];
  if (cache == layout) return;
  for (std::uint32_t page = 0; page < uses_.size(); ++page) {
    for (std::uint32_t i = 0; uses_[page].any() && i < cache.layers.size(); ++i) {
      std::vector<std::uint16_t>& halves = parked_[page][cache.layers[i]];
      halves.resize(page_bytes_ / spec_.layers / sizeof(std::uint16_t));
      cache.device->read_page(*cache.handle, page, i, halves.data());
    }
  }
  cache = {};
}

void PagePool::provide(Side side, const CacheLayout& layout) {
  if (caches_[side] == layout) return;
  const auto layers = static_cast<std::uint32_t>(layout.layers.size());
  pi_cache_spec spec = spec_;
  spec.layers = layers;
  spec.pages = layout.reserved_pages;
  Cache cache{layout, layout.device->create_cache(spec)};
  for (std::uint32_t page = 0; page < uses_.size(); ++page) {
    if (uses_[page].any()) cache.device->commit_page(*cache.handle, page);
  }
  for (const auto& [page, halves] : parked_) {
    for (std::uint32_t i = 0; i < layers; ++i) {
      cache.device->write_page(*cache.handle, page, i, halves.at(cache.layers[i]).data());
    }
  }
  for (auto& [page, halves] : parked_) {
    for (const std::uint32_t layer : cache.layers) halves.erase(layer);
  }
  std::erase_if(parked_, [](const auto& page) { return page.second.empty(); });
  caches_[side] = std::move(cache);
}

void PagePool::discard() noexcept {
  caches_ = {};
  parked_.clear();
  ++discards_;
}

void PagePool::count(std::uint32_t page, Holder holder, int change) noexcept {
  Uses& uses = uses_[page];
  if (uses.any()) --(uses.requests != 0 ? request_pages_ : cached_pages_);
  (holder == Holder::kRequest ? uses.requests : uses.texts) += change;
  if (uses.any()) ++(uses.requests != 0 ? request_pages_ : cached_pages_);
}

std::uint32_t PagePool::take() {
  const auto page = static_cast<std::uint32_t>(std::ranges::find(uses_, false, &Uses::any) - uses_.begin());
  uses_.reserve(std::bit_ceil(page + 1));
  // The host comes last, since only its commit takes memory that a failure of the other would strand.
  for (const Side side : {kDevice, kHost}) {
    const Cache& cache = caches_[side];
    if (cache.reserved_pages != 0 && page >= cache.reserved_pages) throw std::logic_error("a page is past the reserve");
    if (cache.handle != nullptr) cache.device->commit_page(*cache.handle, page);
  }
  if (page == uses_.size()) uses_.emplace_back();
  count(page, Holder::kRequest, 1);
  return page;
}

std::uint32_t PagePool::take_copy_of(std::uint32_t page) {
  const std::uint32_t copy = take();
  try {
    for (const Cache& cache : caches_) {
      if (cache.handle != nullptr) cache.device->copy_page(*cache.handle, page, copy);
    }
  } catch (...) {
    give_back(copy, Holder::kRequest);
    throw;
  }
  return copy;
}

void PagePool::share(std::uint32_t page, Holder holder) noexcept { count(page, holder, 1); }

void PagePool::give_back(std::uint32_t page, Holder holder) noexcept {
  count(page, holder, -1);
  if (uses_[page].any()) return;
  for (const Cache& cache : caches_) {
    if (cache.handle != nullptr) cache.device->release_page(*cache.handle, page);
  }
  parked_.erase(page);
  while (!uses_.empty() && !uses_.back().any()) uses_.pop_back();
}

std::size_t PagePool::reserve_for_requests(std::size_t more) const {
  std::size_t end = uses_.size();
  while (end != 0 && uses_[end - 1].requests == 0) --end;
  return std::max<std::size_t>(end, request_pages_ + more);
}

void Sequence::require_intact() const {
  if (is_intact()) return;
  fail(ErrorKind::kBackendFailed, "the GPU failed while it held this request's keys and values; send it again");
}

std::size_t Sequence::pages_short_of(std::size_t length) const {
  if (length <= length_) return 0;
  return std::max<std::size_t>(pages_for(length), pages_.size()) - pages_.size() + (shares_open_page() ? 1 : 0);
}

void Sequence::extend(std::size_t tokens) {
  if (pages_.empty()) discards_ = pool_.discards();
  if (tokens != 0 && shares_open_page()) {
    std::uint32_t& page = pages_[length_ / PI_PAGE_TOKENS];
    pool_.give_back(std::exchange(page, pool_.take_copy_of(page)), holder_);
  }
  while (pages_.size() < pages_for(length_ + tokens)) {
    pages_.reserve(std::bit_ceil(pages_.size() + 1));
    pages_.push_back(pool_.take());
  }
  length_ += tokens;
}

void Sequence::share(const Sequence& other, std::size_t length) {
  if (&other.pool_ != &pool_ || &other == this || length > other.length_)
    throw std::logic_error("a sequence cannot share those tokens");
  clear();
  pages_.assign(other.pages_.begin(), other.pages_.begin() + pages_for(length));
  for (const std::uint32_t page : pages_) pool_.share(page, holder_);
  length_ = length;
  discards_ = other.discards_;
}

void Sequence::truncate(std::size_t length) {
  length_ = std::min(length, length_);
  for (; pages_.size() > pages_for(length_); pages_.pop_back()) pool_.give_back(pages_.back(), holder_);
}

}  // namespace powerinfer
