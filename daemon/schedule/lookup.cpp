#include "daemon/schedule/lookup.hpp"

#include <algorithm>
#include <utility>

namespace powerinfer {
namespace {

constexpr int kHashBits = 14;
constexpr std::size_t kShortestMatch = 2;
constexpr std::size_t kWorthResuming = 5;
constexpr std::size_t kLongMatch = 24;

// How far before `place` the text is as it is before its end.
std::size_t match_length(std::span<const Token> text, std::size_t place) {
  std::size_t length = 0;
  while (length < std::min(place, kLongMatch) && text[place - length - 1] == text[text.size() - length - 1]) ++length;
  return length;
}

}  // namespace

std::size_t Lookup::grade(std::size_t more) const {
  constexpr std::array<std::size_t, Odds::kGrades - 1> kSteps{3, 4, 6, 12, kLongMatch};
  return std::ranges::upper_bound(kSteps, matched_ + more + (resumes_ ? 1 : 0)) - kSteps.begin();
}

std::uint32_t& Lookup::latest_after(Token first, Token second) {
  const std::uint32_t pair = static_cast<std::uint32_t>(first) * 40'503 + static_cast<std::uint32_t>(second);
  return latest_[pair * 2'654'435'761U >> (32 - kHashBits)];
}

void Lookup::search(std::span<const Token> text) {
  constexpr int kMostTried = 64;
  constexpr std::size_t kLongestEdit = 24;
  // A match that resumes is preferred as if it had so many more tokens.
  constexpr std::size_t kHeadStart = 4;
  const std::size_t end = text.size();
  const auto consider = [&](std::size_t place, bool resumes) {
    const std::size_t length = match_length(text, place);
    if (length < (resumes ? 1 : kShortestMatch)) return;
    if (matched_ != 0 && length + (resumes ? kHeadStart : 0) <= matched_ + (resumes_ ? kHeadStart : 0)) return;
    source_ = place;
    matched_ = length;
    resumes_ = resumes;
  };
  for (std::size_t place = broken_at_; place != 0 && place < std::min(broken_at_ + kLongestEdit, end); ++place)
    consider(place, true);
  std::size_t place = latest_after(text[end - 2], text[end - 1]);
  for (int tried = 0; place != 0 && tried < kMostTried && matched_ < kLongMatch; ++tried, place = earlier_[place])
    consider(place, false);
}

void Lookup::follow(std::span<const Token> text) {
  latest_.resize(1 << kHashBits);
  earlier_.resize(text.size());
  for (; known_ < text.size(); ++known_) {
    if (matched_ != 0) {
      const bool came_true = text[source_] == text[known_];
      odds_[resumes_ ? 1 : 0].record(grade(0), came_true);
      if (!came_true && matched_ >= kWorthResuming) broken_at_ = source_;
      ++source_;
      matched_ = came_true ? matched_ + 1 : 0;
    }
    if (known_ < kShortestMatch) continue;
    earlier_[known_] =
        std::exchange(latest_after(text[known_ - 2], text[known_ - 1]), static_cast<std::uint32_t>(known_));
  }
  if (text.size() >= kShortestMatch) search(text);
}

void Lookup::draft(std::span<const Token> text, std::size_t most, double token_cost, std::vector<Token>& tokens) {
  follow(text);
  tokens.clear();
  for (Bet bet(token_cost); matched_ != 0 && tokens.size() < most;) {
    const double chance = odds_[resumes_ ? 1 : 0].of(grade(tokens.size()));
    if (!bet.would_gain(chance)) return;
    bet.raise(chance);
    // A text that repeats itself closely goes on into the draft.
    const std::size_t place = source_ + tokens.size();
    tokens.push_back(place < text.size() ? text[place] : tokens[place - text.size()]);
  }
}

}  // namespace powerinfer
