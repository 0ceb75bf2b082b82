#pragma once

#include "daemon/text/chat/tool_call_reader.hpp"
#include "daemon/text/grammar/json_syntax.hpp"

namespace powerinfer {

struct ToolGrammar {
  grammar::PartId root;
  ToolCallReader reader;  // of what it matches
};

// What cannot be enforced of a function that is not strict goes into `warnings`.
grammar::PartId add_call_arguments(const grammar::JsonSyntax& json, const Tools::Function& function,
                                   std::vector<std::string>& warnings);

// Replies whose calls are well formed and have arguments that fit their schemas. One without a call is any text, or
// else `answer`. It is for every syntax but kChannel.
ToolGrammar add_tool_grammar(const grammar::JsonSyntax& json, const Tools& tools, ToolSyntax syntax,
                             const Tokenizer& tokenizer, std::optional<grammar::PartId> answer,
                             std::vector<std::string>& warnings);

}  // namespace powerinfer
