#include "daemon/text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "protocol/error.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::tokenizing {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr auto kCanonicalForm = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool is_white_space(char32_t code_point) {
  if ((code_point >= '\t' && code_point <= '\r') || code_point == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

int combining_class(utf8proc_int32_t code_point) { return utf8proc_get_property(code_point)->combining_class; }

void append_decomposed(char32_t code_point, CodePoints& out) {
  std::array<utf8proc_int32_t, 8> parts{};  // no canonical decomposition has more than 4
  const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code_point), parts.data(),
                                                         parts.size(), kCanonicalForm, nullptr);
  if (count < 0 || count > std::ssize(parts)) {
    fail(ErrorKind::kInternal, "cannot decompose U+{:04X}", static_cast<unsigned>(code_point));
  }
  out.insert(out.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(CodePoints& code_points) {
  const auto is_mark = [](utf8proc_int32_t code_point) { return combining_class(code_point) != 0; };
  const auto precedes = [](auto left, auto right) { return combining_class(left) < combining_class(right); };
  for (auto end = code_points.begin(); end != code_points.end();) {
    const auto start = std::find_if(end, code_points.end(), is_mark);
    end = std::find_if_not(start, code_points.end(), is_mark);
    if (!std::is_sorted(start, end, precedes)) std::stable_sort(start, end, precedes);
  }
}

// Empties `code_points`.
void append_composed(CodePoints& code_points, std::string& out) {
  order_marks(code_points);
  const utf8proc_ssize_t count = std::ssize(code_points);
  code_points.push_back(0);  // utf8proc writes the bytes in place, and a terminator
  const utf8proc_ssize_t length = utf8proc_reencode(code_points.data(), count, kCanonicalForm);
  if (length < 0) fail(ErrorKind::kInternal, "cannot normalise the text: {}", utf8proc_errmsg(length));
  out.append(reinterpret_cast<const char*>(code_points.data()), length);
  code_points.clear();
}

}  // namespace

char32_t code_point_at(std::string_view text, std::size_t at) {
  while (is_continuation(text[at])) --at;
  utf8proc_int32_t code_point = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]), text.size() - at, &code_point);
  return code_point;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_white_space(code_point_at(text, 0))) text.remove_prefix(character_length(text.front()));
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_white_space(code_point_at(text, text.size() - 1))) {
    while (is_continuation(text.back())) text.remove_suffix(1);
    text.remove_suffix(1);
  }
  return text;
}

std::string to_nfc(std::string_view text) {
  // This vowel composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
  constexpr char32_t kJungseongOYae = 0x11A7;
  std::string result;
  result.reserve(text.size());
  CodePoints pending;
  for (std::size_t at = 0; at < text.size(); at += character_length(text[at])) {
    // An ASCII character joins nothing before it, and only a mark after it.
    const bool ascii = (text[at] & 0x80) == 0;
    const char32_t code_point = ascii ? static_cast<unsigned char>(text[at]) : code_point_at(text, at);
    if ((ascii || code_point == kJungseongOYae) && !pending.empty()) append_composed(pending, result);
    if (ascii && (at + 1 == text.size() || (text[at + 1] & 0x80) == 0)) {
      result += text[at];
    } else {
      append_decomposed(code_point, pending);
    }
  }
  append_composed(pending, result);
  return result;
}

}  // namespace powerinfer::tokenizing
