#pragma once

#include <optional>
#include <string_view>

#include "daemon/text/chat/reply_parts.hpp"
#include "daemon/text/token.hpp"

namespace powerinfer {

// Parts a reply that may begin with <think>...</think>, as it comes. The tags, and the white space that sets them off,
// are in neither part. Once the answer has begun, a tag is only text.
class TagReader {
 public:
  static constexpr std::string_view kOpening = "<think>";
  static constexpr std::string_view kClosing = "</think>";
  // More are the answer's own, so a model that a grammar corners cannot write them for ever.
  static constexpr int kMostNewlines = 4;

  struct Tokens {
    Token opening;
    Token closing;
  };
  // How the prompt leaves the block.
  enum class Block { kAbsent, kOpen, kClosed };

  // Where the tags have tokens of their own, their spelling in other tokens is only text.
  TagReader(std::optional<Tokens> tokens, Block block);

  ReplyParts push(Token token, std::string_view bytes);
  ReplyParts finish();

  bool is_thinking() const { return place_ == Place::kThinking || (place_ == Place::kStart && is_open_); }
  bool is_answering() const { return place_ == Place::kAnswer; }
  // A quick way to know that a token with these bytes adds nothing to the answer.
  bool would_keep_back(std::string_view bytes) const { return is_thinking() && (tokens_ || !may_end_tag(bytes)); }
  std::size_t thinking_tokens() const { return count_.total(); }
  const std::optional<Tokens>& tokens() const { return tokens_; }

 private:
  enum class Place { kStart, kThinking, kAfterBlock, kAnswer };

  static bool may_end_tag(std::string_view bytes) { return bytes.find('>') != std::string_view::npos; }
  bool read_tag(Token token);
  void read(char byte, ReplyParts& parts);
  bool skips(char byte);
  void leave_start(ReplyParts& parts);
  void read_thinking(char byte, ReplyParts& parts);
  void add_thinking(char byte, ReplyParts& parts);
  void enter(Place place);

  std::optional<Tokens> tokens_;
  bool is_open_;  // by the prompt
  Place place_;
  std::string held_;    // the beginning of a tag
  std::string blanks_;  // they belong to the thinking if more of it follows
  bool has_thinking_ = false;
  int skipped_ = 0;
  ThinkingCount count_;
};

}  // namespace powerinfer
