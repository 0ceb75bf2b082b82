#include "daemon/text/chat/messages.hpp"

#include <algorithm>

#include "daemon/text/chat/chat_format.hpp"
#include "daemon/text/chat/jinja/value.hpp"
#include "protocol/error.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {
namespace {

constexpr std::string_view kOptionalTexts[] = {"name", "tool_call_id", "reasoning", "reasoning_content"};

const std::string& text_field(const Json& object, const std::string& place, std::string_view key) {
  const Json* field = object.find(key);
  if (field == nullptr) fail(ErrorKind::kInvalidParams, "{} lacks \"{}\"", place, key);
  if (!field->is_string())
    fail(ErrorKind::kInvalidParams, "{}.{} must be a string, not {}", place, key, field->type_name());
  const std::string& text = field->as_string();
  if (valid_utf8_prefix(text) < text.size()) fail(ErrorKind::kInvalidParams, "{}.{} is not UTF-8", place, key);
  return text;
}

std::string read_content(const Json& message, const std::string& place) {
  const Json& content = message["content"];
  if (content.is_null() && message["tool_calls"].is_array()) return "";
  if (!content.is_array()) return text_field(message, place, "content");
  std::string text;
  for (const Json& part : content.as_array()) {
    const std::string part_place = fmt::format("{}.content[{}]", place, &part - content.as_array().data());
    if (const std::string& type = text_field(part, part_place, "type"); type != "text") {
      fail(ErrorKind::kInvalidParams, "{} has the type \"{}\", but models here read only parts of the type \"text\"",
           part_place, jinja::excerpt(type));
    }
    text += (text.empty() ? "" : "\n") + text_field(part, part_place, "text");
  }
  return text;
}

Json read_arguments(const Json& given, const std::string& place) {
  if (given.is_null() || given == Json("")) return Json::Object{};
  try {
    Json arguments = given.is_string() ? Json::parse(given.as_string()) : given;
    if (arguments.is_object()) return arguments;
  } catch (const Error& error) {
    fail(ErrorKind::kInvalidParams, "{}.arguments is {}; leave out a call that was cut short", place, error.what());
  }
  fail(ErrorKind::kInvalidParams, "{}.arguments must be an object, or one written as a string", place);
}

Json::Array read_tool_calls(const Json& calls, const std::string& place) {
  if (!calls.is_array())
    fail(ErrorKind::kInvalidParams, "{}.tool_calls must be a list, not {}", place, calls.type_name());
  Json::Array result;
  for (const Json& call : calls.as_array()) {
    const std::string call_place = fmt::format("{}.tool_calls[{}]", place, result.size());
    const Json& function = call["function"];
    Json& checked = result.emplace_back();
    if (!call["id"].is_null()) checked.set("id", text_field(call, call_place, "id"));
    const std::string name = text_field(function, call_place + ".function", "name");
    Json arguments = read_arguments(function["arguments"], call_place + ".function");
    checked.set("type", "function").set("function", Json::Object{{"name", name}, {"arguments", std::move(arguments)}});
  }
  return result;
}

Json read_chat_message(const Json& message, const std::string& place) {
  if (!message.is_object())
    fail(ErrorKind::kInvalidParams, "{} must be an object with \"role\" and \"content\", not {}", place,
         message.type_name());
  for (const auto& [key, value] : message.as_object()) {
    if (key != "role" && key != "content" && key != "tool_calls" && std::ranges::count(kOptionalTexts, key) == 0) {
      fail(ErrorKind::kInvalidParams,
           "{} has the unknown key \"{}\"; a message has role, content, name, tool_calls, tool_call_id and "
           "reasoning",
           place, jinja::excerpt(replace_invalid_utf8(key)));
    }
    if (message.find(key) != &value) fail(ErrorKind::kInvalidParams, "{} has a key twice", place);
  }
  Json result;
  result.set("role", text_field(message, place, "role"));
  result.set("content", read_content(message, place));
  if (result["role"].as_string().empty())
    fail(ErrorKind::kInvalidParams, "{}.role is empty; use \"system\", \"user\" or \"assistant\"", place);
  for (const std::string_view key : kOptionalTexts) {
    // Most templates know the longer name, which wins if both are given.
    if (!message[key].is_null())
      result.set(key == "reasoning" ? "reasoning_content" : key, text_field(message, place, key));
  }
  if (const Json& calls = message["tool_calls"]; !calls.is_null() && calls != Json(Json::Array{}))
    result.set("tool_calls", read_tool_calls(calls, place));
  return result;
}

}  // namespace

Json::Array read_messages(const Json& messages) {
  if (!messages.is_array()) fail(ErrorKind::kInvalidParams, "messages must be a list, not {}", messages.type_name());
  const Json::Array& list = messages.as_array();
  if (list.empty()) fail(ErrorKind::kInvalidParams, "messages is empty; give at least one");
  if (list.size() > ChatFormat::kMaxMessages)
    fail(ErrorKind::kTooLarge, "there are {} messages, and the limit is {}; leave out the oldest", list.size(),
         ChatFormat::kMaxMessages);
  Json::Array result;
  result.reserve(list.size());
  for (const Json& message : list)
    result.push_back(read_chat_message(message, fmt::format("messages[{}]", result.size())));
  return result;
}

}  // namespace powerinfer
