#include "daemon/text/chat/channel_reader.hpp"

#include <algorithm>

namespace powerinfer {
namespace {

constexpr std::string_view kChannelLabel = " channel=";
constexpr std::string_view kRecipientLabel = "to=";

std::string_view word_after(std::string_view label, std::string_view header) {
  const std::size_t at = header.find(label);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(std::min(header.find_first_not_of(' ', at + label.size()), header.size()));
  return header.substr(0, header.find_first_of(" \n"));
}

}  // namespace

ReplyParts ChannelReader::push(Token token, std::string_view bytes) {
  ReplyParts parts;
  count_.add_undecided();
  const bool was_content = place_ == Place::kContent;
  if (token == tokens_.end || token == tokens_.start || (was_content && token == tokens_.channel)) {
    place_ = token == tokens_.end ? Place::kUnmarked : Place::kHeader;
    header_ = token == tokens_.channel ? kChannelLabel : "";
  } else if (was_content) {
    add_content(bytes, parts);
    parts.answer_has_token = !is_thinking_;
  } else {
    read_header(token, bytes, parts);
  }
  if (place_ == Place::kContent || token == tokens_.end) count_.decide(is_thinking_);
  return parts;
}

ReplyParts ChannelReader::finish() {
  const bool is_text = place_ == Place::kUnmarked && !has_text_ && !has_thinking_;
  return {.answer = is_text ? std::exchange(header_, "") : ""};
}

void ChannelReader::read_header(Token token, std::string_view bytes, ReplyParts& parts) {
  if (token == tokens_.message) return begin_content(parts);
  if (token == tokens_.channel || token == tokens_.constrain) {
    place_ = Place::kHeader;
    header_ += token == tokens_.channel ? kChannelLabel : " ";
  } else if (place_ == Place::kUnmarked) {
    read_unmarked(bytes, parts);
  } else {
    header_ += bytes;
  }
}

// Only a recipient comes before a header's first marker. Anything else is an answer that has no header.
void ChannelReader::read_unmarked(std::string_view bytes, ReplyParts& parts) {
  header_ += bytes;
  const std::string_view start = std::string_view(header_).substr(header_.starts_with(' ') ? 1 : 0);
  if (start.starts_with(kRecipientLabel)) place_ = Place::kHeader;
  if (place_ == Place::kHeader || kRecipientLabel.starts_with(start)) return;
  const std::string text = std::exchange(header_, "");
  begin_content(parts);
  add_content(text, parts);
  parts.answer += text;
}

// Commentary that is for no tool tells the user what the model is about to do.
void ChannelReader::begin_content(ReplyParts& parts) {
  const std::string_view channel = word_after(kChannelLabel, header_);
  const std::string_view recipient = word_after(kRecipientLabel, header_);
  if (expects_calls_ && recipient.starts_with(kFunctionsPrefix)) parts.call = recipient.substr(kFunctionsPrefix.size());
  const bool is_for_user = recipient.empty() && (channel.empty() || channel == "final" || channel == "commentary");
  is_thinking_ = !is_for_user && parts.call.empty();
  needs_break_ = is_thinking_ ? has_thinking_ : is_for_user && has_text_;
  place_ = Place::kContent;
  header_.clear();
}

// Of an answer, it adds only what goes before the bytes.
void ChannelReader::add_content(std::string_view bytes, ReplyParts& parts) {
  if (bytes.empty()) return;
  if (std::exchange(needs_break_, false)) (is_thinking_ ? parts.thinking : parts.answer) += "\n\n";
  if (is_thinking_) parts.thinking += bytes;
  (is_thinking_ ? has_thinking_ : has_text_) = true;
}

}  // namespace powerinfer
