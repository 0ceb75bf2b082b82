#include "daemon/text/chat/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>

namespace powerinfer::jinja {
namespace {

using Node = Expression::Type;

// From the loosest binding to the tightest. In Jinja all of them group to the left.
constexpr std::string_view kArithmeticLevels[][4] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr std::string_view kComparisonSymbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

// A chain such as a + b + c grows the tree without recursion in the parser, so its height has its own limit.
void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight)
    refuse("an expression chains more than {} operations", kMaxExpressionHeight);
  parent.operands.push_back(std::move(operand));
}

template <class Words>
bool at_any(const Cursor& cursor, const Words& words) {
  return std::any_of(std::begin(words), std::end(words), [&](std::string_view word) { return cursor.at(word); });
}

template <class Number>
Number literal_number(const std::string& digits) {
  Number number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
    refuse("the number {} is out of range", excerpt(digits));
  return number;
}

bool at_bare_test_argument(const Cursor& cursor) {
  if (cursor.at(Lexeme::Type::kName)) return !cursor.at("else") && !cursor.at("or") && !cursor.at("and");
  return cursor.at(Lexeme::Type::kString) || cursor.at(Lexeme::Type::kInteger) || cursor.at(Lexeme::Type::kFloat) ||
         cursor.at("[") || cursor.at("{");
}

}  // namespace

Expression ExpressionParser::node(Node type, Value value) const {
  return {.type = type, .line = cursor_.line(), .value = std::move(value)};
}

