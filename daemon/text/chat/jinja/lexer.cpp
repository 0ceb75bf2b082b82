#include "daemon/text/chat/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

constexpr std::string_view kSymbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<",
                                         ">",  "=",  ".",  ",",  ":",  "|",  "(", ")", "[", "]", "{", "}"};

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_name_byte(char byte) {
  return is_ascii_digit(byte) || byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Jinja reads every line ending as a line feed, and drops the last one.
std::string with_plain_line_endings(std::string_view source) {
  std::string plain;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at).starts_with("\r\n")) continue;
    plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (at_ < source_.size()) {
      const std::size_t tag = find_tag();
      read_text_before(tag);
      if (tag < source_.size()) read_tag();
    }
    emit(Lexeme::Type::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char byte_at(std::size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool holds(std::size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }
  void emit(Lexeme::Type type, std::string_view text) { lexemes_.push_back({type, std::string(text), line_}); }

  void move_to(std::size_t end) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + end, '\n'));
    at_ = end;
  }

  std::size_t find_tag() const {
    for (std::size_t at = at_; (at = source_.find('{', at)) != kNotFound; ++at)
      if (holds(at, "{{") || holds(at, "{%") || holds(at, "{#")) return at;
    return source_.size();
  }

  void read_text_before(std::size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    const char sign = byte_at(tag + 2);
    if (sign == '-') {
      text = text.substr(0, end_before_spaces(text));
    } else if (tag < source_.size() && sign != '+' && !holds(tag, "{{")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, last_line) == text.size()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Lexeme::Type::kText, text);
    move_to(tag);
  }

  std::size_t inside(std::size_t tag) const {
    return tag + (byte_at(tag + 2) == '-' || byte_at(tag + 2) == '+' ? 3 : 2);
  }

  // If `closer` is here, where the text after it begins.
  std::optional<std::size_t> after_closer(std::size_t at, std::string_view closer) const {
    const bool is_block = closer != "}}";
    if (byte_at(at) == '-' && holds(at + 1, closer)) return skip_spaces(source_, at + 3);
    if (byte_at(at) == '+' && is_block && holds(at + 1, closer)) return at + 3;
    if (!holds(at, closer)) return std::nullopt;
    return at + (is_block && byte_at(at + 2) == '\n' ? 3 : 2);
  }

  // If the tag here holds this word and nothing else, where its closer is.
  std::optional<std::size_t> closer_of_bare_tag(std::size_t tag, std::string_view word) const {
    const std::size_t name = skip_spaces(source_, inside(tag));
    if (!holds(tag, "{%") || !holds(name, word)) return std::nullopt;
    const std::size_t closer = skip_spaces(source_, name + word.size());
    return after_closer(closer, "%}") ? std::optional(closer) : std::nullopt;
  }

  void read_tag() {
    if (holds(at_, "{#")) return skip_comment();
    if (holds(at_, "{{")) return read_code(Lexeme::Type::kOutputBegin, Lexeme::Type::kOutputEnd, "}}");
    if (const auto closer = closer_of_bare_tag(at_, "raw")) return read_raw(*closer);
    read_code(Lexeme::Type::kTagBegin, Lexeme::Type::kTagEnd, "%}");
  }

  void skip_comment() {
    for (std::size_t at = inside(at_); at < source_.size(); ++at)
      if (const auto end = after_closer(at, "#}")) return move_to(*end);
    refuse("a comment is not closed");
  }

  void read_raw(std::size_t opening_closer) {
    // Unlike other tags, this one keeps the line feed after it.
    move_to(holds(opening_closer, "%}") ? opening_closer + 2 : *after_closer(opening_closer, "%}"));
    for (std::size_t tag = at_; (tag = source_.find("{%", tag)) != kNotFound; ++tag) {
      const auto closer = closer_of_bare_tag(tag, "endraw");
      if (!closer) continue;
      read_text_before(tag);
      return move_to(*after_closer(*closer, "%}"));
    }
    refuse("'raw' has no 'endraw'");
  }

  void read_code(Lexeme::Type begin, Lexeme::Type end, std::string_view closer) {
    emit(begin, source_.substr(at_, 2));
    move_to(inside(at_));
    open_braces_ = 0;
    for (move_to(skip_spaces(source_, at_)); at_ < source_.size(); move_to(skip_spaces(source_, at_))) {
      if (const auto after = open_braces_ == 0 ? after_closer(at_, closer) : std::nullopt) {
        emit(end, closer);
        return move_to(*after);
      }
      read_word();
    }
    refuse("expected '{}', but the template ends", closer);
  }

  void read_word() {
    const char first = source_[at_];
    if (first == '\'' || first == '"') return read_string(first);
    if (is_ascii_digit(first)) return read_number();
    if (is_name_byte(first)) return read_name();
    for (const std::string_view symbol : kSymbols) {
      if (!holds(at_, symbol)) continue;
      if (symbol == "{") ++open_braces_;
      if (symbol == "}" && --open_braces_ < 0) break;
      emit(Lexeme::Type::kSymbol, symbol);
      return move_to(at_ + symbol.size());
    }
    refuse("unexpected character '{}'", to_utf8(character_at(source_, at_).code));
  }

  void read_name() {
    std::size_t end = at_;
    while (is_name_byte(byte_at(end))) ++end;
    if (end - at_ > kMaxNameBytes) refuse("a name is longer than {} bytes", kMaxNameBytes);
    emit(Lexeme::Type::kName, source_.substr(at_, end - at_));
    move_to(end);
  }

  std::size_t after_digits(std::size_t at) const {
    while (is_ascii_digit(byte_at(at)) || (byte_at(at) == '_' && is_ascii_digit(byte_at(at + 1)))) ++at;
    return at;
  }

  std::size_t after_fraction_and_exponent(std::size_t at) const {
    if (byte_at(at) == '.' && is_ascii_digit(byte_at(at + 1))) at = after_digits(at + 1);
    if (byte_at(at) != 'e' && byte_at(at) != 'E') return at;
    const std::size_t digits = at + (byte_at(at + 1) == '-' || byte_at(at + 1) == '+' ? 2 : 1);
    return is_ascii_digit(byte_at(digits)) ? after_digits(digits) : at;
  }

  void read_number() {
    const std::size_t whole_end = after_digits(at_);
    // In `pairs.0.1` the digits are two indices.
    const std::size_t end = source_[at_ - 1] == '.' ? whole_end : after_fraction_and_exponent(whole_end);
    std::string digits(source_.substr(at_, end - at_));
    std::erase(digits, '_');
    emit(end == whole_end ? Lexeme::Type::kInteger : Lexeme::Type::kFloat, digits);
    move_to(end);
  }

  void read_string(char quote) {
    std::string text;
    std::size_t at = at_ + 1;
    while (byte_at(at) != quote) {
      if (at + 1 >= source_.size()) refuse("a string is not closed");
      const char byte = source_[at++];
      text += byte == '\\' ? read_escape(at) : std::string(1, byte);
    }
    emit(Lexeme::Type::kString, text);
    move_to(at + 1);
  }

  // `at` is after the backslash, and moves past the escape.
  std::string read_escape(std::size_t& at) const {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = source_[at];
    if (letter >= '0' && letter <= '7') return read_code_point(at, 8, 1, 3);
    if (letter == 'N' || static_cast<unsigned char>(letter) >= 0x80)
      refuse("the escape '\\{}' is not supported", to_utf8(character_at(source_, at).code));
    ++at;
    if (letter == 'x') return read_code_point(at, 16, 2, 2);
    if (letter == 'u') return read_code_point(at, 16, 4, 4);
    if (letter == 'U') return read_code_point(at, 16, 8, 8);
    if (letter == '\n') return {};
    const std::size_t known = kLetters.find(letter);
    return known != kNotFound ? std::string{kMeanings[known]} : std::string{'\\', letter};
  }

  std::string read_code_point(std::size_t& at, int base, std::size_t fewest_digits, std::size_t most_digits) const {
    const std::string_view digits = source_.substr(at, most_digits);
    std::uint32_t code = 0;
    const auto used = static_cast<std::size_t>(
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data());
    if (used < fewest_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      refuse("an escape in a string names no character");
    at += used;
    return to_utf8(code);
  }

  std::string_view source_;
  int& line_;
  std::size_t at_ = 0;
  int open_braces_ = 0;  // within which "}}" closes dicts, not the tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  const std::string plain = with_plain_line_endings(source);
  return Lexer(plain, line).run();
}

Cursor::Cursor(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {
  line_ = peek().line;
}

const Lexeme& Cursor::peek(std::size_t ahead) const { return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)]; }

const Lexeme& Cursor::take() {
  const Lexeme& taken = peek();
  line_ = taken.line;
  ++next_;
  return taken;
}

bool Cursor::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::kName || lexeme.type == Lexeme::Type::kSymbol) && lexeme.text == word;
}

bool Cursor::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

const std::string& Cursor::expect(Lexeme::Type type, std::string_view description) {
  if (!at(type)) unexpected(description);
  return take().text;
}

void Cursor::unexpected(std::string_view wanted) const {
  line_ = peek().line;
  if (at(Lexeme::Type::kEnd)) refuse("expected {}, but the template ends", wanted);
  refuse("expected {}, but found '{}'", wanted, excerpt(peek().text));
}

}  // namespace powerinfer::jinja
