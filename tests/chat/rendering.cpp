#include "tests/chat/rendering.hpp"

#include "protocol/json.hpp"

namespace powerinfer::testing {
namespace {

constexpr std::string_view kSampleVariables = R"({
  "text": " Héllo, wörld\n",
  "numbers": [3, 1, 2],
  "table": {"b": 1, "A": "x", "items": null},
  "people": [{"name": "bo", "age": 30}, {"name": "Al", "age": 20}, {"name": "cy"}]
})";

jinja::Value template_value(const Json& json) {
  using jinja::Value;
  if (json.is_null()) return Value::none();
  if (json.is_integer()) return Value::integer(json.as_integer());
  if (json.is_string()) return Value::string(json.as_string());
  if (json.is_array()) {
    jinja::Items items;
    for (const Json& item : json.as_array()) items.push_back(template_value(item));
    return Value::sequence(jinja::Kind::kList, std::move(items));
  }
  jinja::Entries entries;
  for (const auto& [key, value] : json.as_object()) entries.push_back({Value::string(key), template_value(value)});
  return Value::dict(std::move(entries));
}

}  // namespace

std::string render(std::string_view source, jinja::Limits limits) {
  static const jinja::Value variables = template_value(Json::parse(kSampleVariables));
  return std::string(jinja::Template(source).render(variables.entries(), limits).view());
}

}  // namespace powerinfer::testing
