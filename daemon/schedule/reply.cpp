#include "daemon/schedule/reply.hpp"

#include <algorithm>
#include <cmath>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// A sampler that asks about more tokens than this is likely to ask about most, which is quicker all at once.
constexpr std::size_t kMostTriedSingly = 2048;

SamplingParams seeded_for(SamplingParams sampling, std::size_t index) {
  sampling.seed += index;
  return sampling;
}

}  // namespace

Reply::Reply(const Tokenizer& tokenizer, const ReplyRules& rules, std::size_t index, std::uint64_t salt)
    : tokenizer_(tokenizer),
      rules_(rules),
      salt_(salt + rules.sampling.seed + index),
      end_tokens_(rules.end_tokens),
      sampler_(seeded_for(rules.sampling, index)),
      state_(rules.grammar ? rules.grammar->start() : 0),
      thinking_(rules.thinking),
      calls_(rules.tool_calls),
      text_(rules.text) {
  std::ranges::copy(tokenizer.end_tokens(), std::back_inserter(end_tokens_));
  if (const ChannelReader* channels = thinking_ ? std::get_if<ChannelReader>(&*thinking_) : nullptr) {
    std::erase(end_tokens_, channels->tokens().end);
    end_tokens_.insert(end_tokens_.end(), {channels->tokens().call, channels->tokens().answered});
  }
}

bool Reply::drops_space() const { return tokens_.empty() && rules_.starts_text && tokenizer_.adds_space_prefix(); }

std::string_view Reply::bytes_of(Token token) const {
  const std::string_view piece = tokenizer_.piece(token);
  return piece.substr(drops_space() && piece.starts_with(' ') ? 1 : 0);
}

bool Reply::is_dropped_space(Token token) const { return drops_space() && tokenizer_.piece(token) == " "; }

bool Reply::is_end(Token token) const { return std::ranges::find(end_tokens_, token) != end_tokens_.end(); }

const TagReader* Reply::awaited_tags() const {
  const TagReader* tags = thinking_ && !rules_.grammar_spans_thinking ? std::get_if<TagReader>(&*thinking_) : nullptr;
  return tags != nullptr && !tags->is_answering() ? tags : nullptr;
}

// One token may end the thinking and begin the answer, so it is tried on a copy of the reader.
grammar::Matcher::State Reply::state_after(Token token) const {
  grammar::Matcher& grammar = *rules_.grammar;
  if (is_dropped_space(token)) return state_;
  const std::string_view bytes = bytes_of(token);
  const TagReader* tags = awaited_tags();
  if (tags == nullptr) return grammar.after(state_, token, bytes);
  if (tags->would_keep_back(bytes)) return state_;
  const ReplyParts parts = TagReader(*tags).push(token, bytes);
  const grammar::Matcher::State state = grammar.after(state_, parts.answer);
  return parts.answer_has_token ? grammar.after(state, token, bytes) : state;
}

bool Reply::grammar_allows_end(Token token) const {
  grammar::Matcher& grammar = *rules_.grammar;
  grammar::Matcher::State state = state_;
  if (const TagReader* tags = awaited_tags()) {
    if (tags->is_thinking()) return false;
    state = grammar.after(state, TagReader(*tags).finish().answer);
  }
  return grammar.is_complete(state) || (grammar.names(token) && grammar.is_complete(grammar.after(state, token, "")));
}

bool Reply::grammar_allows(Token token) const {
  return is_end(token) ? grammar_allows_end(token) : state_after(token) != grammar::Matcher::kRejected;
}

void Reply::mark_allowed() {
  rules_.grammar->mark_allowed(state_, tokenizer_.piece_trie(), allowed_);
  for (const Token end : end_tokens_) allowed_[end] = grammar_allows(end) ? 1 : 0;
}

Token Reply::sample(std::span<float> logits, std::span<const Token> history) {
  if (rules_.ignore_eos) {
    for (const Token end : end_tokens_) logits[end] = -INFINITY;
  }
  if (!rules_.grammar) return sampler_.sample(logits, history);
  rules_.grammar->renew_steps();
  allowed_.clear();
  std::size_t tried = 0;
  return sampler_.sample(logits, history, [&](Token token) {
    if (++tried == kMostTriedSingly && !drops_space() && awaited_tags() == nullptr) mark_allowed();
    return static_cast<std::size_t>(token) < allowed_.size() ? allowed_[token] != 0 : grammar_allows(token);
  });
}

std::optional<Token> Reply::extend(std::span<float> logits, std::span<const Token> history) {
  if (is_whole()) return std::nullopt;
  if (rules_.top_logprobs) raw_logits_.assign(logits.begin(), logits.end());
  const Token token = sample(logits, history);
  if (is_end(token)) return std::nullopt;
  if (rules_.top_logprobs) {
    const Logprobs logprobs(raw_logits_);
    std::vector<TokenLogprob>& entry = logprobs_.emplace_back(logprobs.top(*rules_.top_logprobs));
    entry.insert(entry.begin(), {token, logprobs.of(token)});
  }
  if (rules_.grammar) state_ = state_after(token);
  if (!is_dropped_space(token)) read(token, bytes_of(token));
  tokens_.push_back(token);
  return token;
}

void Reply::read(Token token, std::string_view bytes) {
  if (thinking_) {
    const ReplyParts parts = std::visit([&](auto& reader) { return reader.push(token, bytes); }, *thinking_);
    add(parts);
    if (!parts.answer_has_token) return;
  }
  text_.push(calls_ ? calls_->push(token, bytes) : bytes);
}

