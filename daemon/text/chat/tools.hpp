#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "protocol/json.hpp"

namespace powerinfer {

// How a model writes a call of the function f.
enum class ToolSyntax {
  kTagged,   // <tool_call>{"name": "f", "arguments": {...}}</tool_call>: Qwen and Hermes
  kBare,     // {"name": "f", "parameters": {...}} as the whole reply: Llama 3
  kListed,   // [TOOL_CALLS][{"name": "f", "arguments": {...}}]: Mistral up to Nemo
  kNamed,    // [TOOL_CALLS]f[ARGS]{...}: Mistral since
  kChannel,  // a message to=functions.f, with the arguments as its content: gpt-oss
};

// What a request offers the model.
struct Tools {
  static constexpr std::size_t kMaxCount = 256;
  struct Function {
    std::string name;
    Json parameters;  // a JSON Schema
    bool is_strict;
  };

  // From the parameters `tools` and `tool_choice`, which may be null. Throws invalid_params or too_large.
  static Tools read(const Json& list, const Json& choice, bool parallel);

  Json::Array definitions;  // for the template
  std::vector<Function> callable;
  bool must_call = false;
  bool may_call_several = true;
};

// Finds out by trial how a template writes calls. `render` takes messages and tools, and may throw.
std::optional<ToolSyntax> tool_syntax_of(
    const std::function<std::string(const Json::Array&, const Json::Array&)>& render);

// For a template that knows nothing of tools: puts them, their calls and their results into the messages' content,
// in the syntax kTagged.
Json::Array with_tools_as_text(const Json::Array& messages, const Json::Array& definitions);

// Nine letters and digits, the only ids that Mistral's templates take.
std::string call_id_from(std::uint64_t bits);
// Replaces every other id with one of those, the same for a call and its result.
void shorten_call_ids(Json::Array& messages);

}  // namespace powerinfer
