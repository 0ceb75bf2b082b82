#pragma once

#include <memory>

#include "daemon/text/chat/thinking_format.hpp"
#include "daemon/text/chat/tool_call_reader.hpp"
#include "daemon/text/grammar/matcher.hpp"
#include "daemon/text/logprobs.hpp"
#include "daemon/text/sampler.hpp"

namespace powerinfer {

// What the replies to one request have in common.
struct ReplyRules {
  static constexpr std::size_t kMaxTopLogprobs = 32;

  SamplingParams sampling;
  ReplyText text{{}};
  std::shared_ptr<grammar::Matcher> grammar;
  bool grammar_spans_thinking = false;  // else it begins with the answer
  std::optional<ThinkingReader> thinking;
  std::optional<ToolCallReader> tool_calls;
  std::optional<std::size_t> top_logprobs;  // none for no logprobs at all
  std::vector<Token> end_tokens;            // beside the vocabulary's
  bool ignore_eos = false;
  bool starts_text = false;  // the reply is a text of its own, and does not continue the prompt's last word
};

// Chooses the tokens of one completion, and makes its thinking, its text and its calls of them.
class Reply {
 public:
  // Keeps both references. `salt` makes the ids of its calls its own.
  Reply(const Tokenizer& tokenizer, const ReplyRules& rules, std::size_t index, std::uint64_t salt);

  // Adds the next token, and gives it unless it is an end token. `history` begins with the prompt.
  std::optional<Token> extend(std::span<float> logits, std::span<const Token> history);
  // It has met a stop string, or its grammar allows no more.
  bool is_whole() const;
  void finish(std::string_view reason);
  bool is_finished() const { return !finish_reason_.empty(); }
  std::size_t length() const { return tokens_.size(); }
  std::size_t thinking_tokens() const;
  // Once it is finished: it has thought, and ended before it could answer.
  bool is_still_thinking() const;
  std::string_view finish_reason() const { return finish_reason_; }

  // What is new since the last call; nothing while that would show nothing.
  std::optional<Json::Object> take_delta();
  Json::Object describe() const;

 private:
  std::string_view bytes_of(Token token) const;
  bool drops_space() const;
  bool is_dropped_space(Token token) const;
  bool is_end(Token token) const;
  // The reader, for as long as the grammar waits for the answer.
  const TagReader* awaited_tags() const;
  grammar::Matcher::State state_after(Token token) const;
  bool grammar_allows_end(Token token) const;
  bool grammar_allows(Token token) const;
  void mark_allowed();
  Token sample(std::span<float> logits, std::span<const Token> history);
  void read(Token token, std::string_view bytes);
  void add(const ReplyParts& parts);
  void finish_thinking();
  Json describe_token(TokenLogprob token) const;
  Json::Array logprobs_from(std::size_t first) const;
  std::string call_id(std::size_t index) const;
  Json::Array take_call_deltas();

  const Tokenizer& tokenizer_;
  const ReplyRules& rules_;
  std::uint64_t salt_;
  std::vector<Token> end_tokens_;
  Sampler sampler_;
  grammar::Matcher::State state_;
  std::optional<ThinkingReader> thinking_;
  std::optional<ToolCallReader> calls_;
  ReplyText reasoning_{{}};
  ReplyText text_;
  std::vector<Token> tokens_;
  std::vector<std::vector<TokenLogprob>> logprobs_;  // of each token, and then of the likeliest in its place
  std::vector<float> raw_logits_;
  std::vector<std::uint8_t> allowed_;
  std::string_view finish_reason_;
  std::size_t sent_reasoning_bytes_ = 0;
  std::size_t sent_tokens_ = 0;
  std::size_t sent_bytes_ = 0;
  std::vector<std::size_t> sent_argument_bytes_;
};

}  // namespace powerinfer
