#pragma once

#include <cstddef>

#include "daemon/text/chat/jinja/lexer.hpp"
#include "daemon/text/chat/jinja/syntax.hpp"

namespace powerinfer::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(Cursor& cursor) : cursor_(cursor) {}

  Expression expression();
  // One expression, or several with commas as a tuple. In the head of `if` and `for`, an `if` ends it.
  Expression expressions(bool allow_conditional = true);
  // What `set`, `for` and `with` assign to: a variable, a namespace's attribute, or a tuple of targets.
  Expression target();
  Expression variable();
  Expression constant(Value value) const;
  // The filters of a block, applied to its text.
  Expression block_filters(bool first_has_bar);

 private:
  Expression node(Expression::Type type, Value value = {}) const;
  Expression wrap(Expression::Type type, Expression operand, Value value = {}) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t level);
  Expression filtered();
  Expression signed_operand();
  Expression postfixed();
  Expression primary();
  Expression name_or_keyword();
  Expression number();
  Expression parenthesised();
  Expression collection(Expression::Type type, std::string_view closer);
  Expression attribute(Expression object);
  Expression subscript(Expression object);
  Expression filter(Expression input);
  Expression test(Expression input);
  Expression single_target();
  void add_arguments(Expression& call);
  bool at_tuple_end() const;

  Cursor& cursor_;
  int depth_ = 0;
};

}  // namespace powerinfer::jinja
