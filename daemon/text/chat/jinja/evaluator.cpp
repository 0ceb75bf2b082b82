#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/renderer.hpp"

namespace powerinfer::jinja {

Value Renderer::evaluate(const Expression& expression) {
  Budget::spend();
  line_ = expression.line;
  const Nesting nesting(depth_, kMaxRenderDepth);
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.type) {
    case Expression::Type::kConstant:
      return expression.value;
    case Expression::Type::kVariable:
      return look_up(expression.value);
    case Expression::Type::kBlockText:
      return std::exchange(block_text_, {});
    case Expression::Type::kList:
      return Value::sequence(Kind::kList, evaluate_operands(expression, 0, operands.size()));
    case Expression::Type::kTuple:
      return Value::sequence(Kind::kTuple, evaluate_operands(expression, 0, operands.size()));
    case Expression::Type::kDict:
      return evaluate_dict(expression);
    case Expression::Type::kConditional:
      return evaluate(operands[evaluate(operands[1]).is_true() ? 0 : 2]);
    default:
      return evaluate_operation(expression, evaluate(operands[0]));
  }
}

Value Renderer::evaluate_operation(const Expression& expression, const Value& first) {
  line_ = expression.line;
  switch (expression.type) {
    case Expression::Type::kNot:
      return Value::boolean(!first.is_true());
    case Expression::Type::kAnd:
      return first.is_true() ? evaluate(expression.operands[1]) : first;
    case Expression::Type::kOr:
      return first.is_true() ? first : evaluate(expression.operands[1]);
    case Expression::Type::kSign:
      return expression.value.view() == "-" ? negate(first) : negate(negate(first));
    case Expression::Type::kArithmetic:
      return calculate(expression.value.view(), first, evaluate(expression.operands[1]));
    case Expression::Type::kComparison:
      return evaluate_comparison(expression, first);
    case Expression::Type::kAttribute:
      return get_attribute(first, expression.value);
    case Expression::Type::kItem:
      return get_item(first, evaluate(expression.operands[1]));
    case Expression::Type::kSlice: {
      const Items bounds = evaluate_operands(expression, 1, 4);
      return get_slice(first, bounds[0], bounds[1], bounds[2]);
    }
    default:
      return evaluate_call(expression, first);
  }
}

Value Renderer::evaluate_call(const Expression& expression, const Value& first) {
  const std::size_t first_named = expression.operands.size() - expression.words.size();
  Arguments arguments{evaluate_operands(expression, 1, first_named)};
  for (std::size_t i = 0; i < expression.words.size(); ++i)
    set_entry(arguments.named, expression.words[i], evaluate(expression.operands[first_named + i]));
  line_ = expression.line;
  if (expression.type == Expression::Type::kCall) return call(first, arguments);
  if (expression.type == Expression::Type::kFilter) return apply_filter(expression.value.view(), first, arguments);
  return Value::boolean(apply_test(expression.value.view(), first, arguments));
}

Value Renderer::evaluate_comparison(const Expression& expression, Value left) {
  for (std::size_t i = 0; i < expression.words.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1]);
    if (!compare(expression.words[i].view(), left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Renderer::evaluate_dict(const Expression& expression) {
  const Items parts = evaluate_operands(expression, 0, expression.operands.size());
  Entries entries;
  for (std::size_t i = 0; i < parts.size(); i += 2) set_entry(entries, parts[i], parts[i + 1]);
  return Value::dict(std::move(entries));
}

Items Renderer::evaluate_operands(const Expression& expression, std::size_t begin, std::size_t end) {
  Items values;
  values.reserve(end - begin);
  for (std::size_t i = begin; i < end; ++i) values.push_back(evaluate(expression.operands[i]));
  return values;
}

Value Renderer::look_up(const Value& name) {
  const std::string_view wanted = name.view();
  for (std::size_t index = scopes_.size() - 1;; index = scopes_[index].parent) {
    Budget::spend(1 + scopes_[index].variables.size() / 8);
    for (const Entry& variable : scopes_[index].variables) {
      if (variable.key.view() != wanted) continue;
      if (variable.value.is(Kind::kNamespace)) ++namespace_reads_;
      return variable.value;
    }
    if (index == 0) break;
  }
  if (wanted == "varargs" || wanted == "kwargs") refuse("'{}' is not supported", wanted);
  return is_global_function(wanted) ? Value::function({}, name) : Value::undefined(name);
}

Value Renderer::call(const Value& callee, const Arguments& arguments) {
  if (callee.is(Kind::kMacro)) return call_macro(callee.closure(), arguments);
  if (!callee.is(Kind::kFunction)) refuse("cannot call {}", callee.describe());
  const auto& [self, name] = callee.self_and_name();
  if (!self.is(Kind::kUndefined)) return call_method(self, name.view(), arguments);
  if (name.view() != "namespace") return call_global(name.view(), arguments);
  return Value::namespace_of(namespaces_.emplace_front(call_global("dict", arguments).entries()));
}

}  // namespace powerinfer::jinja
