#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/text/keys.hpp"
#include "daemon/text/pre_tokenizers.hpp"
#include "daemon/text/token.hpp"
#include "protocol/json.hpp"

namespace powerinfer::tokenizing {

// A tokenizer as the files of a Hugging Face folder describe it, filled in file by file. Its errors expect the name
// of the file before them.
struct HfTokenizer {
  struct Entry {
    std::string spelling;
    TokenType type = TokenType::kUnused;
    float score = 0;
    bool strips_left = false;
    bool strips_right = false;
  };

  // Starts with every token as padding.
  explicit HfTokenizer(std::size_t embedding_rows);

  // Throws bad_model if the embedding has no such row.
  Entry& at(std::int64_t id);
  // From an object of spellings and their ids.
  void set_ordinary_tokens(const Json& vocabulary);
  // `description` is an object with `content` and flags. A token beyond the embedding is left out, since the model
  // can neither read nor write it.
  void add_token(std::int64_t id, const Json& description);

  bool sentence_piece() const { return pre_tokenizer == nullptr; }

  std::vector<Entry> entries;
  std::vector<std::string> merges;
  const PreTokenizer* pre_tokenizer = nullptr;
  bool add_space_prefix = false;
  std::string prepend_scheme;  // empty for SentencePiece's own way

  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> unknown;
  std::optional<Token> padding;
  std::optional<bool> add_bos;
  std::optional<bool> add_eos;
};

// A flag that may be absent or null.
bool flag_or(const Json& flag, bool otherwise);

void read_tokenizer_json(const Json& file, HfTokenizer& tokenizer);
// `bytes` is the protocol buffer in tokenizer.model.
void read_sentence_piece_model(std::string_view bytes, HfTokenizer& tokenizer);

}  // namespace powerinfer::tokenizing
