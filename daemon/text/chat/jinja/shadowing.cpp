#include "daemon/text/chat/jinja/shadowing.hpp"

#include <iterator>
#include <set>
#include <string_view>

namespace powerinfer::jinja {
namespace {

// The names that one scope mentions outside its inner scopes.
class ScopeNames {
 public:
  explicit ScopeNames(const ScopeNames* outer) : outer_(outer) {}

  void rewrite(Block& block) {
    visit(block, false);
    for (Statement* statement : inner_) rewrite_inner(*statement);
    block.insert(block.begin(), std::make_move_iterator(hiding_.begin()), std::make_move_iterator(hiding_.end()));
  }

 private:
  bool knows(std::string_view name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void mention(const Expression& expression) {
    if (expression.type == Expression::Type::kVariable) names_.insert(expression.value.view());
    for (const Expression& operand : expression.operands) mention(operand);
  }

  void store(const Expression& target, bool conditional) {
    if (target.type == Expression::Type::kTuple)
      for (const Expression& part : target.operands) store(part, conditional);
    if (target.type == Expression::Type::kVariable && !conditional && !inner_.empty() && !knows(target.value.view()))
      hiding_.push_back({Statement::Type::kSet,
                         target.line,
                         {target, {.line = target.line, .value = Value::undefined(target.value)}}});
    mention(target);
  }

  void visit(Block& block, bool conditional) {
    for (Statement& statement : block) {
      const std::vector<Expression>& expressions = statement.expressions;
      switch (statement.type) {
        case Statement::Type::kSet:
          mention(expressions[1]);
          store(expressions[0], conditional);
          break;
        case Statement::Type::kSetBlock:
        case Statement::Type::kMacro:
          inner_.push_back(&statement);
          store(expressions[0], conditional);
          break;
        case Statement::Type::kFor:
        case Statement::Type::kFilter:
          mention(expressions[statement.type == Statement::Type::kFor ? 1 : 0]);
          inner_.push_back(&statement);
          break;
        case Statement::Type::kWith:
          for (std::size_t i = 1; i < expressions.size(); i += 2) mention(expressions[i]);
          inner_.push_back(&statement);
          break;
        default:
          for (const Expression& expression : expressions) mention(expression);
          visit(statement.body, true);
          visit(statement.otherwise, true);
      }
    }
  }

  void rewrite_inner(Statement& statement) const {
    ScopeNames body(this);
    for (const Expression& expression : statement.expressions) body.mention(expression);
    body.rewrite(statement.body);
    ScopeNames(this).rewrite(statement.otherwise);
  }

  const ScopeNames* outer_;
  std::set<std::string_view> names_;
  std::vector<Statement*> inner_;
  Block hiding_;
};

}  // namespace

void hide_shadowed_variables(Block& whole_template) { ScopeNames(nullptr).rewrite(whole_template); }

}  // namespace powerinfer::jinja
