#include "tests/text/vocabularies.hpp"

#include <fmt/core.h>

#include "daemon/model/gguf.hpp"
#include "daemon/text/spelling.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::testing {

using namespace tokenizing;

Metadata metadata_of(const std::filesystem::path& gguf) {
  const std::string file = read_file(gguf);
  return parse_gguf(std::as_bytes(std::span(file))).metadata;
}

Metadata byte_level_vocabulary(const std::string& pre_tokenizer, const Metadata::Strings& merges) {
  Metadata::Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_bytes(std::string(1, static_cast<char>(byte))));
  for (const std::string& merge : merges) tokens.push_back(replace_all(merge, " ", ""));
  Metadata metadata;
  metadata.set_string(kModelKey, "gpt2");
  metadata.set_string(kPreKey, pre_tokenizer);
  metadata.set_integers(kTypesKey, Metadata::Integers(tokens.size(), 1));
  metadata.set_strings(kTokensKey, tokens);
  metadata.set_strings(kMergesKey, merges);
  return metadata;
}

Metadata sentence_piece_vocabulary(const Metadata::Strings& pieces) {
  Metadata::Strings tokens{"<unk>", "<s>", "</s>"};
  Metadata::Integers types{2, 3, 3};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), 6);
  Metadata::Reals scores(tokens.size());
  for (const std::string& piece : pieces) {
    tokens.push_back(piece);
    types.push_back(1);
    scores.push_back(scores.back() - 1);
  }
  Metadata metadata;
  metadata.set_string(kModelKey, "llama");
  metadata.set_strings(kTokensKey, tokens);
  metadata.set_integers(kTypesKey, types);
  metadata.set_reals(kScoresKey, scores);
  return metadata;
}

Token add_token(Metadata& metadata, const std::string& spelling, TokenType type, double score) {
  const auto with = [](auto items, auto item) {
    items.push_back(std::move(item));
    return items;
  };
  metadata.set_strings(kTokensKey, with(*metadata.strings(kTokensKey), spelling));
  metadata.set_integers(kTypesKey, with(*metadata.integers(kTypesKey), static_cast<int>(type)));
  if (metadata.contains(kScoresKey)) metadata.set_reals(kScoresKey, with(*metadata.reals(kScoresKey), score));
  return static_cast<Token>(metadata.strings(kTokensKey)->size() - 1);
}

std::string spelt(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  std::string result;
  for (const Token token : tokens) result.append(result.empty() ? "" : " ").append(tokenizer.spelling(token));
  return result;
}

std::string spelt(const Tokenizer& tokenizer, std::string_view text, bool parse_special) {
  return spelt(tokenizer, tokenizer.encode(text, {.add_special = false, .parse_special = parse_special}));
}

std::string repeated(std::string_view text, std::size_t times) {
  std::string result(text);
  while (result.size() < text.size() * times) result += result;
  result.resize(text.size() * times);
  return result;
}

}  // namespace powerinfer::testing
