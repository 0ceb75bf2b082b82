#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "daemon/text/chat/jinja/value.hpp"

// Python's operations on strings. They keep the origin of each byte, and a negative `limit` means none.
namespace powerinfer::jinja {

constexpr std::size_t kNotFound = std::string_view::npos;

// Unlike the standard library's, these pay for a search that takes quadratic time.
std::size_t find_first(std::string_view text, std::string_view wanted, std::size_t from = 0);
std::size_t find_last(std::string_view text, std::string_view wanted);

enum class Ends { kLeft, kRight, kBoth };
// Without `characters`, it strips white space.
Text strip(const Text& text, std::optional<std::string_view> characters, Ends ends);

// Without a separator, these split at runs of white space.
Items split(const Text& text, std::optional<std::string_view> separator, std::int64_t limit);
Items split_from_right(const Text& text, std::optional<std::string_view> separator, std::int64_t limit);
Items split_lines(const Text& text, bool keep_ends);
Items split_characters(const Text& text);

Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t limit);
Text escape_html(const Text& text);

}  // namespace powerinfer::jinja
