#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/chat/thinking_format.hpp"
#include "daemon/text/chat/tools.hpp"
#include "daemon/text/tokenizer.hpp"
#include "protocol/json.hpp"

namespace powerinfer {

struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
  std::vector<std::string> warnings;
  ToolSyntax tool_syntax = ToolSyntax::kTagged;  // if there are tools
  std::optional<ThinkingReader> thinking;        // for the reply, if the model thinks
};

// Turns a conversation into a prompt, with the model's own chat template.
class ChatFormat {
 public:
  static constexpr std::size_t kMaxMessages = 10000;

  // Keeps a reference to the tokenizer. A template that cannot be parsed fails prompt(), not this, so that the model
  // still continues plain text.
  ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer);

  // True also for a template that cannot be parsed.
  bool has_template() const { return template_ != nullptr || template_fault_.has_value(); }

  // `variables` are further ones for the template. Throws invalid_params for a malformed list or one that the template
  // refuses, too_large past a limit, and unsupported_model for a fault of the template. Safe to call from many threads.
  ChatPrompt prompt(const Json& messages, const Json::Array& tools = {}, const Json::Object& variables = {}) const;

 private:
  struct Parsed;

  ChatPrompt with_tools(Json::Array conversation, const Json::Array& tools, const Json::Object& variables) const;
  ChatPrompt rendered(const Json::Array& conversation, const Json::Array& tools, const Json::Object& variables) const;

  const Tokenizer& tokenizer_;
  std::shared_ptr<const Parsed> template_;
  std::optional<std::string> template_fault_;
  ThinkingFormat thinking_;
};

}  // namespace powerinfer
