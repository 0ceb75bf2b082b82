#include "daemon/text/reply_text.hpp"

#include <algorithm>
#include <random>

#include "protocol/utf8.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

using Texts = std::vector<std::string>;

// What each push returns, and then finish().
Texts streamed(const Texts& stops, const Texts& pushes) {
  ReplyText reply(stops);
  Texts pieces;
  for (const std::string& bytes : pushes) pieces.push_back(reply.push(bytes));
  pieces.push_back(reply.finish());
  return pieces;
}

TEST(ReplyText, SendsACharacterOnceItIsWhole) {
  EXPECT_EQ(streamed({}, {"a\xF0", "\x9F", "\xA6", "\x99!"}), (Texts{"a", "", "", "🦙!", ""}));
}

TEST(ReplyText, ReplacesStrayAndUnfinishedBytes) {
  EXPECT_EQ(streamed({}, {"\x80", "\xC3", "a", "\xED\xA0\x80", "\xE2"}),
            (Texts{"\uFFFD", "", "\uFFFDa", "\uFFFD\uFFFD\uFFFD", "", "\uFFFD"}));
}

TEST(ReplyText, EndsBeforeAStopStringOfSeveralTokens) {
  EXPECT_EQ(streamed({"one two three"}, {"go one", " two", " three!", "more"}), (Texts{"go ", "", "", "", ""}));
}

TEST(ReplyText, ReleasesWhatTurnsOutNotToBeAStopString) {
  EXPECT_EQ(streamed({"one two three"}, {"one", " two", " one"}), (Texts{"", "", "one two ", "one"}));
  EXPECT_EQ(streamed({"é"}, {"\xC3", "\xA8"}), (Texts{"", "è", ""}));
}

TEST(ReplyText, TakesTheStopStringThatStartsFirst) { EXPECT_EQ(streamed({"bc", "abcd"}, {"xabcd"}), (Texts{"x", ""})); }

TEST(ReplyText, RefusesAStopStringThatCannotWork) {
  EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "empty", [] { streamed({"a", ""}, {}); }));
  EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "not UTF-8", [] { streamed({"\xC3"}, {}); }));
}

TEST(ReplyText, AgreesWithSearchingTheWholeTextHoweverItIsCut) {
  const Texts bits{"a", "a", "b", "é", "🦙", "\xFF", "\xF0\x9F", "\x80"};
  constexpr std::size_t kValidBits = 5;
  std::mt19937 random(1);
  const auto random_text = [&](std::size_t count, std::size_t choices) {
    std::string text;
    for (; count > 0; --count) text += bits[random() % choices];
    return text;
  };
  int stopped = 0;
  for (int round = 0; round < 3000; ++round) {
    Texts stops(random() % 4);
    for (std::string& stop : stops) stop = random_text(1 + random() % 5, kValidBits);
    const auto first_stop = [&](const std::string& text) {
      std::size_t first = std::string::npos;
      for (const std::string& stop : stops) first = std::min(first, text.find(stop));
      return first;
    };
    const std::string bytes = random_text(random() % 30, round % 2 == 0 ? 3 : bits.size());
    ReplyText reply(stops);
    std::string sent;
    std::string whole;
    for (std::size_t at = 0; at < bytes.size() && first_stop(whole) == std::string::npos;) {
      const std::size_t length = random() % 5;
      const std::string piece = reply.push(bytes.substr(at, length));
      ASSERT_EQ(valid_utf8_prefix(piece), piece.size());
      sent += piece;
      whole = replace_invalid_utf8(bytes.substr(0, at += length));
      ASSERT_EQ(reply.stopped(), first_stop(whole) != std::string::npos);
    }
    sent += reply.finish();
    ASSERT_EQ(sent, whole.substr(0, first_stop(whole)));
    ASSERT_EQ(sent, reply.text());
    stopped += reply.stopped() ? 1 : 0;
  }
  EXPECT_GT(stopped, 500);
  EXPECT_LT(stopped, 2500);
}

}  // namespace
}  // namespace powerinfer::testing
