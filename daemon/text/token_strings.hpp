#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/text/token.hpp"

namespace powerinfer::tokenizing {

constexpr Token kNoToken = -1;

// One string for each token, in one block of memory.
class TokenStrings {
 public:
  void push_back(std::string_view text) { starts_.push_back(bytes_.append(text).size()); }
  std::string_view operator[](Token token) const {
    return {bytes_.data() + starts_[token], starts_[token + 1] - starts_[token]};
  }
  Token size() const { return static_cast<Token>(starts_.size() - 1); }

 private:
  std::string bytes_;
  std::vector<std::size_t> starts_{0};
};

// Finds tokens by their strings, which must outlive it. A flat table is several times quicker to fill than a
// std::unordered_map, and every model that loads fills one.
class TokenIndex {
 public:
  explicit TokenIndex(const TokenStrings& strings);

  void add(Token token) { slots_[slot_of(strings_[token])] = token; }
  // kNoToken if it was not added.
  Token find(std::string_view text) const { return slots_[slot_of(text)]; }

 private:
  std::size_t slot_of(std::string_view text) const;

  const TokenStrings& strings_;
  std::vector<Token> slots_;  // a power of two of them, at most half in use
};

}  // namespace powerinfer::tokenizing
