#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "daemon/text/token.hpp"

// How vocabularies write bytes.
namespace powerinfer::tokenizing {

// SentencePiece writes a space as U+2581.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::string unmark_spaces(std::string_view text);

// Byte-level BPE writes each byte as one visible character: "Ġ" for a space.
std::string spell_bytes(std::string_view bytes);
// Nothing if the spelling has a character that stands for no byte.
std::optional<std::string> unspell_bytes(std::string_view spelling);

// The byte of a SentencePiece token such as "<0x0A>".
std::optional<char> fallback_byte(std::string_view spelling);

// The filler for a row of the embedding that no token uses.
std::string padding_spelling(Token token);

// Whether it is written like "<|user|>". Many tokenizers forget to flag such an added token as special.
bool looks_like_control(std::string_view spelling);

}  // namespace powerinfer::tokenizing
