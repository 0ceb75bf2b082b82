#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace powerinfer::jinja {

struct Lexeme {
  enum class Type {
    kText,
    kOutputBegin,
    kOutputEnd,
    kTagBegin,
    kTagEnd,
    kName,
    kString,
    kInteger,
    kFloat,
    kSymbol,
    kEnd
  };

  Type type;
  std::string text;  // of a string, with its escapes decoded; of a number, without underscores
  int line;
};

// Applies white space control, with trim_blocks and lstrip_blocks on, and drops comments. The last lexeme is kEnd.
// `line` follows the work, so that it tells where an error arose.
std::vector<Lexeme> lex(std::string_view source, int& line);

// The parsers' place in the lexemes. `line` follows it.
class Cursor {
 public:
  Cursor(std::vector<Lexeme> lexemes, int& line);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();
  int line() const { return line_; }
  bool at(Lexeme::Type type) const { return peek().type == type; }
  // These match a name or a symbol, never a string.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Lexeme::Type type, std::string_view description);
  [[noreturn]] void unexpected(std::string_view wanted) const;

 private:
  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int& line_;
};

}  // namespace powerinfer::jinja
