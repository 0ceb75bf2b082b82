#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "daemon/text/chat/jinja/value.hpp"

namespace powerinfer::jinja {

struct Arguments {
  Items positional;
  Entries named;
};

// Arguments in the order of a builtin's parameters.
class Call {
 public:
  // parameters: names with spaces between them, where "?" ends an optional one; or "*", which takes anything.
  Call(std::string_view callee, std::string_view parameters, const Arguments& arguments);

  const Arguments& arguments() const { return arguments_; }
  bool has(std::size_t index) const { return bound_[index] != nullptr; }
  // None, for one that was left out.
  const Value& operator[](std::size_t index) const;
  bool is_none(std::size_t index) const { return (*this)[index].is(Kind::kNone); }
  bool flag(std::size_t index) const { return (*this)[index].is_true(); }
  std::int64_t integer_or(std::size_t index, std::int64_t fallback) const;
  std::optional<std::string_view> optional_string(std::size_t index) const;

 private:
  static constexpr std::size_t kMaxParameters = 4;

  const Arguments& arguments_;
  const Value* bound_[kMaxParameters] = {};
};

// A filter, a test, a method or a global function.
struct Builtin {
  std::string_view name;
  std::string_view parameters;
  Value (*run)(const Value& self, const Call& call);

  Value operator()(const Value& self, const Arguments& arguments) const {
    return run(self, Call(name, parameters, arguments));
  }
};

// nullptr if the table has none of this name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

}  // namespace powerinfer::jinja
