#include "daemon/text/chat/jinja/characters.hpp"

#include <utf8proc.h>

#include <array>

#include "protocol/utf8.hpp"

namespace powerinfer::jinja {
namespace {

constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;
constexpr char32_t kCapitalDottedI = 0x130;

bool is_cased(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

std::string lowered(std::string_view text, Character character) {
  if (character.code == kCapitalDottedI) return "i\u0307";
  const bool ends_word = character.code == kCapitalSigma && character.begin > 0 &&
                         is_cased(character_before(text, character.begin).code) &&
                         (character.end == text.size() || !is_cased(character_at(text, character.end).code));
  return to_utf8(ends_word ? kFinalSigma : utf8proc_tolower(character.code));
}

// A letter that folds to several, such as a ligature, has several capitals too.
std::string raised(char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const char32_t single = title ? utf8proc_totitle(code) : utf8proc_toupper(code);
  const bool has_title_form = title && utf8proc_category(single) == UTF8PROC_CATEGORY_LT;
  if (count < 2 || has_title_form || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) return to_utf8(single);
  std::string result;
  bool after_capital = false;
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    result += to_utf8(title && after_capital ? folded[i] : utf8proc_toupper(folded[i]));
    after_capital = after_capital || is_cased(folded[i]);
  }
  return result;
}

bool wants_capital(std::string_view text, std::size_t at, LetterCase letter_case) {
  if (letter_case == LetterCase::kLower) return false;
  if (letter_case == LetterCase::kUpper || at == 0) return true;
  const char32_t before = character_before(text, at).code;
  if (letter_case == LetterCase::kTitleMethod) return !is_cased(before);
  return letter_case == LetterCase::kTitleFilter &&
         (is_space(before) || std::u32string_view(U"-({[<").find(before) != std::u32string_view::npos);
}

}  // namespace

Character character_at(std::string_view text, std::size_t begin) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + begin;
  if (*bytes < 0x80) return {*bytes, begin, begin + 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(bytes, text.size() - begin, &code);
  if (length < 1) refuse("a text is not UTF-8");
  return {static_cast<char32_t>(code), begin, begin + length};
}

Character character_before(std::string_view text, std::size_t end) {
  std::size_t begin = end - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return character_at(text, begin);
}

std::size_t count_characters(std::string_view text) {
  Budget::spend_on_scan(text.size());
  std::size_t count = 0;
  for (const char byte : text) count += is_continuation(byte) ? 0 : 1;
  return count;
}

std::size_t character_offset(std::string_view text, std::size_t index) {
  std::size_t at = 0;
  for (; index > 0 && at < text.size(); --index) at = character_at(text, at).end;
  Budget::spend_on_scan(at);
  return at;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return is_line_break(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  const char group = utf8proc_category_string(code)[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

bool is_decimal_digit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

std::size_t skip_spaces(std::string_view text, std::size_t begin) {
  std::size_t at = begin;
  while (at < text.size()) {
    const Character next = character_at(text, at);
    if (!is_space(next.code)) break;
    at = next.end;
  }
  Budget::spend_on_scan(at - begin);
  return at;
}

std::size_t end_before_spaces(std::string_view text) {
  std::size_t end = text.size();
  while (end > 0) {
    const Character last = character_before(text, end);
    if (!is_space(last.code)) break;
    end = last.begin;
  }
  Budget::spend_on_scan(text.size() - end);
  return end;
}

Text change_case(const Text& text, LetterCase letter_case) {
  const bool title = letter_case == LetterCase::kCapitalized || letter_case == LetterCase::kTitleMethod;
  Text result;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text.view(), at);
    const bool capital = wants_capital(text.view(), at, letter_case);
    result.append(capital ? raised(next.code, title) : lowered(text.view(), next), text.origin(at));
    at = next.end;
  }
  return result;
}

}  // namespace powerinfer::jinja
