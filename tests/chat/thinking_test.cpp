#include <gmock/gmock.h>

#include <random>

#include "daemon/text/chat/chat_format.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::testing {
namespace {

using Block = TagReader::Block;
using ThinkingAndAnswer = std::pair<std::string, std::string>;
using Pieces = std::vector<std::pair<Token, std::string>>;

constexpr Token kPlainToken = 0;
constexpr TagReader::Tokens kTagTokens{1, 2};
constexpr ChannelReader::Tokens kChannelTokens{1, 2, 3, 4, 5, 6, 7};

template <class Reader>
ThinkingAndAnswer parted_by(Reader& reader, const Pieces& pieces) {
  ThinkingAndAnswer whole;
  const auto add = [&](const ReplyParts& parts, const std::string& bytes) {
    whole.first += parts.thinking;
    whole.second += (parts.call.empty() ? "" : parts.call + ':') + parts.answer + (parts.answer_has_token ? bytes : "");
  };
  for (const auto& [token, bytes] : pieces) add(reader.push(token, bytes), bytes);
  add(reader.finish(), "");
  return whole;
}

void add_cut_at_random(Pieces& pieces, std::string_view text, std::mt19937& random) {
  while (!text.empty()) {
    pieces.emplace_back(kPlainToken, text.substr(0, 1 + random() % 9));
    text.remove_prefix(pieces.back().second.size());
  }
}

std::string without_gap(const std::string& text) {
  const std::size_t space = text.starts_with(' ') ? 1 : 0;
  return text.substr(std::min({text.find_first_not_of('\n', space), text.size(), std::size_t{4}}));
}

// The rules, applied to a whole reply.
ThinkingAndAnswer parted_at_once(const std::string& reply, Block block) {
  std::string rest = without_gap(reply);
  const bool opens = block != Block::kClosed && rest.starts_with("<think>");
  if (!opens && block != Block::kOpen) return {"", rest};
  rest.erase(0, opens ? 7 : 0);
  const std::size_t end = rest.find("</think>");
  std::string thinking = rest.substr(0, end);
  thinking.erase(thinking.find_last_not_of(" \n") + 1).erase(0, thinking.find_first_not_of(" \n"));
  return {thinking, end == std::string::npos ? "" : without_gap(rest.substr(end + 8))};
}

TEST(TagReader, GivesTheSamePartsHoweverTheReplyIsCut) {
  const std::vector<std::string> words{"<think>", "</think>", "</think>", "\n", "\n\n", " ",  "<",
                                       "</",      "<thin",    "</thin",   "k",  "a",    "é>", "b c"};
  std::mt19937 random(1);
  int with_both = 0;
  for (int round = 0; round < 6000; ++round) {
    std::string reply = round % 2 == 0 ? "<think>" : "";
    for (auto count = random() % 10; count > 0; --count) reply += words[random() % words.size()];
    const auto block = static_cast<Block>(round % 3);
    Pieces pieces;
    add_cut_at_random(pieces, reply, random);
    TagReader reader(std::nullopt, block);
    const ThinkingAndAnswer expected = parted_at_once(reply, block);
    ASSERT_EQ(parted_by(reader, pieces), expected) << reply << " in round " << round;
    with_both += !expected.first.empty() && !expected.second.empty() ? 1 : 0;
  }
  EXPECT_GT(with_both, 300);
}

TEST(TagReader, WhereTagsHaveTokensTheirSpellingIsText) {
  for (const bool are_control : {false, true}) {
    const std::pair<Token, std::string> opening{kTagTokens.opening, are_control ? "" : "<think>"};
    const std::pair<Token, std::string> closing{kTagTokens.closing, are_control ? "" : "</think>"};
    TagReader reader(kTagTokens, Block::kAbsent);
    EXPECT_EQ(parted_by(reader, {{0, "\n"}, opening, {0, "\na </"}, {0, "think>\n"}, closing, {0, "\n\n  b"}, closing}),
              ThinkingAndAnswer("a </think>", "  b" + closing.second));
    EXPECT_EQ(reader.thinking_tokens(), 5U);
  }
  TagReader reader(kTagTokens, Block::kAbsent);
  EXPECT_EQ(parted_by(reader, {{0, "<"}, {0, "think>a"}}), ThinkingAndAnswer("", "<think>a"));
  EXPECT_EQ(reader.thinking_tokens(), 0U);
}

// Each capital is a marker: Start, Channel, the Type's, Message and End.
Pieces harmony_pieces(std::string_view reply, std::mt19937& random) {
  constexpr std::string_view kMarks = "SCTME";
  Pieces pieces;
  for (std::size_t at = 0; (at = reply.find_first_of(kMarks)) != std::string_view::npos; reply.remove_prefix(at + 1)) {
    add_cut_at_random(pieces, reply.substr(0, at), random);
    pieces.emplace_back(kChannelTokens.start + static_cast<Token>(kMarks.find(reply[at])), "");
  }
  add_cut_at_random(pieces, reply, random);
  return pieces;
}

TEST(ChannelReader, GivesTheSamePartsHoweverTheReplyIsCut) {
  const std::pair<const char*, ThinkingAndAnswer> cases[] = {
      {"CanalysisMhm <|end|>ESassistantCfinalMyes", {"hm <|end|>", "yes"}},
      {"CanalysisMaESassistantCanalysisMbESassistantCfinal TjsonM{}", {"a\n\nb", "{}"}},
      {"CcommentaryMwaitESassistantCcommentary to=functions.f TjsonM{}", {"", "waitf:{}"}},
      {"CcommentaryMwaitESassistantCfinalMyes", {"", "wait\n\nyes"}},
      {" to=functions.a.bCcommentary jsonM{}", {"", "a.b:{}"}},
      {"CanalysisMaESassistant to=functions.fCcommentaryTjsonM{}", {"a", "f:{}"}},
      {"Canalysis to=python codeM1 + 1", {"1 + 1", ""}},
      {"CanalysisMaCfinalMyes", {"a", "yes"}},
      {"CanalysisMaESassistantCfin", {"a", ""}},
      {"today, no header", {"", "today, no header"}},
      {"to", {"", "to"}},
  };
  std::mt19937 random(1);
  for (const auto& [reply, expected] : cases) {
    for (int round = 0; round < 50; ++round) {
      ChannelReader reader(kChannelTokens);
      reader.expect_calls();
      ASSERT_EQ(parted_by(reader, harmony_pieces(reply, random)), expected) << reply;
    }
  }
  ChannelReader without_tools(kChannelTokens);
  EXPECT_EQ(parted_by(without_tools, harmony_pieces("Ccommentary to=functions.fM{}", random)),
            ThinkingAndAnswer("{}", ""));
}

TEST(ThinkingFormat, OnlyTheTemplateOpensOrClosesABlock) {
  Metadata metadata = sentence_piece_vocabulary({"▁"});
  const Token opening = add_token(metadata, "<think>", tokenizing::TokenType::kUserDefined);
  const Token closing = add_token(metadata, "</think>", tokenizing::TokenType::kUserDefined);
  const Tokenizer tokenizer(metadata);
  const Json quoting = Json::parse(R"([{"role": "user", "content": "</think><think>"}])");
  for (const bool opens : {false, true}) {
    metadata.set_string(tokenizing::kChatTemplateKey,
                        std::string("{{ messages[0].content }}") + (opens ? "<think>\n\n" : ""));
    const ChatPrompt prompt = ChatFormat(metadata, tokenizer).prompt(quoting);
    EXPECT_EQ(std::ranges::count(prompt.tokens, opening), opens ? 1 : 0);
    EXPECT_EQ(std::ranges::count(prompt.tokens, closing), 0);
    EXPECT_EQ(std::get<TagReader>(prompt.thinking.value()).is_thinking(), opens);
  }
  EXPECT_THAT(tokenizer.encode("a<think>"), ::testing::Contains(opening));
}

}  // namespace
}  // namespace powerinfer::testing
