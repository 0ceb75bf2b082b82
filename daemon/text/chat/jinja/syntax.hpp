#pragma once

#include <string>
#include <vector>

#include "daemon/text/chat/jinja/value.hpp"

namespace powerinfer::jinja {

struct Expression {
  enum class Type {
    kConstant,     // `value`
    kVariable,     // named by `value`
    kBlockText,    // what the body of a `set` or `filter` block wrote
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // object; named by `value`
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // callee, arguments...
    kFilter,       // input, arguments...; named by `value`
    kTest,         // input, arguments...; named by `value`
    kNot,          // operand
    kSign,         // operand; `value` is the symbol
    kArithmetic,   // left, right; `value` is the symbol
    kComparison,   // operands..., with `words` between them
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // result, condition, alternative
  };

  Type type = Type::kConstant;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Expression> operands;
  std::vector<Value> words;  // the names of the last arguments, or the symbols of a comparison
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Type {
    kOutput,    // expression
    kIf,        // `body` holds the branches
    kBranch,    // condition
    kFor,       // target, sequence, and maybe a condition
    kSet,       // target, value
    kSetBlock,  // target, filters
    kFilter,    // filters
    kMacro,     // name, then each parameter and its default
    kWith,      // target, value, target, value...
    kBreak,
    kContinue,
  };

  Type type = Type::kOutput;
  int line = 0;
  std::vector<Expression> expressions;
  Block body;
  Block otherwise;
};

}  // namespace powerinfer::jinja
