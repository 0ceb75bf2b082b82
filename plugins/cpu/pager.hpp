#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace powerinfer::cpu {

using Bytes = std::span<const std::byte>;

// Chooses which blocks of a mapped file stay in memory when they do not all fit. The system would keep the latest,
// which in a loop over a model are the last to be needed again. This keeps the most used, and the latest only in a
// small window. It only advises: a block that is absent all the same is read when it is touched.
class Pager {
 public:
  using BlockId = std::uint32_t;

  // `always_used` by every token.
  BlockId add(Bytes bytes, bool always_used);
  void set_budget(std::uint64_t bytes) { budget_ = bytes; }

  // So many tokens need the block, until time `until`. Returns whether it is in memory.
  bool use(BlockId id, std::uint32_t tokens, std::uint64_t until);
  // Halves the counts of use, so that the choice follows the text.
  void age();

  // What use() has found absent since the last call. Like the next, it is valid until either is called again.
  std::span<const Bytes> take_missing();
  // What must leave memory, now that time `now` is over.
  std::span<const Bytes> take_surplus(std::uint64_t now);

 private:
  enum class Place : std::uint8_t { kDisk, kWindow, kKept };
  static constexpr BlockId kNone = UINT32_MAX;
  struct Block {
    Bytes bytes;
    std::uint64_t until = 0;
    std::uint32_t uses = 0;
    BlockId next_in_window = kNone;
    Place place = Place::kDisk;
  };

  std::uint64_t window_budget() const { return budget_ / 16; }
  std::size_t least_used_kept();
  void keep_or_drop(BlockId id, std::uint64_t now);
  void drop_kept(std::size_t index);
  void drop(Block& block);
  void add_range(Bytes bytes);

  std::vector<Block> blocks_;
  std::vector<BlockId> kept_;
  std::vector<BlockId> missing_;
  std::vector<Bytes> ranges_;
  BlockId oldest_ = kNone;  // of the window
  BlockId newest_ = kNone;
  std::size_t hand_ = 0;  // in kept_
  std::uint64_t budget_ = 0;
  std::uint64_t kept_bytes_ = 0;
  std::uint64_t window_bytes_ = 0;
};

}  // namespace powerinfer::cpu
