#include "daemon/text/chat/thinking_format.hpp"

#include "daemon/text/chat/jinja/characters.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// Nothing unless each of them is one token.
std::optional<std::vector<Token>> marker_tokens(const Tokenizer& tokenizer,
                                                std::initializer_list<std::string_view> spellings) {
  std::vector<Token> tokens;
  try {
    for (const std::string_view spelling : spellings) {
      const std::optional<Token> token = tokenizer.single_token(spelling);
      if (!token || tokenizer.spelling(*token) != spelling) return std::nullopt;
      tokens.push_back(*token);
    }
  } catch (const Error&) {  // The vocabulary cannot even spell it.
    return std::nullopt;
  }
  return tokens;
}

std::optional<ChannelReader::Tokens> channel_tokens(const Tokenizer& tokenizer) {
  const auto found = marker_tokens(
      tokenizer, {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"});
  if (!found) return std::nullopt;
  const std::vector<Token>& ids = *found;
  return ChannelReader::Tokens{ids[0], ids[1], ids[2], ids[3], ids[4], ids[5], ids[6]};
}

}  // namespace

// Some templates never mention the tags that their model writes, and some models spell them in ordinary tokens.
ThinkingFormat::ThinkingFormat(std::string_view template_source, const Tokenizer& tokenizer) {
  const auto mentions = [&](std::string_view word) { return template_source.find(word) != std::string_view::npos; };
  knows_switch_ = mentions(kSwitch);
  knows_effort_ = mentions(kEffort);
  if (mentions("<|channel|>")) channels_ = channel_tokens(tokenizer);
  if (channels_) return;
  if (const auto found = marker_tokens(tokenizer, {TagReader::kOpening, TagReader::kClosing}))
    tags_ = {found->front(), found->back()};
  has_tags_ = tags_ || mentions(TagReader::kOpening) || mentions(TagReader::kClosing);
}

std::vector<Token> ThinkingFormat::tag_tokens() const {
  return tags_ ? std::vector{tags_->opening, tags_->closing} : std::vector<Token>();
}

Json::Object ThinkingFormat::adapt_variables(const Json::Object& given, std::vector<std::string>& warnings) const {
  Json variables = given;
  const Json wish = variables[kSwitch];
  // Some templates take an undefined switch for off.
  if (wish.is_null() && knows_switch_ && has_tags_) variables.set(kSwitch, true);
  if (!knows_switch_ && wish == Json(true) && !has_tags_ && !channels_)
    warnings.emplace_back("The model does not think in a way that is known here, so enable_thinking has no effect.");
  if (!knows_switch_ && wish == Json(false) && (has_tags_ || channels_)) {
    const bool lowers_effort = knows_effort_ && variables[kEffort].is_null();
    if (lowers_effort) variables.set(kEffort, "low");
    warnings.push_back(fmt::format("The model's chat template cannot switch thinking off{}.",
                                   lowers_effort ? ", so it is asked for a low effort" : ""));
  }
  adapt_effort(variables, warnings);
  return variables.as_object();
}

void ThinkingFormat::adapt_effort(Json& variables, std::vector<std::string>& warnings) const {
  const Json effort = variables[kEffort];
  if (effort.is_null()) return;
  if (!knows_effort_) {
    warnings.emplace_back("The model's chat template has no levels of thinking, so reasoning_effort has no effect.");
  } else if (channels_ && (effort == Json("minimal") || effort == Json("xhigh") || effort == Json("max"))) {
    const char* const nearest = effort == Json("minimal") ? "low" : "high";
    variables.set(kEffort, nearest);
    warnings.push_back(fmt::format("The model knows the efforts low, medium and high, so it gets {}.", nearest));
  }
}

// gpt-oss's template has its own key for thinking, and refuses a call that comes with both thinking and content.
void ThinkingFormat::adapt_messages(Json::Array& messages, std::vector<std::string>& warnings) const {
  if (!channels_) return;
  std::optional<std::size_t> crowded;
  for (Json& message : messages) {
    const Json& earlier = message["reasoning_content"];
    std::string thinking = earlier.is_null() ? "" : earlier.as_string();
    if (message["tool_calls"].is_array()) {
      if (!crowded && message["tool_calls"].as_array().size() > 1) crowded = &message - messages.data();
      const std::string& content = message["content"].as_string();
      thinking += (thinking.empty() || content.empty() ? "" : "\n\n") + content;
      message.set("content", "");
    }
    if (!thinking.empty()) message.set("thinking", std::move(thinking));
  }
  if (crowded) {
    warnings.push_back(
        fmt::format("The model makes one call at a time, and may see only the first of messages[{}].", *crowded));
  }
}

// The same template fails on a function without a description.
Json::Array ThinkingFormat::adapt_tools(Json::Array tools) const {
  if (!channels_) return tools;
  for (Json& tool : tools) {
    Json function = tool["function"];
    if (function["description"].is_null()) tool.set("function", function.set("description", ""));
  }
  return tools;
}

std::optional<ThinkingReader> ThinkingFormat::reader_after(std::string_view ending) const {
  if (channels_) return ChannelReader(*channels_);
  if (!has_tags_) return std::nullopt;
  ending = ending.substr(0, jinja::end_before_spaces(ending));
  if (ending.ends_with(TagReader::kOpening)) return TagReader(tags_, TagReader::Block::kOpen);
  return TagReader(tags_,
                   ending.ends_with(TagReader::kClosing) ? TagReader::Block::kClosed : TagReader::Block::kAbsent);
}

}  // namespace powerinfer
