#include "daemon/text/token_strings.hpp"

#include <bit>

namespace powerinfer::tokenizing {

TokenIndex::TokenIndex(const TokenStrings& strings)
    : strings_(strings), slots_(std::bit_ceil(2 * static_cast<std::size_t>(strings.size())), kNoToken) {}

std::size_t TokenIndex::slot_of(std::string_view text) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(text)&mask;
  while (slots_[slot] != kNoToken && strings_[slots_[slot]] != text) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace powerinfer::tokenizing
