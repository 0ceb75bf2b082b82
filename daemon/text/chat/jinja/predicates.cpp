// What Jinja calls tests: the words after `is`.
#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/operators.hpp"

namespace powerinfer::jinja {
namespace {

struct Property {
  std::string_view name;
  bool (*holds)(const Value& value);
};

bool leaves_remainder(const Value& value, const Value& divisor, std::int64_t remainder) {
  return equal(calculate("%", value, divisor), Value::integer(remainder));
}

// Jinja asks only for a length and items, which dicts and undefined values have too.
bool counts_as_sequence(const Value& value) {
  return value.is_indexable() || value.is(Kind::kDict) || value.is(Kind::kUndefined);
}

bool is_callable(const Value& value) {
  return value.is(Kind::kMacro) || value.is(Kind::kFunction) || value.is(Kind::kLoop) || value.is(Kind::kUndefined);
}

constexpr Property kProperties[] = {
    {"defined", [](const Value& value) { return !value.is(Kind::kUndefined); }},
    {"undefined", [](const Value& value) { return value.is(Kind::kUndefined); }},
    {"none", [](const Value& value) { return value.is(Kind::kNone); }},
    {"string", [](const Value& value) { return value.is(Kind::kString); }},
    {"mapping", [](const Value& value) { return value.is(Kind::kDict); }},
    {"sequence", counts_as_sequence},
    {"iterable",
     [](const Value& value) { return counts_as_sequence(value) || value.has_items() || value.is(Kind::kLoop); }},
    {"boolean", [](const Value& value) { return value.is(Kind::kBool); }},
    {"true", [](const Value& value) { return value.is(Kind::kBool) && value.is_true(); }},
    {"false", [](const Value& value) { return value.is(Kind::kBool) && !value.is_true(); }},
    {"number", [](const Value& value) { return value.is_number(); }},
    {"integer", [](const Value& value) { return value.is(Kind::kInteger); }},
    {"float", [](const Value& value) { return value.is(Kind::kFloat); }},
    {"even", [](const Value& value) { return leaves_remainder(value, Value::integer(2), 0); }},
    {"odd", [](const Value& value) { return leaves_remainder(value, Value::integer(2), 1); }},
    {"callable", is_callable},
};

struct Comparison {
  std::string_view name;
  std::string_view symbol;
};

constexpr Comparison kComparisons[] = {{"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"lessthan", "<"},
                                       {"lt", "<"},       {"le", "<="}, {"gt", ">"},  {"greaterthan", ">"},
                                       {"ge", ">="},      {"in", "in"}};

// Whether two equal strings or numbers are one object is an accident of Python's.
bool is_same_as(const Value& value, const Value& other) {
  if (!other.is(Kind::kNone) && !other.is(Kind::kBool)) refuse("'sameas' is supported only with none, true and false");
  return value.is_same_object(other);
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  for (const Property& property : kProperties) {
    if (property.name != name) continue;
    const Call without_arguments(name, "", arguments);
    return property.holds(value);
  }
  for (const Comparison& comparison : kComparisons)
    if (comparison.name == name || comparison.symbol == name)
      return compare(comparison.symbol, value, Call(name, "other", arguments)[0]);
  if (name == "divisibleby") return leaves_remainder(value, Call(name, "num", arguments)[0], 0);
  if (name == "sameas") return is_same_as(value, Call(name, "other", arguments)[0]);
  refuse("the test '{}' is not supported", excerpt(name));
}

}  // namespace powerinfer::jinja
