#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace powerinfer {

// How many leading bytes are well-formed UTF-8.
std::size_t valid_utf8_prefix(std::string_view text);

// The text with U+FFFD for each byte that is not part of a well-formed character.
std::string replace_invalid_utf8(std::string_view text);

}  // namespace powerinfer