void Reply::add(const ReplyParts& parts) {
  reasoning_.push(parts.thinking);
  if (!parts.call.empty()) calls_->begin_call(parts.call);
  text_.push(calls_ ? calls_->push_bytes(parts.answer) : parts.answer);
}

std::size_t Reply::thinking_tokens() const {
  return thinking_ ? std::visit([](const auto& reader) { return reader.thinking_tokens(); }, *thinking_) : 0;
}

bool Reply::is_whole() const { return text_.stopped() || (rules_.grammar && !rules_.grammar->can_go_on(state_)); }

void Reply::finish_thinking() {
  const bool grammar_waits = rules_.grammar && awaited_tags() != nullptr;
  ReplyParts rest = std::visit([](auto& reader) { return reader.finish(); }, *thinking_);
  // The beginning of a tag was allowed only as that.
  if (grammar_waits && rules_.grammar->after(state_, rest.answer) == grammar::Matcher::kRejected) rest.answer.clear();
  add(rest);
  reasoning_.finish();
}

bool Reply::is_still_thinking() const {
  const bool has_answer = !text_.text().empty() || (calls_ && !calls_->calls().empty());
  if (has_answer || thinking_tokens() == 0) return false;
  return finish_reason_ != "stop" || std::visit([](const auto& reader) { return reader.is_thinking(); }, *thinking_);
}

void Reply::finish(std::string_view reason) {
  if (thinking_) finish_thinking();
  if (calls_) text_.push(calls_->finish());
  text_.finish();
  const bool has_calls = calls_ && !calls_->calls().empty() && rules_.grammar->is_complete(state_);
  finish_reason_ = reason == "stop" && has_calls ? "tool_calls" : reason;
  raw_logits_ = std::vector<float>();
  allowed_ = std::vector<std::uint8_t>();
}

Json Reply::describe_token(TokenLogprob token) const {
  const std::string_view piece = tokenizer_.piece(token.token);
  return Json::Object{{"token", token.token},
                      {"text", piece.empty() ? tokenizer_.spelling(token.token) : piece},
                      {"bytes", Json::array_of(std::vector<unsigned char>(piece.begin(), piece.end()))},
                      {"logprob", static_cast<double>(token.logprob)}};
}

Json::Array Reply::logprobs_from(std::size_t first) const {
  Json::Array entries;
  for (const std::vector<TokenLogprob>& entry : std::span(logprobs_).subspan(first)) {
    Json::Array top;
    for (const TokenLogprob other : std::span(entry).subspan(1)) top.push_back(describe_token(other));
    entries.emplace_back(describe_token(entry.front())).set("top", std::move(top));
  }
  return entries;
}

std::string Reply::call_id(std::size_t index) const {
  return call_id_from(std::hash<std::string>()(fmt::format("{} {}", salt_, index)));
}

Json::Array Reply::take_call_deltas() {
  Json::Array deltas;
  const std::size_t begun = sent_argument_bytes_.size();
  sent_argument_bytes_.resize(calls_ ? calls_->calls().size() : 0);
  for (std::size_t i = 0; i < sent_argument_bytes_.size(); ++i) {
    const auto& [name, arguments] = calls_->calls()[i];
    const std::size_t sent = std::exchange(sent_argument_bytes_[i], arguments.text().size());
    if (sent == arguments.text().size()) continue;
    Json& delta = deltas.emplace_back().set("index", i);
    if (i >= begun) delta.set("id", call_id(i)).set("name", name);
    delta.set("arguments", arguments.text().substr(sent));
  }
  return deltas;
}

std::optional<Json::Object> Reply::take_delta() {
  Json::Array calls = take_call_deltas();
  const bool has_last_tokens = is_finished() && sent_tokens_ < tokens_.size();
  std::string reasoning = reasoning_.text().substr(std::exchange(sent_reasoning_bytes_, reasoning_.text().size()));
  if (sent_bytes_ == text_.text().size() && reasoning.empty() && calls.empty() && !has_last_tokens) return std::nullopt;
  const std::size_t first = std::exchange(sent_tokens_, tokens_.size());
  Json::Object delta{{"text", text_.text().substr(std::exchange(sent_bytes_, text_.text().size()))},
                     {"tokens", Json::array_of(std::span(tokens_).subspan(first))}};
  if (!reasoning.empty()) delta.emplace_back("reasoning", std::move(reasoning));
  if (rules_.top_logprobs) delta.emplace_back("logprobs", logprobs_from(first));
  if (!calls.empty()) delta.emplace_back("tool_calls", std::move(calls));
  return delta;
}

Json::Object Reply::describe() const {
  Json::Object result{{"text", text_.text()}, {"tokens", Json::array_of(tokens_)}, {"finish_reason", finish_reason_}};
  if (!reasoning_.text().empty()) result.emplace_back("reasoning", reasoning_.text());
  if (is_still_thinking()) result.emplace_back("still_thinking", true);
  if (text_.stopped()) result.emplace_back("stop", text_.stop());
  if (rules_.top_logprobs) result.emplace_back("logprobs", logprobs_from(0));
  if (!calls_ || calls_->calls().empty()) return result;
  Json::Array calls;
  for (const auto& [name, arguments] : calls_->calls()) {
    Json::Object call{{"id", call_id(calls.size())}, {"name", name}, {"arguments", arguments.text()}};
    calls.emplace_back(std::move(call));
  }
  result.emplace_back("tool_calls", std::move(calls));
  return result;
}

}  // namespace powerinfer
