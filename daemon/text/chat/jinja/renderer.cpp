#include "daemon/text/chat/jinja/renderer.hpp"

#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/printing.hpp"

namespace powerinfer::jinja {

Renderer::InnerScope::InnerScope(Renderer& renderer, std::size_t parent) : scopes_(renderer.scopes_) {
  Budget::spend();
  scopes_.push_back({{}, parent, ++renderer.scopes_opened_});
}

Renderer::Renderer(const Entries& variables, int& line) : line_(line), scopes_{{variables, 0, 0}} {}

Text Renderer::render(const Block& block) {
  Text out;
  run(block, out);
  return out;
}

Renderer::Flow Renderer::run(const Block& block, Text& out) {
  const Nesting nesting(depth_, kMaxRenderDepth);
  for (const Statement& statement : block) {
    const Flow flow = run(statement, out);
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run(const Statement& statement, Text& out) {
  Budget::spend();
  line_ = statement.line;
  switch (statement.type) {
    case Statement::Type::kOutput:
      print(evaluate(statement.expressions[0]), out);
      break;
    case Statement::Type::kSet:
      assign(statement.expressions[0], evaluate(statement.expressions[1]));
      break;
    case Statement::Type::kMacro:
      assign(statement.expressions[0], Value::macro({&statement, scopes_.size() - 1, scopes_.back().serial}));
      break;
    case Statement::Type::kIf:
      return run_if(statement, out);
    case Statement::Type::kBranch:
      return run(statement.body, out);
    case Statement::Type::kFor:
      return run_for(statement, out);
    case Statement::Type::kWith:
      return run_with(statement, out);
    case Statement::Type::kSetBlock:
    case Statement::Type::kFilter:
      return run_captured(statement, out);
    case Statement::Type::kBreak:
      return Flow::kBreak;
    case Statement::Type::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run_if(const Statement& statement, Text& out) {
  for (const Statement& branch : statement.body)
    if (evaluate(branch.expressions[0]).is_true()) return run(branch, out);
  return run(statement.otherwise, out);
}

Renderer::Flow Renderer::run_for(const Statement& statement, Text& out) {
  static const Value loop_name = Value::string("loop");
  Value sequence = iterate(evaluate(statement.expressions[1]));
  const std::size_t reads = namespace_reads_;
  if (statement.expressions.size() > 2) sequence = items_that_pass(statement, sequence);
  const bool condition_reads_namespace = namespace_reads_ != reads;
  const std::size_t writes = namespace_writes_;

  bool reached_body_end = false;  // In Jinja, a pass that ends in `break` or `continue` does not rule out `else`.
  for (std::size_t index = 0; index < sequence.items().size(); ++index) {
    const InnerScope scope(*this);
    line_ = statement.line;
    assign(statement.expressions[0], sequence.items()[index]);
    set_entry(scopes_.back().variables, loop_name, Value::loop(sequence, index));
    const Flow flow = run(statement.body, out);
    if (flow == Flow::kBreak) break;
    reached_body_end = reached_body_end || flow == Flow::kNext;
    // Jinja tests each item only when its turn comes, and might choose others than were chosen here beforehand.
    line_ = statement.line;
    if (condition_reads_namespace && namespace_writes_ != writes)
      refuse("a loop whose condition reads a namespace while its body changes one is not supported");
  }
  if (reached_body_end) return Flow::kNext;
  const InnerScope scope(*this);
  return run(statement.otherwise, out);
}

Value Renderer::items_that_pass(const Statement& loop, const Value& all) {
  const InnerScope scope(*this);
  Items kept;
  for (const Value& item : all.items()) {
    assign(loop.expressions[0], item);
    if (evaluate(loop.expressions[2]).is_true()) kept.push_back(item);
  }
  return Value::sequence(Kind::kList, std::move(kept));
}

Renderer::Flow Renderer::run_with(const Statement& statement, Text& out) {
  Items values;
  for (std::size_t i = 1; i < statement.expressions.size(); i += 2)
    values.push_back(evaluate(statement.expressions[i]));
  const InnerScope scope(*this);
  for (std::size_t i = 0; i < values.size(); ++i) assign(statement.expressions[2 * i], values[i]);
  return run(statement.body, out);
}

Renderer::Flow Renderer::run_captured(const Statement& statement, Text& out) {
  Value result;
  {
    const InnerScope scope(*this);
    Text text;
    const Flow flow = run(statement.body, text);
    if (flow != Flow::kNext) return flow;
    block_text_ = std::move(text);  // The first filter takes it before anything else is evaluated.
    result = evaluate(statement.expressions.back());
  }
  if (statement.type == Statement::Type::kFilter) {
    out.append(result.text());
  } else {
    assign(statement.expressions[0], result);
  }
  return Flow::kNext;
}

void Renderer::assign(const Expression& target, const Value& value) {
  if (target.type == Expression::Type::kVariable) return set_entry(scopes_.back().variables, target.value, value);
  if (target.type == Expression::Type::kAttribute) {
    ++namespace_writes_;
    return set_entry(evaluate(target.operands[0]).attributes(), target.value, value);
  }
  const Value all = iterate(value);
  if (all.items().size() != target.operands.size())
    refuse("cannot unpack {} values into {} names", all.items().size(), target.operands.size());
  for (std::size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], all.items()[i]);
}

Value Renderer::call_macro(const Closure& closure, const Arguments& arguments) {
  if (closure.scope_index >= scopes_.size() || scopes_[closure.scope_index].serial != closure.scope_serial)
    refuse("calling a macro after the block that defined it has ended is not supported");
  const int calling_line = line_;
  const InnerScope scope(*this, closure.scope_index);
  bind_parameters(*closure.definition, arguments);
  Text text = render(closure.definition->body);
  line_ = calling_line;
  return text;
}

void Renderer::bind_parameters(const Statement& macro, const Arguments& arguments) {
  const std::size_t count = macro.expressions.size() / 2;
  std::vector<std::size_t> left_out;
  for (std::size_t i = 0; i < count; ++i) {
    const Expression& parameter = macro.expressions[2 * i + 1];
    const Value* given =
        i < arguments.positional.size() ? &arguments.positional[i] : find_entry(arguments.named, parameter.value);
    if (given == nullptr) left_out.push_back(i);
    assign(parameter, given != nullptr ? *given : Value());
  }
  if (count - left_out.size() < arguments.positional.size() + arguments.named.size())
    refuse("the macro '{}' got an argument that it has no parameter for", macro.expressions[0].value.view());
  // A default may use the other parameters.
  for (const std::size_t i : left_out) assign(macro.expressions[2 * i + 1], evaluate(macro.expressions[2 * i + 2]));
}

}  // namespace powerinfer::jinja
