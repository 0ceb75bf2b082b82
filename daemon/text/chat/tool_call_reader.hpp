#pragma once

#include <map>

#include "daemon/text/chat/tools.hpp"
#include "daemon/text/reply_text.hpp"
#include "daemon/text/tokenizer.hpp"

namespace powerinfer {

// Parts a reply into its text and its calls, as it comes. It relies on the reply's following add_tool_grammar().
class ToolCallReader {
 public:
  // What shows that the calls begin.
  struct Cues {
    std::vector<std::string> texts;
    std::map<Token, std::string> markers;  // the syntax's control tokens, with their spellings
    bool only_at_start = false;
  };
  struct Call {
    std::string name;
    ReplyText arguments{{}};
  };

  ToolCallReader(ToolSyntax syntax, Cues cues) : syntax_(syntax), cues_(std::move(cues)) {}

  // Each gives the bytes that are now known to be text.
  std::string push(Token token, std::string_view bytes);
  std::string push_bytes(std::string_view bytes);
  std::string finish();
  // For a syntax that names the function outside the answer. The next bytes are the arguments.
  void begin_call(std::string name);

  // One is here once its arguments begin.
  const std::vector<Call>& calls() const { return calls_; }

 private:
  enum class Place { kUndecided, kText, kBeforeArguments, kArguments };

  void read_undecided(char byte, std::string& text);
  void read_before_arguments(char byte);
  void read_arguments(char byte);

  ToolSyntax syntax_;
  Cues cues_;
  Place place_ = Place::kUndecided;
  std::string blanks_;  // they belong to the call if one follows
  std::string held_;    // the beginning of a cue, or what has come since the last arguments
  int depth_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
  std::vector<Call> calls_;
};

}  // namespace powerinfer
