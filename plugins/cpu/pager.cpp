#include "plugins/cpu/pager.hpp"

#include <algorithm>

namespace powerinfer::cpu {
namespace {

constexpr std::uint32_t kAlways = UINT32_MAX;

}  // namespace

Pager::BlockId Pager::add(Bytes bytes, bool always_used) {
  blocks_.push_back({.bytes = bytes, .uses = always_used ? kAlways : 0});
  kept_.reserve(blocks_.capacity());
  missing_.reserve(blocks_.capacity());
  ranges_.reserve(blocks_.capacity());
  return static_cast<BlockId>(blocks_.size() - 1);
}

bool Pager::use(BlockId id, std::uint32_t tokens, std::uint64_t until) {
  Block& block = blocks_[id];
  if (block.uses != kAlways) block.uses += tokens;
  block.until = until;
  if (block.place != Place::kDisk) return true;
  block.place = Place::kWindow;
  block.next_in_window = kNone;
  (oldest_ == kNone ? oldest_ : blocks_[newest_].next_in_window) = id;
  newest_ = id;
  window_bytes_ += block.bytes.size();
  missing_.push_back(id);
  return false;
}

void Pager::age() {
  for (Block& block : blocks_) {
    if (block.uses != kAlways) block.uses /= 2;
  }
}

std::span<const Bytes> Pager::take_missing() {
  ranges_.clear();
  for (const BlockId id : missing_) add_range(blocks_[id].bytes);
  missing_.clear();
  return ranges_;
}

std::span<const Bytes> Pager::take_surplus(std::uint64_t now) {
  ranges_.clear();
  while (window_bytes_ > window_budget() && blocks_[oldest_].until <= now) {
    const BlockId id = oldest_;
    oldest_ = blocks_[id].next_in_window;
    window_bytes_ -= blocks_[id].bytes.size();
    keep_or_drop(id, now);
  }
  while (kept_bytes_ > budget_ - window_budget()) drop_kept(least_used_kept());
  return ranges_;
}

// Of a sample, which is nearly as good as the least of all.
std::size_t Pager::least_used_kept() {
  constexpr std::size_t kSample = 48;
  // Neighbours are alike, so it strides.
  const std::size_t stride = kept_.size() / kSample + 1;
  std::size_t least = ++hand_ % kept_.size();
  for (std::size_t i = 1; i < std::min(kSample, kept_.size()); ++i) {
    const std::size_t index = (hand_ + i * stride) % kept_.size();
    if (blocks_[kept_[index]].uses < blocks_[kept_[least]].uses) least = index;
  }
  return least;
}

void Pager::keep_or_drop(BlockId id, std::uint64_t now) {
  Block& block = blocks_[id];
  while (kept_bytes_ + block.bytes.size() > budget_ - window_budget()) {
    if (kept_.empty()) return drop(block);
    const std::size_t index = least_used_kept();
    const Block& rival = blocks_[kept_[index]];
    // The margin is for a rival that this step has not come to yet.
    if (rival.until > now || block.uses <= std::uint64_t{rival.uses} + 1) return drop(block);
    drop_kept(index);
  }
  block.place = Place::kKept;
  kept_bytes_ += block.bytes.size();
  kept_.push_back(id);
}

void Pager::drop_kept(std::size_t index) {
  Block& block = blocks_[kept_[index]];
  kept_bytes_ -= block.bytes.size();
  kept_[index] = kept_.back();
  kept_.pop_back();
  drop(block);
}

void Pager::drop(Block& block) {
  block.place = Place::kDisk;
  add_range(block.bytes);
}

// Neighbours are joined, up to a size that still gives several threads something to do.
void Pager::add_range(Bytes bytes) {
  constexpr std::size_t kLongEnough = 1 << 20;
  if (!ranges_.empty() && ranges_.back().size() < kLongEnough &&
      ranges_.back().data() + ranges_.back().size() == bytes.data()) {
    ranges_.back() = {ranges_.back().data(), ranges_.back().size() + bytes.size()};
  } else {
    ranges_.push_back(bytes);
  }
}

}  // namespace powerinfer::cpu
