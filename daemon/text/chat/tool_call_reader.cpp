#include "daemon/text/chat/tool_call_reader.hpp"

#include <algorithm>
#include <utility>

namespace powerinfer {

std::string ToolCallReader::push(Token token, std::string_view bytes) {
  if (const auto marker = cues_.markers.find(token); marker != cues_.markers.end()) {
    bytes = marker->second;
    if (place_ == Place::kUndecided) place_ = Place::kBeforeArguments;
  }
  return push_bytes(bytes);
}

std::string ToolCallReader::push_bytes(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (place_ == Place::kText) {
      text += byte;
    } else if (place_ == Place::kUndecided) {
      read_undecided(byte, text);
    } else if (place_ == Place::kBeforeArguments) {
      read_before_arguments(byte);
    } else {
      read_arguments(byte);
    }
  }
  return text;
}

// What looked like a call, and came to nothing, is not lost.
std::string ToolCallReader::finish() {
  if (!calls_.empty()) calls_.back().arguments.finish();
  return calls_.empty() ? blanks_ + held_ : "";
}

void ToolCallReader::begin_call(std::string name) {
  calls_.push_back({std::move(name)});
  held_.clear();
  place_ = Place::kArguments;
}

void ToolCallReader::read_undecided(char byte, std::string& text) {
  held_ += byte;
  while (!held_.empty()) {
    if (std::ranges::count(cues_.texts, held_) != 0) place_ = Place::kBeforeArguments;
    if (std::ranges::any_of(cues_.texts, [&](const std::string& cue) { return cue.starts_with(held_); })) return;
    if (cues_.only_at_start) {
      place_ = Place::kText;
      text += std::exchange(held_, "");
      return;
    }
    blanks_ += held_.front();
    if (held_.front() != ' ' && held_.front() != '\n') text += std::exchange(blanks_, "");
    held_.erase(0, 1);
  }
}

// A name has no bracket or quote.
void ToolCallReader::read_before_arguments(char byte) {
  const bool is_named = syntax_ == ToolSyntax::kNamed;
  if (byte != '{' || (!is_named && held_.find('{') == std::string::npos)) {
    held_ += byte;
    return;
  }
  constexpr std::string_view kNameKey = R"("name":)";
  const std::size_t start = 1 + (is_named ? held_.find(']') : held_.find('"', held_.find(kNameKey) + kNameKey.size()));
  begin_call(held_.substr(start, held_.find_first_of("[\"", start) - start));
  read_arguments(byte);
}

void ToolCallReader::read_arguments(char byte) {
  calls_.back().arguments.push({&byte, 1});
  if (std::exchange(is_escaped_, false)) return;
  is_escaped_ = byte == '\\';
  if (byte == '"') in_string_ = !in_string_;
  if (in_string_) return;
  if (byte == '{') ++depth_;
  if (byte == '}' && --depth_ == 0) place_ = Place::kBeforeArguments;
}

}  // namespace powerinfer
