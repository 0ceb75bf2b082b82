#include "gateway/fields.hpp"

namespace powerinfer::gateway {

Fields::Fields(std::string_view body) {
  try {
    body_ = Json::parse(body);
  } catch (const Error& error) {
    fail(error.kind(), "the body is {}", error.what());
  }
  if (!body_.is_object()) fail(ErrorKind::kInvalidParams, "the body must be a JSON object, not {}", body_.type_name());
}

Json Fields::take_any(Names names) {
  Json first;
  for (const std::string_view name : names) {
    Json value = take(name);
    if (first.is_null()) first = std::move(value);
  }
  return first;
}

bool Fields::flag(std::string_view name, bool usual) {
  const Json value = take(name);
  if (value.is_null() || value.is_bool()) return value.is_null() ? usual : value.as_bool();
  fail(ErrorKind::kInvalidParams, "{} must be true or false, not {}", name, value.type_name());
}

std::string Fields::text(std::string_view name) {
  const Json value = take(name);
  if (value.is_null() || value.is_string()) return value.is_null() ? "" : value.as_string();
  fail(ErrorKind::kInvalidParams, "{} must be a string, not {}", name, value.type_name());
}

void Fields::pass(Json& params, Names names) {
  for (const std::string_view name : names) set_given(params, name, take(name));
}

void Fields::drop(Names names) {
  for (const std::string_view name : names) take(name);
}

void Fields::refuse_unless(std::string_view name, const Json& off) {
  const Json value = take(name);
  if (value.is_null() || value == off || (value.is_number() && off.is_number() && value.as_number() == off.as_number()))
    return;
  fail(ErrorKind::kInvalidParams, "{} is not supported; leave it out{}", name,
       off.is_null() ? "" : ", or give " + off.dump());
}

void Fields::fill_in(const Json::Object& defaults) {
  for (const auto& [name, value] : defaults) {
    if (body_[name].is_null()) body_.set(name, value);
  }
}

Json::Array Fields::warnings() const {
  constexpr std::size_t kMostBytes = 400;
  std::string names;
  for (const auto& [name, value] : body_.as_object()) {
    if (value.is_null()) continue;
    names += fmt::format("{}{:.80}", names.empty() ? "" : ", ", names.size() < kMostBytes ? name : "...");
    if (names.ends_with(", ...")) break;
  }
  return names.empty() ? Json::Array() : Json::Array(1, "these fields had no effect: " + names);
}

void set_given(Json& object, std::string_view key, Json value) {
  if (!value.is_null()) object.set(key, std::move(value));
}

const Json::Array& list_in(const Json& value) {
  static const Json::Array kNone;
  return value.is_array() ? value.as_array() : kNone;
}

}  // namespace powerinfer::gateway
