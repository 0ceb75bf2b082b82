// Parameters that several of the methods on text have.
#pragma once

#include "daemon/residency/model.hpp"
#include "daemon/serve/params.hpp"

namespace powerinfer {

// From `exact`.
Skipping skipping_for(const Params& params, const Model& model);

// `input` is text, or a list of token ids and texts. It is not empty. `name` is for messages.
std::vector<Token> tokens_of(const Json& input, std::string_view name, const Tokenizer& tokenizer, bool parse_special);
// From `prompt` or `tokens`, whichever `source` names, and `parse_special`.
std::vector<Token> plain_prompt(const Params& params, std::string_view source, const Tokenizer& tokenizer);

Tools tools_from(const Params& params);
// From `messages`, `template_variables`, `enable_thinking` and `reasoning_effort`.
ChatPrompt chat_prompt(const Params& params, const Tools& tools, const ChatFormat& format);

}  // namespace powerinfer
