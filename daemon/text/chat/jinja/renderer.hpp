#pragma once

#include <cstddef>
#include <forward_list>
#include <vector>

#include "daemon/text/chat/jinja/arguments.hpp"
#include "daemon/text/chat/jinja/syntax.hpp"

namespace powerinfer::jinja {

// One run of a template. Statements are in renderer.cpp, and expressions in evaluator.cpp.
class Renderer {
 public:
  // `line` follows the work, so that it tells where an error arose.
  Renderer(const Entries& variables, int& line);

  Text render(const Block& block);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  struct Scope {
    Entries variables;
    std::size_t parent;  // an index into scopes_; the outermost scope is its own parent
    std::size_t serial;  // tells a scope from an earlier one at the same index
  };

  // A new innermost scope, for as long as it lives.
  class InnerScope {
   public:
    explicit InnerScope(Renderer& renderer) : InnerScope(renderer, renderer.scopes_.size() - 1) {}
    InnerScope(Renderer& renderer, std::size_t parent);
    InnerScope(const InnerScope&) = delete;
    InnerScope& operator=(const InnerScope&) = delete;
    ~InnerScope() { scopes_.pop_back(); }

   private:
    std::vector<Scope>& scopes_;
  };

  Flow run(const Block& block, Text& out);
  Flow run(const Statement& statement, Text& out);
  Flow run_if(const Statement& statement, Text& out);
  Flow run_for(const Statement& statement, Text& out);
  Flow run_with(const Statement& statement, Text& out);
  Flow run_captured(const Statement& statement, Text& out);
  Value items_that_pass(const Statement& loop, const Value& all);
  void assign(const Expression& target, const Value& value);
  Value call_macro(const Closure& closure, const Arguments& arguments);
  void bind_parameters(const Statement& macro, const Arguments& arguments);

  Value evaluate(const Expression& expression);
  Value evaluate_operation(const Expression& expression, const Value& first);
  Value evaluate_call(const Expression& expression, const Value& first);
  Value evaluate_comparison(const Expression& expression, Value left);
  Value evaluate_dict(const Expression& expression);
  Items evaluate_operands(const Expression& expression, std::size_t begin, std::size_t end);
  Value look_up(const Value& name);
  Value call(const Value& callee, const Arguments& arguments);

  int& line_;
  int depth_ = 0;
  std::vector<Scope> scopes_;
  std::size_t scopes_opened_ = 0;
  std::forward_list<Entries, Metered<Entries>> namespaces_;
  std::size_t namespace_reads_ = 0;
  std::size_t namespace_writes_ = 0;
  Value block_text_;
};

}  // namespace powerinfer::jinja
