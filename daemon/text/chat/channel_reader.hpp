#pragma once

#include <string_view>

#include "daemon/text/chat/reply_parts.hpp"
#include "daemon/text/token.hpp"

namespace powerinfer {

// Parts a reply in gpt-oss's harmony format, as it comes. That is a row of messages, of which the prompt has begun the
// first:  <|start|>assistant<|channel|>NAME to=RECIPIENT<|message|>CONTENT<|end|>
class ChannelReader {
 public:
  static constexpr std::string_view kFunctionsPrefix = "functions.";

  struct Tokens {
    Token start;
    Token channel;
    Token constrain;
    Token message;
    Token end;  // of a message, and not of the turn
    Token call;
    Token answered;  // <|return|>
  };

  explicit ChannelReader(const Tokens& tokens) : tokens_(tokens) {}

  // Without this, a message to a function is thinking, like one to any other tool that nobody runs.
  void expect_calls() { expects_calls_ = true; }

  ReplyParts push(Token token, std::string_view bytes);
  ReplyParts finish();

  // Also between that and the next message.
  bool is_thinking() const { return is_thinking_; }
  std::size_t thinking_tokens() const { return count_.total(); }
  const Tokens& tokens() const { return tokens_; }

 private:
  enum class Place { kUnmarked, kHeader, kContent };

  void read_header(Token token, std::string_view bytes, ReplyParts& parts);
  void read_unmarked(std::string_view bytes, ReplyParts& parts);
  void begin_content(ReplyParts& parts);
  void add_content(std::string_view bytes, ReplyParts& parts);

  Tokens tokens_;
  bool expects_calls_ = false;
  Place place_ = Place::kUnmarked;
  std::string header_;
  bool is_thinking_ = false;
  bool has_thinking_ = false;
  bool has_text_ = false;
  bool needs_break_ = false;  // from an earlier message of the same kind
  ThinkingCount count_;
};

}  // namespace powerinfer
