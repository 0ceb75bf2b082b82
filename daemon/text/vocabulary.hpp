#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/keys.hpp"
#include "daemon/text/token_strings.hpp"

namespace powerinfer::tokenizing {

constexpr std::size_t kMaxVocabulary = std::size_t{1} << 22;

// A model's tokens and their roles, with the defaults and repairs that older files need.
struct Vocabulary {
  explicit Vocabulary(const Metadata& metadata);

  Token size() const { return spellings.size(); }

  bool sentence_piece = false;  // else byte-level BPE
  TokenStrings spellings;
  TokenStrings pieces;  // the bytes that each token stands for
  // Never kUnknown, which acts as kControl.
  std::vector<TokenType> types;
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> end_tokens;  // ascending
};

// The ids that a key lists, checked against a vocabulary of `size` tokens.
std::vector<Token> listed_tokens(const Metadata& metadata, std::string_view key, Token size);

// Throws bad_model unless the list under `key` has one item for each token.
void require_one_for_each_token(std::string_view key, std::size_t items, Token size);

}  // namespace powerinfer::tokenizing
