// From the parameters of `generate` to the rules of its replies.
#pragma once

#include "daemon/schedule/reply.hpp"
#include "daemon/serve/params.hpp"

namespace powerinfer {

// Those that can be checked without the model. `usual` is its sampling from the settings.
ReplyRules reply_rules_from(const Params& params, const SamplingParams& usual);

// From logit_bias and penalize_newline.
void add_token_rules(SamplingParams& sampling, const Params& params, const Tokenizer& tokenizer);

// From grammar or json_schema, and the tools. `rules.thinking` is set already.
void add_constraint(ReplyRules& rules, const Params& params, const Tools& tools, ToolSyntax syntax,
                    const Tokenizer& tokenizer, std::vector<std::string>& warnings);

}  // namespace powerinfer
