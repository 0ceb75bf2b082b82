#include "daemon/serve/text_params.hpp"

#include <algorithm>

namespace powerinfer {
namespace {

constexpr std::string_view kEfforts[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

void add_thinking_variables(Json& variables, const Params& params) {
  const std::optional<bool> thinks = params.flag("enable_thinking");
  if (thinks) variables.set(ThinkingFormat::kSwitch, *thinks);
  const std::optional<std::string> effort = params.string("reasoning_effort");
  if (!effort) return;
  if (std::ranges::count(kEfforts, *effort) == 0) {
    fail(ErrorKind::kInvalidParams, "reasoning_effort must be none, minimal, low, medium, high, xhigh or max, not '{}'",
         abridged(*effort));
  }
  if (*effort != "none") {
    variables.set(ThinkingFormat::kEffort, *effort);
  } else if (thinks.value_or(false)) {
    fail(ErrorKind::kInvalidParams, "reasoning_effort none switches thinking off; leave out that or enable_thinking");
  } else {
    variables.set(ThinkingFormat::kSwitch, false);
  }
}

}  // namespace

// An ordinary model skips nothing anyway, so its requests all share steps and cached texts.
Skipping skipping_for(const Params& params, const Model& model) {
  const bool exact = params.flag("exact").value_or(false);
  return exact && model.source()->gguf.sparse ? Skipping::kNothing : Skipping::kIdleNeurons;
}

std::vector<Token> tokens_of(const Json& input, std::string_view name, const Tokenizer& tokenizer, bool parse_special) {
  if (!input.is_string() && !input.is_array()) {
    fail(ErrorKind::kInvalidParams, "{} must be a string, or a list of strings and token ids, not {}", name,
         input.type_name());
  }
  std::vector<Token> tokens;
  const std::span<const Json> parts = input.is_array() ? std::span(input.as_array()) : std::span(&input, 1);
  for (const Json& part : parts) {
    if (part.is_string()) {
      const EncodeOptions options{.add_special = &part == parts.data(), .parse_special = parse_special};
      std::ranges::copy(tokenizer.encode(part.as_string(), options), std::back_inserter(tokens));
    } else {
      tokens.push_back(token_id(part, name, &part - parts.data(), tokenizer.size()));
    }
  }
  if (tokens.empty()) fail(ErrorKind::kInvalidParams, "{} is empty; the model needs at least one token", name);
  return tokens;
}

std::vector<Token> plain_prompt(const Params& params, std::string_view source, const Tokenizer& tokenizer) {
  if (source == "tokens") params.tokens(source, tokenizer.size());
  return tokens_of(params[source], source, tokenizer, params.flag("parse_special").value_or(false));
}

Tools tools_from(const Params& params) {
  return Tools::read(params["tools"], params["tool_choice"], params.flag("parallel_tool_calls").value_or(true));
}

ChatPrompt chat_prompt(const Params& params, const Tools& tools, const ChatFormat& format) {
  Json variables = params["template_variables"].is_null() ? Json::Object() : params["template_variables"];
  if (!variables.is_object())
    fail(ErrorKind::kInvalidParams, "template_variables must be an object, not {}", variables.type_name());
  add_thinking_variables(variables, params);
  return format.prompt(params["messages"], tools.definitions, variables.as_object());
}

}  // namespace powerinfer
