#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "daemon/text/chat/jinja/marked_text.hpp"

// Characters as Python sees them. Positions are in bytes, and all text is well-formed UTF-8.
namespace powerinfer::jinja {

struct Character {
  char32_t code;
  std::size_t begin;
  std::size_t end;
};

Character character_at(std::string_view text, std::size_t begin);
Character character_before(std::string_view text, std::size_t end);
std::size_t count_characters(std::string_view text);
// Where the character with this index begins; the text's size if there is none.
std::size_t character_offset(std::string_view text, std::size_t index);
std::string to_utf8(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_decimal_digit(char32_t code);
// The first position at or after `begin` that holds no white space.
std::size_t skip_spaces(std::string_view text, std::size_t begin);
// The end of what is left of the text without its trailing white space.
std::size_t end_before_spaces(std::string_view text);

enum class LetterCase {
  kLower,
  kUpper,
  kCapitalized,
  kTitleMethod,  // a word begins after anything but a letter
  kTitleFilter,  // a word begins after white space, a hyphen or an opening bracket
};
Text change_case(const Text& text, LetterCase letter_case);

}  // namespace powerinfer::jinja
