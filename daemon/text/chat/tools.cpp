#include "daemon/text/chat/tools.hpp"

#include <algorithm>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr std::string_view kIdBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
constexpr std::size_t kIdLength = 9;

bool is_function_name(const Json& name) {
  return name.is_string() && !name.as_string().empty() && name.as_string().size() <= 128 &&
         name.as_string().find_first_not_of(std::string(kIdBytes) + "_-.:/") == std::string::npos;
}

Tools::Function read_function(const Json& tool, std::size_t index) {
  const Json& function = tool["function"];
  if (tool["type"] != Json("function") || !function.is_object()) {
    fail(ErrorKind::kInvalidParams, R"(tools[{}] must be {{"type": "function", "function": {{"name": ...}}}})", index);
  }
  if (!is_function_name(function["name"])) {
    fail(ErrorKind::kInvalidParams, "tools[{}].function.name must have 1 to 128 letters, digits and _ - . : /", index);
  }
  Json parameters = function["parameters"];
  if (parameters.is_null()) parameters.set("properties", Json::Object{});
  return {function["name"].as_string(), std::move(parameters), function["strict"] == Json(true)};
}

std::string calls_as_text(const Json& message) {
  std::string text = message["content"].as_string();
  for (const Json& call : message["tool_calls"].as_array())
    text += fmt::format("{}<tool_call>\n{}\n</tool_call>", text.empty() ? "" : "\n", call["function"].dump());
  return text;
}

std::string tool_instructions(const Json::Array& definitions) {
  std::string text = "You can call these functions:\n<tools>\n";
  for (const Json& tool : definitions) text += tool["function"].dump() + '\n';
  return text +
         "</tools>\n\nTo call one, answer in this form, and its result will follow:\n<tool_call>\n"
         R"({"name": NAME, "arguments": ARGUMENTS_AS_JSON})"
         "\n</tool_call>";
}

void shorten_id(Json& object, std::string_view key) {
  const std::string id = object[key].is_string() ? object[key].as_string() : "";
  if (id.size() != kIdLength || id.find_first_not_of(kIdBytes) != std::string::npos)
    object.set(key, call_id_from(std::hash<std::string>()(id)));
}

}  // namespace

Tools Tools::read(const Json& list, const Json& choice, bool parallel) {
  if (!list.is_null() && !list.is_array())
    fail(ErrorKind::kInvalidParams, "tools must be a list, not {}", list.type_name());
  Tools tools{.definitions = list.is_null() ? Json::Array() : list.as_array(), .may_call_several = parallel};
  if (tools.definitions.size() > kMaxCount)
    fail(ErrorKind::kTooLarge, "there are {} tools, and the limit is {}", tools.definitions.size(), kMaxCount);
  for (const Json& tool : tools.definitions) {
    Function function = read_function(tool, tools.callable.size());
    if (std::ranges::count(tools.callable, function.name, &Function::name) != 0)
      fail(ErrorKind::kInvalidParams, "two tools are named {}; rename one", function.name);
    tools.callable.push_back(std::move(function));
  }
  if (choice.is_null() || choice == Json("auto")) return tools;
  if (choice == Json("none")) return {};
  if (const Json& name = choice["function"]["name"]; name.is_string()) {
    std::erase_if(tools.callable, [&](const Function& function) { return function.name != name.as_string(); });
    tools.may_call_several = false;
  } else if (choice != Json("required")) {
    fail(ErrorKind::kInvalidParams,
         R"(tool_choice must be auto, none, required or {{"type": "function", "function": {{"name": ...}}}})");
  }
  if (tools.callable.empty()) fail(ErrorKind::kInvalidParams, "tool_choice asks for a function that tools lacks");
  tools.must_call = true;
  return tools;
}

std::optional<ToolSyntax> tool_syntax_of(
    const std::function<std::string(const Json::Array&, const Json::Array&)>& render) {
  const Json trial = Json::parse(R"({
      "tools": [{"type": "function", "function": {"name": "f", "description": "offered-here", "parameters":
          {"type": "object", "properties": {"x": {"type": "integer", "description": "x"}}, "required": ["x"]}}}],
      "messages": [{"role": "user", "content": "a"},
          {"role": "assistant", "content": "", "tool_calls":
              [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]},
          {"role": "tool", "content": "result-here", "name": "f", "tool_call_id": "123456789"}]})");
  std::string text;
  try {
    text = render(trial["messages"].as_array(), trial["tools"].as_array());
  } catch (const Error&) {
    return std::nullopt;
  }
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (!has("offered-here") || !has("result-here")) return std::nullopt;
  if (has(R"(<tool_call>{"name":"f","arguments":{)")) return ToolSyntax::kTagged;
  if (has(R"(<|end_header_id|>{"name":"f","parameters":{)")) return ToolSyntax::kBare;
  if (has(R"([TOOL_CALLS][{"name":"f","arguments":{)")) return ToolSyntax::kListed;
  if (has("[TOOL_CALLS]f[") && has("[ARGS]{")) return ToolSyntax::kNamed;
  if (has("to=functions.f")) return ToolSyntax::kChannel;
  return std::nullopt;
}

Json::Array with_tools_as_text(const Json::Array& messages, const Json::Array& definitions) {
  std::vector<std::pair<std::string, std::string>> turns;
  bool follows_result = false;
  for (const Json& message : messages) {
    const bool is_result = message["role"] == Json("tool");
    const std::string& content = message["content"].as_string();
    if (is_result) {
      // Some templates insist that the roles take turns.
      if (!follows_result) turns.emplace_back("user", "");
      turns.back().second +=
          fmt::format("{}<tool_response>\n{}\n</tool_response>", follows_result ? "\n" : "", content);
    } else {
      turns.emplace_back(message["role"].as_string(),
                         message["tool_calls"].is_null() ? content : calls_as_text(message));
    }
    follows_result = is_result;
  }
  // Not in a system message of its own, which some templates refuse.
  if (!definitions.empty()) turns.front().second.insert(0, tool_instructions(definitions) + "\n\n");
  Json::Array result;
  for (auto& [role, content] : turns) result.emplace_back().set("role", role).set("content", std::move(content));
  return result;
}

std::string call_id_from(std::uint64_t bits) {
  std::string id;
  for (; id.size() < kIdLength; bits /= kIdBytes.size()) id += kIdBytes[bits % kIdBytes.size()];
  return id;
}

void shorten_call_ids(Json::Array& messages) {
  for (Json& message : messages) {
    if (message["role"] == Json("tool")) shorten_id(message, "tool_call_id");
    if (message["tool_calls"].is_null()) continue;
    Json::Array calls = message["tool_calls"].as_array();
    for (Json& call : calls) shorten_id(call, "id");
    message.set("tool_calls", std::move(calls));
  }
}

}  // namespace powerinfer
