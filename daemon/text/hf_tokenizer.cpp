#include "daemon/text/hf_tokenizer.hpp"

#include "daemon/text/spelling.hpp"
#include "daemon/text/vocabulary.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {

bool flag_or(const Json& flag, bool otherwise) { return flag.is_null() ? otherwise : flag.as_bool(); }

HfTokenizer::HfTokenizer(std::size_t embedding_rows) {
  if (embedding_rows > kMaxVocabulary) {
    fail(ErrorKind::kUnsupportedModel, "the embedding has {} rows; the limit is {}", embedding_rows, kMaxVocabulary);
  }
  entries.resize(embedding_rows);
  for (Token token = 0; token < std::ssize(entries); ++token) entries[token].spelling = padding_spelling(token);
}

HfTokenizer::Entry& HfTokenizer::at(std::int64_t id) {
  if (id < 0 || id >= std::ssize(entries)) {
    fail(ErrorKind::kBadModel, "it has token {}, but the embedding has {} rows; use the tokenizer made for this model",
         id, entries.size());
  }
  return entries[id];
}

void HfTokenizer::set_ordinary_tokens(const Json& vocabulary) {
  if (vocabulary.as_object().empty()) fail(ErrorKind::kBadModel, "its vocabulary is empty");
  for (const auto& [spelling, id] : vocabulary.as_object()) {
    Entry& entry = at(id.as_integer());
    if (entry.type != TokenType::kUnused) fail(ErrorKind::kBadModel, "two tokens have the id {}", id.as_integer());
    entry = {spelling, sentence_piece() && fallback_byte(spelling) ? TokenType::kByte : TokenType::kNormal};
  }
}

void HfTokenizer::add_token(std::int64_t id, const Json& description) {
  if (id >= std::ssize(entries)) return;
  const std::string& content = description["content"].as_string();
  if (flag_or(description["single_word"], false)) {
    fail(ErrorKind::kUnsupportedModel, "the added token \"{:.80}\" sets single_word, which is not supported", content);
  }
  Entry& entry = at(id);
  const bool was_special = entry.type == TokenType::kControl || entry.type == TokenType::kUnknown;
  if (!was_special || entry.spelling != content) {
    const bool special = flag_or(description["special"], false) || looks_like_control(content);
    entry.type = special ? TokenType::kControl : TokenType::kUserDefined;
    // GGUF spells a user-defined token as the text that it matches.
    entry.spelling = sentence_piece() && !special ? unmark_spaces(content) : content;
  }
  entry.strips_left = flag_or(description["lstrip"], entry.strips_left);
  entry.strips_right = flag_or(description["rstrip"], entry.strips_right);
}

}  // namespace powerinfer::tokenizing
