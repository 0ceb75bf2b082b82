#include "daemon/text/merging.hpp"

#include <bit>
#include <string>

#include "protocol/error.hpp"

namespace powerinfer::tokenizing {

TokenIndex index_of_text_tokens(const Vocabulary& vocabulary) {
  TokenIndex index(vocabulary.spellings);
  // An ordinary token replaces a user-defined one of the same spelling.
  for (const TokenType type : {TokenType::kUserDefined, TokenType::kNormal}) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (vocabulary.types[token] == type) index.add(token);
    }
  }
  return index;
}

MergeTable::MergeTable(const Metadata::Strings& merges, const TokenIndex& spellings)
    : slots_(std::bit_ceil(2 * merges.size())) {
  std::string joined;
  for (std::size_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const std::size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos) {
      fail(ErrorKind::kBadModel, "merge {} is not two tokens and a space; convert or download the model again", rank);
    }
    const Token left = spellings.find(merge.substr(0, space));
    const Token right = spellings.find(merge.substr(space + 1));
    const Token token = spellings.find(joined.assign(merge).erase(space, 1));
    if (left == kNoToken || right == kNoToken || token == kNoToken) continue;
    slots_[slot_of(left, right)] = {left, right, {static_cast<std::uint32_t>(rank), token}};
  }
}

std::size_t MergeTable::slot_of(Token left, Token right) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair = static_cast<std::uint64_t>(left) * kMaxVocabulary + static_cast<std::uint64_t>(right);
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = (pair * kGoldenRatio >> 32) & mask;
  while (slots_[slot].left != kNoToken && (slots_[slot].left != left || slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

}  // namespace powerinfer::tokenizing
