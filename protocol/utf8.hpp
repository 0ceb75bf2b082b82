#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace powerinfer {

// Whether the byte is part of a character, but not its first.
constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

std::string_view without_byte_order_mark(std::string_view text);
// Without the spaces, tabs and line ends at either end.
std::string_view without_blanks(std::string_view text);

// How many leading bytes are well-formed UTF-8.
std::size_t valid_utf8_prefix(std::string_view text);

// The text with U+FFFD for each byte that is not part of a well-formed character.
std::string replace_invalid_utf8(std::string_view text);

}  // namespace powerinfer
