#include "daemon/schedule/speculation.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace powerinfer {
namespace {

using Text = std::vector<Token>;

Text random_text(std::size_t length, unsigned words, std::minstd_rand& random) {
  Text text(length);
  for (Token& token : text) token = static_cast<Token>(random() % words);
  return text;
}

// How many times faster than plain steps the reply is written, where a drafted token adds `cost` to a step.
double speed_up(Text text, const Text& reply, double cost) {
  Speculation speculation;
  std::vector<std::string> warnings;
  double steps = 0;
  for (std::size_t done = 0; done < reply.size();) {
    const std::size_t most = std::min(Speculation::kMostTokens, reply.size() - done - 1);
    const std::span<const Token> tokens = speculation.next_tokens(text, most, warnings);
    EXPECT_EQ(tokens.front(), text.back());
    EXPECT_LE(tokens.size(), most + 1);
    std::size_t accepted = 0;
    while (accepted + 1 < tokens.size() && tokens[accepted + 1] == reply[done + accepted]) ++accepted;
    const double seconds = 1 + cost * static_cast<double>(tokens.size() - 1);
    speculation.record(accepted, seconds);
    steps += seconds;
    for (std::size_t i = 0; i <= accepted; ++i) text.push_back(reply[done++]);
  }
  return static_cast<double>(reply.size()) / steps;
}

TEST(Lookup, ContinuesTheLongestMatchAndNotTheLatest) {
  Text text(40);
  std::iota(text.begin(), text.end(), 100);
  text.insert(text.end(), {128, 129, 7, 7, 7});
  for (Token token = 100; token < 130; ++token) text.push_back(token);
  Text draft;
  Lookup().draft(text, 3, 0.1, draft);
  EXPECT_EQ(draft, (Text{130, 131, 132}));
}

TEST(Lookup, ResumesAfterAnEditRatherThanAtALaterLookalike) {
  Text text(40);
  std::iota(text.begin(), text.end(), 100);
  text.insert(text.end(), {121, 122, 7, 7, 7});
  Lookup lookup;
  Text draft;
  for (Token token = 100; token <= 122; ++token) {
    text.push_back(token == 120 ? 999 : token);
    lookup.draft(text, 2, 0.1, draft);
  }
  EXPECT_EQ(draft, (Text{123, 124}));
}

TEST(Lookup, FollowsAShortCycleBeyondTheEndOfTheText) {
  Text text;
  for (int i = 0; i < 30; ++i) text.insert(text.end(), {1, 2});
  Text draft;
  Lookup().draft(text, 5, 0.05, draft);
  EXPECT_EQ(draft, (Text{1, 2, 1, 2, 1}));
}

TEST(Speculation, SpeedsUpARewriteWithScatteredChanges) {
  for (unsigned seed = 1; seed <= 10; ++seed) {
    std::minstd_rand random(seed);
    const Text file = random_text(600, 300, random);
    Text reply;
    for (const Token token : file) {
      if (random() % 60 == 0) reply.push_back(1000);
      if (random() % 60 != 0) reply.push_back(token);
    }
    EXPECT_GT(speed_up(file, reply, 0.2), 2) << seed;
  }
}

// A small vocabulary is full of matches that mean nothing.
TEST(Speculation, LosesUnderTwoPercentWhereGuessesFail) {
  for (unsigned seed = 1; seed <= 10; ++seed) {
    for (const unsigned words : {3, 8, 30, 1000}) {
      for (const double cost : {0.05, 0.2, 0.6, 1.2}) {
        std::minstd_rand random(seed);
        const Text prompt = random_text(500, words, random);
        EXPECT_GT(speed_up(prompt, random_text(1000, words, random), cost), 0.98) << words << " words at " << cost;
      }
    }
  }
}

TEST(Speculation, StopsWhereATokenInABatchCostsAsMuchAsAStep) {
  std::minstd_rand random(1);
  const Text file = random_text(1000, 300, random);
  EXPECT_GT(speed_up(file, file, 1.2), 0.98);
}

}  // namespace
}  // namespace powerinfer
