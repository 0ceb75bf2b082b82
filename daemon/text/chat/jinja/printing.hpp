#pragma once

#include <optional>

#include "daemon/text/chat/jinja/value.hpp"

// Values as text, the way Python writes them. An escape has the origin of the character that it stands for.
namespace powerinfer::jinja {

// Appends str(value).
void print(const Value& value, Text& out);
Text to_text(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};
Text to_json(const Value& value, const JsonStyle& style);

// format % values, with %s, %d and %%.
Text format_percent(const Text& format, const Items& values);
// format.format(...), with {}, {0} and {name}.
Text format_braces(const Text& format, const Items& values, const Entries& named);

}  // namespace powerinfer::jinja
