#include "protocol/json.hpp"

#include <simdjson.h>

#include <array>
#include <charconv>
#include <cmath>

#include "protocol/error.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {
namespace {

Json from_element(simdjson::dom::element element) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::BOOL:
      return element.get_bool().value();
    case Type::INT64:
      return element.get_int64().value();
    case Type::UINT64:
    case Type::DOUBLE:
      return element.get_double().value();
    case Type::STRING:
      return element.get_string().value();
    case Type::ARRAY: {
      Json::Array items;
      for (const auto item : simdjson::dom::array(element)) items.push_back(from_element(item));
      return items;
    }
    case Type::OBJECT: {
      Json::Object members;
      for (const auto [key, value] : simdjson::dom::object(element)) members.emplace_back(key, from_element(value));
      return members;
    }
    default:
      return {};
  }
}

// simdjson refuses integers beyond 64 bits, which JSON allows and tokenizer_config.json often holds.
std::string with_huge_integers_as_reals(std::string_view text) {
  constexpr std::size_t kSafeDigits = 18;
  std::string result;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t length = in_string && text[at] == '\\' ? 2 : 1;
    bool huge = false;
    if (text[at] == '"') in_string = !in_string;
    if (!in_string && text[at] >= '0' && text[at] <= '9') {
      const std::string_view number = text.substr(at, text.find_first_not_of("0123456789.eE+-", at) - at);
      length = number.size();
      huge = length > kSafeDigits && number.find_first_of(".eE") == std::string_view::npos;
    }
    result += text.substr(at, length);
    if (huge) result += "e0";
    at += length;
  }
  return result;
}

template <class Number>
void write_number(std::string& out, Number number) {
  if (!std::isfinite(number)) {
    out += "null";
    return;
  }
  std::array<char, 32> digits{};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

void write_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : replace_invalid_utf8(text)) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

template <class Items, class Write>
void write_items(std::string& out, std::string_view brackets, const Items& items, Write write_item) {
  out += brackets.front();
  for (const auto& item : items) {
    if (&item != items.data()) out += ',';
    write_item(item);
  }
  out += brackets.back();
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(std::int64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(std::string_view value) : value_(std::string(value)) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}
Json::Json(Floats value) : value_(std::move(value)) {}
Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(const Json&) = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

Json Json::parse(std::string_view text) {
  text = without_byte_order_mark(text);
  if (text.empty()) fail(ErrorKind::kParseError, "not valid JSON: it is empty");
  simdjson::dom::parser parser;
  if (parser.allocate(text.size(), kMaxDepth) != simdjson::SUCCESS) throw std::bad_alloc();
  simdjson::dom::element root;
  auto status = parser.parse(text.data(), text.size()).get(root);
  if (status == simdjson::NUMBER_ERROR) status = parser.parse(with_huge_integers_as_reals(text)).get(root);
  if (status == simdjson::DEPTH_ERROR) fail(ErrorKind::kParseError, "JSON is nested deeper than {} levels", kMaxDepth);
  if (status != simdjson::SUCCESS) fail(ErrorKind::kParseError, "not valid JSON: {}", simdjson::error_message(status));
  return from_element(root);
}

std::string Json::dump() const {
  std::string out;
  write(out);
  return out;
}

void Json::write(std::string& out) const {
  if (is_null()) {
    out += "null";
  } else if (is_bool()) {
    out += as_bool() ? "true" : "false";
  } else if (is_integer()) {
    write_number(out, as_integer());
  } else if (is_number()) {
    write_number(out, as_number());
  } else if (is_string()) {
    write_string(out, as_string());
  } else if (is_array()) {
    write_items(out, "[]", as_array(), [&](const Json& item) { item.write(out); });
  } else if (is_object()) {
    write_items(out, "{}", as_object(), [&](const auto& member) {
      write_string(out, member.first);
      out += ':';
      member.second.write(out);
    });
  } else {
    write_items(out, "[]", std::get<Floats>(value_), [&](float number) { write_number(out, number); });
  }
}

bool Json::is_null() const { return std::holds_alternative<std::monostate>(value_); }
bool Json::is_bool() const { return std::holds_alternative<bool>(value_); }
bool Json::is_integer() const { return std::holds_alternative<std::int64_t>(value_); }
bool Json::is_number() const { return is_integer() || std::holds_alternative<double>(value_); }
bool Json::is_string() const { return std::holds_alternative<std::string>(value_); }
bool Json::is_array() const { return std::holds_alternative<Array>(value_); }
bool Json::is_object() const { return std::holds_alternative<Object>(value_); }

std::string_view Json::type_name() const {
  constexpr std::array kNames{"null",     "a boolean", "an integer", "a number",
                              "a string", "a list",    "an object",  "a list"};
  return kNames.at(value_.index());
}

template <class Type>
const Type& Json::get(std::string_view wanted) const {
  const Type* held = std::get_if<Type>(&value_);
  if (held == nullptr) fail(ErrorKind::kInvalidParams, "expected {}, but found {}", wanted, type_name());
  return *held;
}

bool Json::as_bool() const { return get<bool>("true or false"); }
std::int64_t Json::as_integer() const { return get<std::int64_t>("an integer"); }
double Json::as_number() const { return is_integer() ? static_cast<double>(as_integer()) : get<double>("a number"); }
const std::string& Json::as_string() const { return get<std::string>("a string"); }
const Json::Array& Json::as_array() const { return get<Array>("a list"); }
const Json::Object& Json::as_object() const { return get<Object>("an object"); }

const Json* Json::find(std::string_view key) const {
  if (!is_object()) return nullptr;
  for (const auto& [name, value] : as_object()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json kNull;
  const Json* value = find(key);
  return value != nullptr ? *value : kNull;
}

Json& Json::set(std::string_view key, Json value) {
  if (is_null()) value_ = Object{};
  auto& members = std::get<Object>(value_);
  for (auto& [name, held] : members) {
    if (name != key) continue;
    held = std::move(value);
    return *this;
  }
  members.emplace_back(key, std::move(value));
  return *this;
}

Json Json::take(std::string_view key) {
  auto* member = const_cast<Json*>(find(key));
  return member != nullptr ? std::exchange(*member, Json()) : Json();
}

bool Json::operator==(const Json& other) const { return value_ == other.value_; }

}  // namespace powerinfer
