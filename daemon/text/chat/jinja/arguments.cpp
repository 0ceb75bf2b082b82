#include "daemon/text/chat/jinja/arguments.hpp"

#include <algorithm>

namespace powerinfer::jinja {

Call::Call(std::string_view callee, std::string_view parameters, const Arguments& arguments) : arguments_(arguments) {
  Budget::spend(2);
  if (parameters == "*") return;
  std::size_t used = 0;
  for (std::size_t index = 0; !parameters.empty() && index < kMaxParameters; ++index) {
    std::string_view name = parameters.substr(0, parameters.find(' '));
    parameters.remove_prefix(std::min(name.size() + 1, parameters.size()));
    const bool optional = name.ends_with('?');
    if (optional) name.remove_suffix(1);
    for (const Entry& entry : arguments.named)
      if (entry.key.view() == name) bound_[index] = &entry.value;
    if (index < arguments.positional.size()) bound_[index] = &arguments.positional[index];
    if (!has(index) && !optional) refuse("'{}' lacks its argument '{}'", callee, name);
    used += has(index) ? 1 : 0;
  }
  if (used < arguments.positional.size() + arguments.named.size())
    refuse("'{}' got an argument that is not supported", callee);
}

const Value& Call::operator[](std::size_t index) const {
  static const Value none = Value::none();
  return has(index) ? *bound_[index] : none;
}

std::int64_t Call::integer_or(std::size_t index, std::int64_t fallback) const {
  return is_none(index) ? fallback : (*this)[index].as_integer();
}

std::optional<std::string_view> Call::optional_string(std::size_t index) const {
  if (is_none(index)) return std::nullopt;
  return (*this)[index].view();
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table)
    if (builtin.name == name) return &builtin;
  return nullptr;
}

}  // namespace powerinfer::jinja
