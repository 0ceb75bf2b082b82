#include "daemon/text/chat/jinja/strings.hpp"

#include <algorithm>

#include "daemon/text/chat/jinja/characters.hpp"

namespace powerinfer::jinja {
namespace {

bool occurs_at(std::string_view text, std::size_t at, std::string_view wanted) {
  Budget::spend_on_copy(wanted.size());
  return text.substr(at).starts_with(wanted);
}

bool is_among(std::string_view characters, std::string_view text, Character character) {
  return find_first(characters, text.substr(character.begin, character.end - character.begin)) != kNotFound;
}

Items split_words(const Text& text, std::int64_t limit) {
  const std::string_view bytes = text.view();
  Items words;
  for (std::size_t begin = skip_spaces(bytes, 0); begin < bytes.size(); --limit) {
    std::size_t end = limit == 0 ? bytes.size() : begin;
    while (end < bytes.size() && !is_space(character_at(bytes, end).code)) end = character_at(bytes, end).end;
    Budget::spend_on_scan(end - begin);
    words.emplace_back(text.part(begin, end));
    begin = skip_spaces(bytes, end);
  }
  return words;
}

Items split_words_backwards(const Text& text, std::int64_t limit) {
  const std::string_view bytes = text.view();
  Items words;
  for (std::size_t end = end_before_spaces(bytes); end > 0; --limit) {
    std::size_t begin = limit == 0 ? 0 : end;
    while (begin > 0 && !is_space(character_before(bytes, begin).code)) begin = character_before(bytes, begin).begin;
    Budget::spend_on_scan(end - begin);
    words.emplace_back(text.part(begin, end));
    end = end_before_spaces(bytes.substr(0, begin));
  }
  return words;
}

Items split_backwards(const Text& text, std::string_view separator, std::int64_t limit) {
  Items parts;
  std::size_t end = text.size();
  for (; limit != 0; --limit) {
    const std::size_t at = find_last(text.view().substr(0, end), separator);
    if (at == kNotFound) break;
    parts.emplace_back(text.part(at + separator.size(), end));
    end = at;
  }
  parts.emplace_back(text.part(0, end));
  return parts;
}

std::string_view html_entity(char byte) {
  switch (byte) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '"':
      return "&#34;";
    case '\'':
      return "&#39;";
    default:
      return {};
  }
}

// Counting down from here never reaches zero or overflows.
std::int64_t countdown(std::int64_t limit) { return std::max<std::int64_t>(limit, -1); }

}  // namespace

std::size_t find_first(std::string_view text, std::string_view wanted, std::size_t from) {
  if (wanted.empty()) return from <= text.size() ? from : kNotFound;
  while (from < text.size()) {
    const std::size_t at = text.find(wanted.front(), from);
    Budget::spend_on_copy(std::min(at, text.size()) - from);
    if (at == kNotFound || occurs_at(text, at, wanted)) return at;
    from = at + 1;
  }
  return kNotFound;
}

std::size_t find_last(std::string_view text, std::string_view wanted) {
  if (wanted.empty()) return text.size();
  for (std::size_t end = text.size(); end > 0;) {
    const std::size_t at = text.rfind(wanted.front(), end - 1);
    Budget::spend_on_scan(at == kNotFound ? end : end - at);
    if (at == kNotFound || occurs_at(text, at, wanted)) return at;
    end = at;
  }
  return kNotFound;
}

Text strip(const Text& text, std::optional<std::string_view> characters, Ends ends) {
  const std::string_view bytes = text.view();
  std::size_t begin = 0;
  std::size_t end = bytes.size();
  if (!characters) {
    if (ends != Ends::kLeft) end = end_before_spaces(bytes);
    if (ends != Ends::kRight) begin = skip_spaces(bytes.substr(0, end), 0);
    return text.part(begin, end);
  }
  while (ends != Ends::kLeft && end > 0 && is_among(*characters, bytes, character_before(bytes, end)))
    end = character_before(bytes, end).begin;
  while (ends != Ends::kRight && begin < end && is_among(*characters, bytes, character_at(bytes, begin)))
    begin = character_at(bytes, begin).end;
  return text.part(begin, end);
}

Items split(const Text& text, std::optional<std::string_view> separator, std::int64_t limit) {
  if (!separator) return split_words(text, countdown(limit));
  if (separator->empty()) refuse("split() got an empty separator");
  Items parts;
  std::size_t begin = 0;
  for (limit = countdown(limit); limit != 0; --limit) {
    const std::size_t at = find_first(text.view(), *separator, begin);
    if (at == kNotFound) break;
    parts.emplace_back(text.part(begin, at));
    begin = at + separator->size();
  }
  parts.emplace_back(text.part(begin, text.size()));
  return parts;
}

Items split_from_right(const Text& text, std::optional<std::string_view> separator, std::int64_t limit) {
  if (separator && separator->empty()) refuse("rsplit() got an empty separator");
  limit = countdown(limit);
  Items parts = separator ? split_backwards(text, *separator, limit) : split_words_backwards(text, limit);
  std::reverse(parts.begin(), parts.end());
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  Budget::spend_on_scan(text.size());
  Items lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text.view(), at);
    at = next.end;
    if (!is_line_break(next.code)) continue;
    if (next.code == '\r' && text.view().substr(at).starts_with('\n')) ++at;
    lines.emplace_back(text.part(begin, keep_ends ? at : next.begin));
    begin = at;
  }
  if (begin < text.size()) lines.emplace_back(text.part(begin, text.size()));
  return lines;
}

Items split_characters(const Text& text) {
  Items characters;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text.view(), at);
    characters.emplace_back(text.part(at, next.end));
    at = next.end;
  }
  return characters;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t limit) {
  Text result;
  std::size_t copied = 0;
  std::size_t from = 0;
  for (limit = countdown(limit); limit != 0; --limit) {
    const std::size_t at = find_first(text.view(), old, from);
    if (at == kNotFound) break;
    result.append(text, copied, at);
    result.append(replacement);
    copied = from = at + old.size();
    // The empty string occurs once between any two characters.
    if (old.empty()) from = at < text.size() ? character_at(text.view(), at).end : at + 1;
  }
  result.append(text, copied, text.size());
  return result;
}

Text escape_html(const Text& text) {
  Budget::spend_on_scan(text.size());
  Text result;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view entity = html_entity(text.view()[at]);
    if (entity.empty()) continue;
    result.append(text, copied, at);
    result.append(entity, text.origin(at));
    copied = at + 1;
  }
  result.append(text, copied, text.size());
  return result;
}

}  // namespace powerinfer::jinja
