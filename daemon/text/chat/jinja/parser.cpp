#include "daemon/text/chat/jinja/parser.hpp"

#include <algorithm>
#include <initializer_list>

#include "daemon/text/chat/jinja/expression_parser.hpp"

namespace powerinfer::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(Cursor& cursor) : cursor_(cursor), expressions_(cursor) {}

  Block whole_template() {
    Block block;
    while (!cursor_.at(Lexeme::Type::kEnd)) block.push_back(statement());
    return block;
  }

 private:
  void end_tag() { cursor_.expect(Lexeme::Type::kTagEnd, "'%}'"); }

  // Ends the tag that is open, and reads up to the name of one of these tags. The last is the one that closes.
  Block block_until(std::initializer_list<std::string_view> names) {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    cursor_.accept(":");
    end_tag();
    const auto is_next = [&](std::string_view name) { return cursor_.at(name, 1); };
    Block block;
    while (!cursor_.at(Lexeme::Type::kTagBegin) || std::none_of(names.begin(), names.end(), is_next)) {
      if (cursor_.at(Lexeme::Type::kEnd)) cursor_.unexpected(fmt::format("'{}'", *std::rbegin(names)));
      block.push_back(statement());
    }
    cursor_.take();
    return block;
  }

  Block block_closed_by(std::string_view name) {
    Block block = block_until({name});
    cursor_.take();
    return block;
  }

  // A body that runs as a function, so that `break` cannot leave it.
  Block function_closed_by(std::string_view name) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block block = block_closed_by(name);
    in_loop_ = was_in_loop;
    return block;
  }

  Statement statement() {
    const Lexeme& first = cursor_.take();
    Statement result{.line = first.line};
    if (first.type == Lexeme::Type::kText) {
      result.expressions.push_back(expressions_.constant(Value::string(first.text)));
    } else if (first.type == Lexeme::Type::kOutputBegin) {
      result.expressions.push_back(expressions_.expressions());
      cursor_.expect(Lexeme::Type::kOutputEnd, "'}}'");
    } else {
      read_tag(cursor_.expect(Lexeme::Type::kName, "the name of a tag"), result);
      end_tag();
    }
    return result;
  }

  void read_tag(std::string_view name, Statement& result) {
    if (name == "if") return read_if(result);
    if (name == "for") return read_for(result);
    if (name == "set") return read_set(result);
    if (name == "macro") return read_macro(result);
    if (name == "filter") return read_filter(result);
    if (name == "with") return read_with(result);
    if (name == "generation") return read_generation(result);
    if (name == "break" || name == "continue") return read_loop_control(name, result);
    if (name.starts_with("end") || name == "else" || name == "elif") refuse("'{}' matches no open tag", name);
    refuse("the tag '{}' is not supported", name);
  }

  void read_if(Statement& result) {
    result.type = Statement::Type::kIf;
    do {
      Statement branch{.type = Statement::Type::kBranch, .line = cursor_.line()};
      branch.expressions.push_back(expressions_.expressions(false));
      branch.body = block_until({"elif", "else", "endif"});
      result.body.push_back(std::move(branch));
    } while (cursor_.accept("elif"));
    if (cursor_.take().text == "else") result.otherwise = block_closed_by("endif");
  }

  void read_for(Statement& result) {
    result.type = Statement::Type::kFor;
    result.expressions.push_back(expressions_.target());
    cursor_.expect("in");
    result.expressions.push_back(expressions_.expressions(false));
    if (cursor_.accept("if")) result.expressions.push_back(expressions_.expression());
    if (cursor_.at("recursive")) refuse("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.body = block_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (cursor_.take().text == "else") result.otherwise = block_closed_by("endfor");
  }

  void read_set(Statement& result) {
    result.expressions.push_back(expressions_.target());
    if (cursor_.accept("=")) {
      result.type = Statement::Type::kSet;
      result.expressions.push_back(expressions_.expressions());
    } else {
      result.type = Statement::Type::kSetBlock;
      result.expressions.push_back(expressions_.block_filters(true));
      result.body = block_closed_by("endset");
    }
  }

  void read_macro(Statement& result) {
    result.type = Statement::Type::kMacro;
    result.expressions.push_back(expressions_.variable());
    cursor_.expect("(");
    while (!cursor_.at(")")) {
      result.expressions.push_back(expressions_.variable());
      const Value missing = Value::undefined(result.expressions.back().value);
      result.expressions.push_back(cursor_.accept("=") ? expressions_.expression() : expressions_.constant(missing));
      if (!cursor_.accept(",")) break;
    }
    cursor_.expect(")");
    result.body = function_closed_by("endmacro");
  }

  void read_filter(Statement& result) {
    result.type = Statement::Type::kFilter;
    result.expressions.push_back(expressions_.block_filters(false));
    result.body = block_closed_by("endfilter");
  }

  void read_with(Statement& result) {
    result.type = Statement::Type::kWith;
    while (!cursor_.at(Lexeme::Type::kTagEnd)) {
      if (!result.expressions.empty()) cursor_.expect(",");
      result.expressions.push_back(expressions_.target());
      cursor_.expect("=");
      result.expressions.push_back(expressions_.expression());
    }
    result.body = block_closed_by("endwith");
  }

  // It marks the assistant's text for training. For a prompt it is only a scope.
  void read_generation(Statement& result) {
    result.type = Statement::Type::kWith;
    result.body = function_closed_by("endgeneration");
  }

  void read_loop_control(std::string_view name, Statement& result) const {
    if (!in_loop_) refuse("'{}' is outside a loop", name);
    result.type = name == "break" ? Statement::Type::kBreak : Statement::Type::kContinue;
  }

  Cursor& cursor_;
  ExpressionParser expressions_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, int& line) {
  Cursor cursor(lex(source, line), line);
  return StatementParser(cursor).whole_template();
}

}  // namespace powerinfer::jinja
