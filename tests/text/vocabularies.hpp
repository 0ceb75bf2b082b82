#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/keys.hpp"
#include "daemon/text/tokenizer.hpp"

namespace powerinfer::testing {

Metadata metadata_of(const std::filesystem::path& gguf);

// Every byte, then what each of `merges` makes.
Metadata byte_level_vocabulary(const std::string& pre_tokenizer, const Metadata::Strings& merges);
// <unk>, <s>, </s>, every byte, then `pieces` with falling scores.
Metadata sentence_piece_vocabulary(const Metadata::Strings& pieces);
Token add_token(Metadata& metadata, const std::string& spelling, tokenizing::TokenType type, double score = 0);

// The spellings of the tokens, with a space between each two.
std::string spelt(const Tokenizer& tokenizer, const std::vector<Token>& tokens);
// The same for the text's tokens, without BOS.
std::string spelt(const Tokenizer& tokenizer, std::string_view text, bool parse_special = false);

std::string repeated(std::string_view text, std::size_t times);

}  // namespace powerinfer::testing
