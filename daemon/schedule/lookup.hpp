#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/schedule/draft_odds.hpp"
#include "daemon/text/token.hpp"

namespace powerinfer {

// Guesses that a text goes on as it did after the longest earlier match of its end. Each guess is checked against the
// text as it grows, drafted or not, so learning the odds costs no step.
class Lookup {
 public:
  // The text only ever grows. Gives at most `most` tokens, and only those that are worth their cost.
  void draft(std::span<const Token> text, std::size_t most, double token_cost, std::vector<Token>& tokens);

 private:
  void follow(std::span<const Token> text);
  void search(std::span<const Token> text);
  // Of the guess that follows so many more that are right.
  std::size_t grade(std::size_t more) const;
  std::uint32_t& latest_after(Token first, Token second);

  // Both hold positions that follow a pair of tokens with the same hash, and 0 for none.
  std::vector<std::uint32_t> latest_;
  std::vector<std::uint32_t> earlier_;  // by position
  std::size_t known_ = 0;               // tokens of the text
  std::size_t source_ = 0;              // of the next guess
  std::size_t matched_ = 0;             // tokens before it; 0 for no guess
  std::size_t broken_at_ = 0;           // the source at which a long match last ended; 0 for none
  bool resumes_ = false;                // the match begins just after that, as it does after an edit
  std::array<Odds, 2> odds_{Odds({0.2, 0.3, 0.45, 0.6, 0.8, 0.92}),
                            Odds({0.3, 0.6, 0.75, 0.85, 0.9, 0.92})};  // by that
};

}  // namespace powerinfer
