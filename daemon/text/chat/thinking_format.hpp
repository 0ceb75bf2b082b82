#pragma once

#include <variant>
#include <vector>

#include "daemon/text/chat/channel_reader.hpp"
#include "daemon/text/chat/tag_reader.hpp"
#include "daemon/text/tokenizer.hpp"
#include "protocol/json.hpp"

namespace powerinfer {

using ThinkingReader = std::variant<TagReader, ChannelReader>;

// Whether a model thinks before it answers, how it marks that, and what its template can be told about it.
class ThinkingFormat {
 public:
  // The template's variables.
  static constexpr std::string_view kSwitch = "enable_thinking";
  static constexpr std::string_view kEffort = "reasoning_effort";

  ThinkingFormat() = default;
  ThinkingFormat(std::string_view template_source, const Tokenizer& tokenizer);

  bool has_channels() const { return channels_.has_value(); }
  // Those that a message must not be able to spell.
  std::vector<Token> tag_tokens() const;

  // These put a request into the template's terms, and warn of what it cannot obey.
  Json::Object adapt_variables(const Json::Object& given, std::vector<std::string>& warnings) const;
  void adapt_messages(Json::Array& messages, std::vector<std::string>& warnings) const;
  Json::Array adapt_tools(Json::Array tools) const;

  // `ending` is the template's own text at the end of the prompt. Nothing for a model that does not think.
  std::optional<ThinkingReader> reader_after(std::string_view ending) const;

 private:
  void adapt_effort(Json& variables, std::vector<std::string>& warnings) const;

  bool has_tags_ = false;
  std::optional<TagReader::Tokens> tags_;
  std::optional<ChannelReader::Tokens> channels_;
  bool knows_switch_ = false;
  bool knows_effort_ = false;
};

}  // namespace powerinfer
