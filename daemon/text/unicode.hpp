#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// All text here is valid UTF-8.
namespace powerinfer::tokenizing {

// The bytes of the character that begins with `lead`.
constexpr std::size_t character_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return 1 + (byte >= 0xC0 ? 1 : 0) + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0);
}

// The character that the byte at `at` is part of.
char32_t code_point_at(std::string_view text, std::size_t at);

// These remove what Unicode calls White_Space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Normalization Form C, in O(n log n).
std::string to_nfc(std::string_view text);

}  // namespace powerinfer::tokenizing
