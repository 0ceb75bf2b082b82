#include <charconv>
#include <cmath>

#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/printing.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

Value filter_default(const Value& value, const Call& call) {
  if (!value.is(Kind::kUndefined) && (!call.flag(1) || value.is_true())) return value;
  return call.has(0) ? call[0] : Value(Text());
}

Value filter_length(const Value& value, const Call& /*call*/) {
  return Value::integer(static_cast<std::int64_t>(length(value)));
}

Value filter_string(const Value& value, const Call& /*call*/) {
  return value.is(Kind::kString) ? value : Value(to_text(value));
}

Value filter_safe(const Value& value, const Call& /*call*/) { return Value::markup(to_text(value)); }

Value filter_escape(const Value& value, const Call& /*call*/) {
  return value.is_markup() ? value : Value::markup(escape_html(to_text(value)));
}

Value filter_trim(const Value& value, const Call& call) {
  Text text = strip(filter_string(value, call).text(), call.optional_string(0), Ends::kBoth);
  return value.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

template <LetterCase kCase>
Value filter_case(const Value& value, const Call& /*call*/) {
  return change_case(to_text(value), kCase);
}

Value filter_replace(const Value& value, const Call& call) {
  return replace(to_text(value), to_text(call[0]).view(), to_text(call[1]), call.integer_or(2, -1));
}

Value filter_format(const Value& value, const Call& call) {
  if (!call.arguments().named.empty()) refuse("named arguments of the filter 'format' are not supported");
  return format_percent(to_text(value), call.arguments().positional);
}

Text indentation(const Value& width) {
  return width.is(Kind::kString) ? width.text() : calculate("*", Value::string(" "), width).text();
}

Value filter_indent(const Value& value, const Call& call) {
  const Text margin = indentation(call.has(0) ? call[0] : Value::integer(4));
  Text source = value.text();
  source.append("\n");
  const Items lines = split_lines(source, false);
  Text result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? call.flag(1) : call.flag(2) || line.is_true()) result.append(margin);
    result.append(line.text());
  }
  return result;
}

Value filter_tojson(const Value& value, const Call& call) {
  JsonStyle style{.ascii_only = call.flag(0), .sort_keys = call.flag(3)};
  if (!call.is_none(1)) style.indent = indentation(call[1]);
  if (call.is_none(2)) {
    style.item_separator = Text(style.indent ? "," : ", ");
    style.key_separator = Text(": ");
  } else {
    if (call[2].items().size() != 2) refuse("'tojson' needs two separators");
    style.item_separator = call[2].items()[0].text();
    style.key_separator = call[2].items()[1].text();
  }
  return to_json(value, style);
}

// A number as Python would read it from this text, in a form that from_chars reads.
std::string numeral(const Text& text) {
  const Text stripped = strip(text, std::nullopt, Ends::kBoth);
  const std::string_view bytes = stripped.view();
  Budget::spend(bytes.size());
  std::string plain;
  for (std::size_t at = 0; at < bytes.size(); at = character_at(bytes, at).end) {
    const char32_t code = character_at(bytes, at).code;
    if (code >= 0x80 && is_decimal_digit(code)) refuse("reading digits outside ASCII as a number is not supported");
    const bool groups_digits = code == '_' && at > 0 && is_decimal_digit(character_before(bytes, at).code) &&
                               at + 1 < bytes.size() && is_decimal_digit(character_at(bytes, at + 1).code);
    const bool is_plus_sign = code == '+' && at == 0 && !bytes.starts_with("+-");
    if (!groups_digits && !is_plus_sign) plain += to_utf8(code);
  }
  return plain;
}

template <class Number>
std::optional<Number> read_number(const Text& text) {
  const std::string digits = numeral(text);
  Number number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (end != digits.data() + digits.size() || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) refuse("the number {} is out of range", excerpt(digits));
  return number;
}

std::optional<double> to_real(const Value& value) {
  if (value.is(Kind::kString)) return read_number<double>(value.text());
  if (value.is_number() || value.is(Kind::kUndefined)) return value.as_real();
  return std::nullopt;
}

Value filter_float(const Value& value, const Call& call) {
  const std::optional<double> real = to_real(value);
  if (real) return Value::real(*real);
  return call.has(0) ? call[0] : Value::real(0);
}

Value filter_int(const Value& value, const Call& call) {
  if (value.is_whole()) return Value::integer(value.as_integer());
  const auto whole = value.is(Kind::kString) ? read_number<std::int64_t>(value.text()) : std::nullopt;
  if (whole) return Value::integer(*whole);
  const std::optional<double> real = to_real(value);
  if (!real || !std::isfinite(*real)) return call.has(0) ? call[0] : Value::integer(0);
  if (std::abs(*real) >= 0x1p63) refuse("integers of more than 64 bits are not supported");
  return Value::integer(static_cast<std::int64_t>(*real));
}

Value filter_abs(const Value& value, const Call& /*call*/) {
  if (std::signbit(value.as_real())) return negate(value);
  return value.is_whole() ? Value::integer(value.as_integer()) : value;
}

// These know what to do with the result of `safe` or `escape`.
constexpr Builtin kMarkupFilters[] = {
    {"count", "", filter_length},
    {"d", "default_value? boolean?", filter_default},
    {"default", "default_value? boolean?", filter_default},
    {"e", "", filter_escape},
    {"escape", "", filter_escape},
    {"length", "", filter_length},
    {"replace", "old new count?", filter_replace},
    {"safe", "", filter_safe},
    {"string", "", filter_string},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", filter_tojson},
    {"trim", "chars?", filter_trim},
};

constexpr Builtin kPlainFilters[] = {
    {"abs", "", filter_abs},
    {"capitalize", "", filter_case<LetterCase::kCapitalized>},
    {"float", "default?", filter_float},
    {"format", "*", filter_format},
    {"indent", "width? first? blank?", filter_indent},
    {"int", "default?", filter_int},
    {"lower", "", filter_case<LetterCase::kLower>},
    {"title", "", filter_case<LetterCase::kTitleFilter>},
    {"upper", "", filter_case<LetterCase::kUpper>},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const Builtin* filter = find_builtin(kMarkupFilters, name)) return (*filter)(value, arguments);
  const Builtin* filter = find_builtin(kPlainFilters, name);
  if (filter == nullptr) filter = find_builtin(sequence_filters(), name);
  if (filter == nullptr) refuse("the filter '{}' is not supported", excerpt(name));
  if (value.is_markup()) refuse("the filter '{}' is not supported after 'safe' or 'escape'", name);
  return (*filter)(value, arguments);
}

}  // namespace powerinfer::jinja
