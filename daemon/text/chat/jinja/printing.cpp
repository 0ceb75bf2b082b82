#include "daemon/text/chat/jinja/printing.hpp"

#include <algorithm>
#include <cmath>

#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

std::string number_text(const Value& number) {
  if (number.is_whole()) return std::to_string(number.as_integer());
  if (std::isnan(number.as_real())) return "nan";
  std::string digits = fmt::format("{}", number.as_real());
  if (digits.find_first_of(".en") == std::string::npos) digits += ".0";
  return digits;
}

// `escape` gives the spelling of a character, or nothing for one that stands for itself.
template <class Escape>
void append_quoted(const Text& text, char quote, Text& out, const Escape& escape) {
  Budget::spend_on_scan(text.size() * 2);
  out.append(std::string_view(&quote, 1));
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text.view(), at);
    at = next.end;
    const bool needs_backslash = next.code == static_cast<char32_t>(quote) || next.code == '\\';
    const std::string spelling = needs_backslash ? '\\' + to_utf8(next.code) : escape(next.code);
    if (spelling.empty()) continue;
    out.append(text, copied, next.begin);
    out.append(spelling, text.origin(next.begin));
    copied = at;
  }
  out.append(text, copied, text.size());
  out.append(std::string_view(&quote, 1));
}

std::string python_escape(std::uint32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (is_printable(code)) return {};
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code, bool ascii_only) {
  if (code >= ' ' && (code < 0x7F || !ascii_only)) return {};
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code == '\n' || code == '\r' || code == '\t') return python_escape(code);
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

// Python's repr(), which is how the items of a list or a dict are printed.
void print_item(const Value& value, Text& out) {
  if (value.is(Kind::kUndefined)) return out.append("Undefined");
  if (!value.is(Kind::kString)) return print(value, out);
  const bool double_quotes = value.view().find('\'') != kNotFound && value.view().find('"') == kNotFound;
  if (value.is_markup()) out.append("Markup(");
  append_quoted(value.text(), double_quotes ? '"' : '\'', out, python_escape);
  if (value.is_markup()) out.append(")");
}

void print_sequence(const Value& sequence, Text& out) {
  const bool is_list = sequence.is(Kind::kList);
  out.append(is_list ? "[" : "(");
  std::string_view separator;
  for (const Value& item : sequence.items()) {
    out.append(std::exchange(separator, ", "));
    print_item(item, out);
  }
  if (!is_list && sequence.items().size() == 1) out.append(",");
  out.append(is_list ? "]" : ")");
}

void print_dict(const Entries& entries, Text& out) {
  out.append("{");
  std::string_view separator;
  for (const Entry& entry : entries) {
    out.append(std::exchange(separator, ", "));
    print_item(entry.key, out);
    out.append(": ");
    print_item(entry.value, out);
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value, std::size_t level) {
    if (value.is(Kind::kString)) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_object(value.entries(), level);
    if (value.is(Kind::kList) || value.is(Kind::kTuple)) return write_array(value.items(), level);
    out_.append(scalar(value));
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) refuse("cannot write {} as JSON", value.describe());
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  void write_string(const Text& text) {
    append_quoted(text, '"', out_, [&](char32_t code) { return json_escape(code, style_.ascii_only); });
  }

  void start_line(std::size_t level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append(style_.indent->repeated(level));
  }

  void write_array(const Items& items, std::size_t level) {
    out_.append("[");
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      start_line(level + 1);
      write(item, level + 1);
    }
    if (!items.empty()) start_line(level);
    out_.append("]");
  }

  void write_object(Entries entries, std::size_t level) {
    if (style_.sort_keys)
      std::stable_sort(entries.begin(), entries.end(),
                       [](const Entry& left, const Entry& right) { return less(left.key, right.key); });
    out_.append("{");
    for (const Entry& entry : entries) {
      if (&entry != entries.data()) out_.append(style_.item_separator);
      start_line(level + 1);
      write_string(entry.key.is(Kind::kString) ? entry.key.text() : Text(scalar(entry.key)));
      out_.append(style_.key_separator);
      write(entry.value, level + 1);
    }
    if (!entries.empty()) start_line(level);
    out_.append("}");
  }

  const JsonStyle& style_;
  Text& out_;
};

const Value& format_argument(const Items& values, std::size_t index) {
  if (index >= values.size()) refuse("a format has more fields than values");
  return values[index];
}

const Value& brace_field(const Text& field, const Items& values, const Entries& named, std::size_t& next) {
  const std::string_view name = field.view();
  if (name.empty()) return format_argument(values, next++);
  if (name.size() == 1 && is_decimal_digit(name[0])) return format_argument(values, name[0] - '0');
  const Value* value = find_entry(named, field);
  if (value == nullptr) refuse("the format field '{{{}}}' is not supported, or has no value", excerpt(name));
  return *value;
}

}  // namespace

void print(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return Budget::spend();
    case Kind::kNone:
      return out.append("None");
    case Kind::kBool:
      return out.append(value.is_true() ? "True" : "False");
    case Kind::kInteger:
    case Kind::kFloat:
      return out.append(number_text(value));
    case Kind::kString:
      return out.append(value.text());
    case Kind::kList:
    case Kind::kTuple:
      return print_sequence(value, out);
    case Kind::kDict:
      return print_dict(value.entries(), out);
    default:
      refuse("printing {} is not supported", value.describe());
  }
}

Text to_text(const Value& value) {
  Text text;
  print(value, text);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).write(value, 0);
  return text;
}

Text format_percent(const Text& format, const Items& values) {
  Text out;
  std::size_t copied = 0;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = find_first(format.view(), "%", copied)) != kNotFound; copied = at + 2) {
    out.append(format, copied, at);
    const std::string_view field = format.view().substr(at);
    if (field.starts_with("%%")) {
      out.append(format, at, at + 1);
    } else if (field.starts_with("%s")) {
      print(format_argument(values, next++), out);
    } else if (field.starts_with("%d")) {
      out.append(std::to_string(format_argument(values, next++).as_integer()));
    } else {
      refuse("the format '{}' is not supported", excerpt(field, 6));
    }
  }
  if (next < values.size()) refuse("a format has fewer fields than values");
  out.append(format, copied, format.size());
  return out;
}

Text format_braces(const Text& format, const Items& values, const Entries& named) {
  Budget::spend_on_scan(format.size());
  const std::string_view bytes = format.view();
  Text out;
  std::size_t copied = 0;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = bytes.find_first_of("{}", copied)) != kNotFound;) {
    const bool doubled = bytes.substr(at + 1).starts_with(bytes[at]);
    const std::size_t close = doubled ? at + 1 : bytes.find('}', at);
    if (close == kNotFound || close == at) refuse("a format has a single '{}'", bytes[at]);
    out.append(format, copied, doubled ? at + 1 : at);
    if (!doubled) print(brace_field(format.part(at + 1, close), values, named, next), out);
    copied = close + 1;
  }
  out.append(format, copied, format.size());
  return out;
}

}  // namespace powerinfer::jinja
