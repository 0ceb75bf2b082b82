#include "daemon/text/chat/tag_reader.hpp"

namespace powerinfer {

TagReader::TagReader(std::optional<Tokens> tokens, Block block)
    : tokens_(tokens),
      is_open_(block == Block::kOpen),
      place_(block == Block::kClosed ? Place::kAfterBlock : Place::kStart) {}

ReplyParts TagReader::push(Token token, std::string_view bytes) {
  if (is_answering()) return {.answer_has_token = true};
  ReplyParts parts;
  count_.add_undecided();
  if (is_thinking()) count_.decide(true);
  if (read_tag(token)) return parts;
  for (const char byte : bytes) read(byte, parts);
  // A control token, such as one that begins a call.
  if (bytes.empty() && !is_thinking()) {
    parts.answer = held_;
    enter(Place::kAnswer);
  }
  parts.answer_has_token = is_answering() && parts.answer.size() >= bytes.size();
  if (parts.answer_has_token) parts.answer.resize(parts.answer.size() - bytes.size());
  return parts;
}

ReplyParts TagReader::finish() {
  ReplyParts parts;
  if (place_ == Place::kStart && !held_.empty()) leave_start(parts);
  for (const char byte : std::exchange(held_, "")) add_thinking(byte, parts);
  return parts;
}

bool TagReader::read_tag(Token token) {
  if (!tokens_) return false;
  const bool opens = place_ == Place::kStart && token == tokens_->opening;
  const bool closes = is_thinking() && token == tokens_->closing;
  if (opens || closes) enter(opens ? Place::kThinking : Place::kAfterBlock);
  return opens || closes;
}

void TagReader::read(char byte, ReplyParts& parts) {
  if (place_ == Place::kThinking) return read_thinking(byte, parts);
  if (!is_answering() && held_.empty() && skips(byte)) return;
  if (place_ != Place::kStart) {
    place_ = Place::kAnswer;
    parts.answer += byte;
    return;
  }
  held_ += byte;
  if (tokens_ || !kOpening.starts_with(held_)) return leave_start(parts);
  if (held_ == kOpening) enter(Place::kThinking);
}

// A space after a newline stays, since it may indent code.
bool TagReader::skips(char byte) {
  if (byte == '\n' ? skipped_ == kMostNewlines : byte != ' ' || skipped_ != 0) return false;
  ++skipped_;
  return true;
}

void TagReader::leave_start(ReplyParts& parts) {
  const std::string held = held_;
  enter(is_open_ ? Place::kThinking : Place::kAnswer);
  for (const char byte : held) read(byte, parts);
}

void TagReader::read_thinking(char byte, ReplyParts& parts) {
  if (tokens_) return add_thinking(byte, parts);
  held_ += byte;
  for (; !kClosing.starts_with(held_); held_.erase(0, 1)) add_thinking(held_.front(), parts);
  if (held_ == kClosing) enter(Place::kAfterBlock);
}

void TagReader::add_thinking(char byte, ReplyParts& parts) {
  if (byte == ' ' || byte == '\n') {
    if (has_thinking_) blanks_ += byte;
    return;
  }
  parts.thinking += std::exchange(blanks_, "") + byte;
  has_thinking_ = true;
}

void TagReader::enter(Place place) {
  count_.decide(place == Place::kThinking);
  place_ = place;
  held_.clear();
  blanks_.clear();
  skipped_ = 0;
}

}  // namespace powerinfer