Expression ExpressionParser::wrap(Node type, Expression operand, Value value) const {
  Expression parent = node(type, std::move(value));
  add_operand(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::constant(Value value) const { return node(Node::kConstant, std::move(value)); }

Expression ExpressionParser::variable() {
  return node(Node::kVariable, Value::string(cursor_.expect(Lexeme::Type::kName, "a name")));
}

bool ExpressionParser::at_tuple_end() const {
  return cursor_.at(Lexeme::Type::kOutputEnd) || cursor_.at(Lexeme::Type::kTagEnd) || cursor_.at(")");
}

Expression ExpressionParser::expressions(bool allow_conditional) {
  Expression first = allow_conditional ? expression() : disjunction();
  if (!cursor_.at(",")) return first;
  Expression tuple = wrap(Node::kTuple, std::move(first));
  while (cursor_.accept(",") && !at_tuple_end()) add_operand(tuple, allow_conditional ? expression() : disjunction());
  return tuple;
}

Expression ExpressionParser::target() {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Expression first = single_target();
  if (!cursor_.at(",")) return first;
  Expression tuple = wrap(Node::kTuple, std::move(first));
  while (cursor_.accept(",") && !at_tuple_end() && !cursor_.at("in")) add_operand(tuple, single_target());
  return tuple;
}

Expression ExpressionParser::single_target() {
  if (cursor_.accept("(")) {
    Expression inner = target();
    cursor_.expect(")");
    return inner;
  }
  Expression name = variable();
  if (!cursor_.accept(".")) return name;
  return wrap(Node::kAttribute, std::move(name), variable().value);
}

Expression ExpressionParser::block_filters(bool first_has_bar) {
  Expression result = node(Node::kBlockText);
  if (!first_has_bar) result = filter(std::move(result));
  while (cursor_.accept("|")) result = filter(std::move(result));
  return result;
}

Expression ExpressionParser::expression() {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Expression result = disjunction();
  while (cursor_.accept("if")) {
    result = wrap(Node::kConditional, std::move(result));
    add_operand(result, disjunction());
    add_operand(result, cursor_.accept("else") ? expression() : constant({}));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (cursor_.accept("or")) {
    result = wrap(Node::kOr, std::move(result));
    add_operand(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (cursor_.accept("and")) {
    result = wrap(Node::kAnd, std::move(result));
    add_operand(result, negation());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!cursor_.accept("not")) return comparison();
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  return wrap(Node::kNot, negation());
}

Expression ExpressionParser::comparison() {
  const auto at_symbol = [&] {
    return at_any(cursor_, kComparisonSymbols) || (cursor_.at("not") && cursor_.at("in", 1));
  };
  Expression first = arithmetic(0);
  if (!at_symbol()) return first;
  Expression chain = wrap(Node::kComparison, std::move(first));
  while (at_symbol()) {
    const bool negated = cursor_.accept("not");
    const std::string& symbol = cursor_.take().text;
    chain.words.push_back(Value::string(negated ? "not in" : symbol));
    add_operand(chain, arithmetic(0));
  }
  return chain;
}

Expression ExpressionParser::arithmetic(std::size_t level) {
  if (level == std::size(kArithmeticLevels)) return filtered();
  Expression result = arithmetic(level + 1);
  while (at_any(cursor_, kArithmeticLevels[level])) {
    result = wrap(Node::kArithmetic, std::move(result), Value::string(cursor_.take().text));
    add_operand(result, arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::filtered() {
  Expression result = signed_operand();
  while (cursor_.at("|") || cursor_.at("is"))
    result = cursor_.take().text == "|" ? filter(std::move(result)) : test(std::move(result));
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!cursor_.at("-") && !cursor_.at("+")) return postfixed();
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Expression result = node(Node::kSign, Value::string(cursor_.take().text));
  add_operand(result, signed_operand());
  return result;
}

Expression ExpressionParser::postfixed() {
  Expression result = primary();
  while (true) {
    if (cursor_.accept(".")) {
      result = attribute(std::move(result));
    } else if (cursor_.accept("[")) {
      result = subscript(std::move(result));
    } else if (cursor_.accept("(")) {
      result = wrap(Node::kCall, std::move(result));
      add_arguments(result);
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::primary() {
  if (cursor_.at(Lexeme::Type::kName)) return name_or_keyword();
  if (cursor_.at(Lexeme::Type::kInteger) || cursor_.at(Lexeme::Type::kFloat)) return number();
  if (cursor_.accept("(")) return parenthesised();
  if (cursor_.accept("[")) return collection(Node::kList, "]");
  if (cursor_.accept("{")) return collection(Node::kDict, "}");
  std::string text = cursor_.expect(Lexeme::Type::kString, "an expression");
  while (cursor_.at(Lexeme::Type::kString)) text += cursor_.take().text;
  return constant(Value::string(text));
}

Expression ExpressionParser::name_or_keyword() {
  if (cursor_.accept("true") || cursor_.accept("True")) return constant(Value::boolean(true));
  if (cursor_.accept("false") || cursor_.accept("False")) return constant(Value::boolean(false));
  if (cursor_.accept("none") || cursor_.accept("None")) return constant(Value::none());
  return variable();
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = cursor_.take();
  return constant(lexeme.type == Lexeme::Type::kInteger ? Value::integer(literal_number<std::int64_t>(lexeme.text))
                                                        : Value::real(literal_number<double>(lexeme.text)));
}

Expression ExpressionParser::parenthesised() {
  Expression inner = cursor_.at(")") ? node(Node::kTuple) : expressions();
  cursor_.expect(")");
  return inner;
}

Expression ExpressionParser::collection(Node type, std::string_view closer) {
  Expression result = node(type);
  while (!cursor_.at(closer)) {
    add_operand(result, expression());
    if (type == Node::kDict) {
      cursor_.expect(":");
      add_operand(result, expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(closer);
  return result;
}

Expression ExpressionParser::attribute(Expression object) {
  if (!cursor_.at(Lexeme::Type::kInteger)) return wrap(Node::kAttribute, std::move(object), variable().value);
  Expression item = wrap(Node::kItem, std::move(object));
  add_operand(item, number());
  return item;
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return cursor_.at(":") || cursor_.at("]") ? constant(Value::none()) : expression(); };
  Expression result = wrap(Node::kItem, std::move(object));
  add_operand(result, cursor_.at(":") ? bound() : expression());
  if (cursor_.accept(":")) {
    result.type = Node::kSlice;
    add_operand(result, bound());
    add_operand(result, cursor_.accept(":") ? bound() : constant(Value::none()));
  }
  cursor_.expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression input) {
  Expression result = wrap(Node::kFilter, std::move(input), variable().value);
  if (cursor_.accept("(")) add_arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression input) {
  const bool negated = cursor_.accept("not");
  Expression result = wrap(Node::kTest, std::move(input), variable().value);
  if (cursor_.accept("(")) {
    add_arguments(result);
  } else if (at_bare_test_argument(cursor_)) {
    add_operand(result, postfixed());
  }
  if (negated) return wrap(Node::kNot, std::move(result));
  return result;
}

void ExpressionParser::add_arguments(Expression& call) {
  while (!cursor_.at(")")) {
    if (cursor_.at("*") || cursor_.at("**")) refuse("unpacking arguments with '*' is not supported");
    if (cursor_.at(Lexeme::Type::kName) && cursor_.at("=", 1)) {
      call.words.push_back(variable().value);
      cursor_.take();
    } else if (!call.words.empty()) {
      cursor_.unexpected("a named argument");
    }
    add_operand(call, expression());
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(")");
}

}  // namespace powerinfer::jinja
