#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/vocabulary.hpp"

namespace powerinfer::tokenizing {

// What two neighbours become. The lowest rank goes first, and among equals the leftmost.
struct Merge {
  std::uint32_t rank = 0;
  Token token = kNoToken;  // kNoToken: they do not merge
};

// The tokens that merging may produce, by spelling. No control token is among them, so text cannot make one.
TokenIndex index_of_text_tokens(const Vocabulary& vocabulary);

// A list of merges such as "Ġ t", by the pair of tokens.
class MergeTable {
 public:
  // Leaves out the merges that name a token missing from `spellings`.
  MergeTable(const Metadata::Strings& merges, const TokenIndex& spellings);

  Merge find(Token left, Token right) const { return slots_[slot_of(left, right)].merge; }

 private:
  struct Slot {
    Token left = kNoToken;
    Token right = kNoToken;
    Merge merge;
  };

  std::size_t slot_of(Token left, Token right) const;

  std::vector<Slot> slots_;  // a power of two of them, at most half in use
};

// The symbols of one word, merged pair by pair in O(n log n). It keeps its memory from word to word.
class SymbolChain {
 public:
  // Then set() each symbol, from left to right. The word is not empty, and outlives the merging.
  void reset(std::string_view word) {
    word_ = word;
    symbols_.resize(word.size());
    last_ = 0;
  }
  void set(std::uint32_t start, std::uint32_t length, Token token) {
    symbols_[start] = {token, last_, start + length};
    last_ = start;
  }

  // rule: Merge(Token left, Token right, std::string_view joined)
  template <class Rule>
  void merge(const Rule& rule);

  // visit: void(Token, std::size_t start, std::size_t length)
  template <class Visitor>
  void for_each(const Visitor& visit) const {
    for (std::uint32_t at = 0; at < word_.size(); at = symbols_[at].end) {
      visit(symbols_[at].token, at, symbols_[at].end - at);
    }
  }

 private:
  struct Symbol {
    Token token;
    std::uint32_t previous;
    std::uint32_t end;  // the word's size once it is merged away, so that it has no neighbour
  };

  std::string_view word_;
  std::vector<Symbol> symbols_;       // at the offset of each one's first byte
  std::vector<std::uint64_t> queue_;  // a heap of rank << 32 | offset
  std::uint32_t last_ = 0;
};

template <class Rule>
void SymbolChain::merge(const Rule& rule) {
  const auto size = static_cast<std::uint32_t>(word_.size());
  const auto merge_at = [&](std::uint32_t at) {
    if (symbols_[at].end == size) return Merge{};
    const Symbol& right = symbols_[symbols_[at].end];
    return rule(symbols_[at].token, right.token, word_.substr(at, right.end - at));
  };
  const auto offer = [&](std::uint32_t at) {
    const Merge found = merge_at(at);
    if (found.token == kNoToken) return;
    queue_.push_back(std::uint64_t{found.rank} << 32 | at);
    std::push_heap(queue_.begin(), queue_.end(), std::greater<>());
  };

  for (std::uint32_t at = 0; at < size; at = symbols_[at].end) offer(at);
  while (!queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end(), std::greater<>());
    const std::uint64_t entry = queue_.back();
    queue_.pop_back();
    const auto at = static_cast<std::uint32_t>(entry);
    const Merge found = merge_at(at);
    if (found.token == kNoToken || found.rank != entry >> 32) continue;  // a neighbour has merged since
    Symbol& left = symbols_[at];
    Symbol& right = symbols_[left.end];
    left.token = found.token;
    left.end = right.end;
    right.end = size;
    if (left.end < size) symbols_[left.end].previous = at;
    if (at > 0) offer(left.previous);
    offer(at);
  }
}

}  // namespace powerinfer::tokenizing
