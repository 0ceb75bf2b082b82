#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <thread>

#include "tests/support/errors.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::testing {
namespace {

using namespace tokenizing;

std::string random_word(std::mt19937& random, std::string_view letters, std::size_t length) {
  std::string word;
  while (word.size() < length) word += letters[random() % letters.size()];
  return word;
}

// The definition of BPE: join the leftmost pair that comes first in `order`, until none is listed.
std::string merged_slowly(std::string_view word, const Metadata::Strings& order, const std::string& separator) {
  std::vector<std::string> symbols;
  for (const char letter : word) symbols.push_back(letter == ' ' ? "▁" : std::string(1, letter));
  while (true) {
    auto best = order.end();
    std::size_t best_at = 0;
    for (std::size_t at = 1; at < symbols.size(); ++at) {
      const auto found = std::find(order.begin(), best, symbols[at - 1] + separator + symbols[at]);
      if (found != best) std::tie(best, best_at) = std::pair(found, at);
    }
    if (best == order.end()) break;
    symbols[best_at - 1] += symbols[best_at];
    symbols.erase(symbols.begin() + static_cast<std::ptrdiff_t>(best_at));
  }
  std::string result;
  for (const std::string& symbol : symbols) result.append(result.empty() ? "" : " ").append(symbol);
  return result;
}

// Grows `tokens` by joining random pairs of them, and returns the pairs.
Metadata::Strings random_merges(std::mt19937& random, Metadata::Strings& tokens, std::size_t count) {
  Metadata::Strings merges;
  while (merges.size() < count) {
    const std::string left = tokens[random() % tokens.size()];
    const std::string right = tokens[random() % std::min<std::size_t>(tokens.size(), 5)];
    if (std::ranges::find(tokens, left + right) != tokens.end()) continue;
    tokens.push_back(left + right);
    merges.push_back(fmt::format("{} {}", left, right));
  }
  return merges;
}

TEST(Merging, FollowsTheDefinitionOnRandomVocabularies) {
  std::mt19937 random(1);
  for (std::size_t round = 0; round < 40; ++round) {
    Metadata::Strings tokens{"a", "b", "c"};
    Metadata::Strings merges = random_merges(random, tokens, 1 + round);
    std::ranges::shuffle(merges, random);
    Metadata::Strings pieces{"a", "b", "▁"};
    random_merges(random, pieces, 1 + round);
    std::ranges::shuffle(pieces, random);
    const Tokenizer byte_level(byte_level_vocabulary("gpt-2", merges));
    const Tokenizer sentence_piece(sentence_piece_vocabulary(pieces));
    for (std::size_t length = 1; length < 24; ++length) {
      const std::string word = random_word(random, "abc", length);
      ASSERT_EQ(spelt(byte_level, word), merged_slowly(word, merges, " "));
      const std::string text = random_word(random, "ab ", length);
      ASSERT_EQ(spelt(sentence_piece, text), merged_slowly(" " + text, pieces, ""));
    }
  }
}

TEST(Merging, EqualScoresGoLeftToRightAndSignsAreOrdered) {
  const auto encoded = [](double ab, double bc) {
    Metadata metadata = sentence_piece_vocabulary({"▁", "a", "b", "c"});
    add_token(metadata, "bc", TokenType::kNormal, bc);
    add_token(metadata, "ab", TokenType::kNormal, ab);
    return spelt(Tokenizer(metadata), "abc");
  };
  EXPECT_EQ(encoded(-1, -1), "▁ ab c");
  EXPECT_EQ(encoded(-0.0, 0), "▁ ab c");
  EXPECT_EQ(encoded(-1, 1), "▁ a bc");
  EXPECT_EQ(encoded(1, 2), "▁ a bc");
}

TEST(Merging, Llama3TakesAWordThatIsATokenWhole) {
  for (const auto& [name, expected] : {std::pair{"llama-bpe", "abc Ġ ab c"}, {"dbrx", "ab c Ġ ab c"}}) {
    Metadata metadata = byte_level_vocabulary(name, {"a b"});
    add_token(metadata, "abc", TokenType::kNormal);
    EXPECT_EQ(spelt(Tokenizer(metadata), "abc abc"), expected);
  }
}

// Quadratic time would be minutes here.
TEST(Merging, TakesALongWord) {
  constexpr std::size_t kLength = 1 << 17;
  const Tokenizer byte_level(byte_level_vocabulary("gpt-2", {"a a", "aa aa"}));
  EXPECT_EQ(byte_level.encode(repeated("a", kLength)).size(), kLength / 4);
  const Tokenizer sentence_piece(sentence_piece_vocabulary({"▁", "▁▁"}));
  EXPECT_EQ(sentence_piece.encode(repeated(" ", kLength - 1), {.add_special = false}).size(), kLength / 2);
}

Metadata chat_vocabulary() {
  Metadata metadata = byte_level_vocabulary("gpt-2", {"h i", "Ġ hi"});
  add_token(metadata, "<|im_end|>", TokenType::kControl);
  add_token(metadata, "<t>", TokenType::kUserDefined);
  add_token(metadata, "<t>>", TokenType::kControl);
  return metadata;
}

TEST(AddedTokens, ControlTokensNeedParseSpecialAndUserDefinedOnesDoNot) {
  const Tokenizer tokenizer(chat_vocabulary());
  EXPECT_EQ(spelt(tokenizer, "hi<|im_end|><t>><t", true), "hi <|im_end|> <t>> < t");
  EXPECT_EQ(spelt(tokenizer, "hi<|im_end|><t>><t"), "hi < | i m _ e n d | > <t> > < t");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("hi<|im_end|><t>", {.parse_special = true})), "hi<t>");
}

TEST(AddedTokens, AControlTokenMustLieWhollyInTrustedParts) {
  const Tokenizer tokenizer(chat_vocabulary());
  const auto encoded = [&](std::vector<TextPart> parts) { return spelt(tokenizer, tokenizer.encode_parts(parts)); };
  EXPECT_EQ(encoded({{"<|im_", true}, {"", false}, {"end|>", true}}), "<|im_end|>");
  EXPECT_EQ(encoded({{"<|im_end|", true}, {">", false}}), "< | i m _ e n d | >");
  EXPECT_EQ(encoded({{"<", false}, {"|im_end|>", true}}), "< | i m _ e n d | >");
  EXPECT_EQ(encoded({{"<|im", true}, {"_", false}, {"end|>", true}}), "< | i m _ e n d | >");
  EXPECT_EQ(encoded({{" ", true}, {"h", false}, {"i<|im_end|>", true}}), "Ġhi <|im_end|>");
  EXPECT_EQ(encoded({}), "");
}

TEST(AddedTokens, MergingNeverMakesAControlToken) {
  Metadata byte_level = byte_level_vocabulary("llama-bpe", {"< >"});
  Metadata::Integers types = *byte_level.integers(kTypesKey);
  types.back() = static_cast<int>(TokenType::kControl);
  byte_level.set_integers(kTypesKey, types);
  EXPECT_EQ(spelt(Tokenizer(byte_level), "<>"), "< >");
  EXPECT_EQ(spelt(Tokenizer(sentence_piece_vocabulary({"▁", "<", "s", ">", "<s"})), "<s>"), "▁ <s >");
}

TEST(AddedTokens, MistypedControlTokensAndPaddingStayOutOfText) {
  Metadata metadata = byte_level_vocabulary("gpt-2", {});
  const Token padding = add_token(metadata, "[PAD256]", TokenType::kUserDefined);
  add_token(metadata, "<|a|>", TokenType::kUserDefined);
  add_token(metadata, "", TokenType::kUserDefined);
  add_token(metadata, "\xC3", TokenType::kUserDefined);
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(spelt(tokenizer, "<|a|>é"), "< | a | > Ã ©");
  EXPECT_EQ(spelt(tokenizer, "<|a|>[PAD256]", true), "<|a|> [ P A D 2 5 6 ]");
  EXPECT_EQ(tokenizer.piece(padding), "");
}

TEST(AddedTokens, CanSwallowWhiteSpace) {
  Metadata metadata = byte_level_vocabulary("gpt-2", {});
  metadata.set_integers(kStripLeftKey, {add_token(metadata, "<l>", TokenType::kControl)});
  metadata.set_integers(kStripRightKey, {add_token(metadata, "<r>", TokenType::kControl)});
  EXPECT_EQ(spelt(Tokenizer(metadata), "a \u3000<l> <r>\u00A0\nb", true), "a <l> Ġ <r> b");
  Metadata phi3 = sentence_piece_vocabulary({"▁", "a"});
  phi3.set_string("general.architecture", "phi3");
  add_token(phi3, "<|user|>", TokenType::kControl);
  EXPECT_EQ(spelt(Tokenizer(phi3), "<|user|>\na<s> a", true), "<|user|> ▁ a <s> ▁ ▁ a");
}

TEST(AddedTokens, HundredsOfThemInALongText) {
  Metadata metadata = byte_level_vocabulary("gpt-2", {});
  std::string all;
  std::vector<Token> expected;
  for (int index = 0; index < 300; ++index) {
    const std::string spelling = fmt::format("<|reserved_{}|>", index);
    all += spelling;
    expected.push_back(add_token(metadata, spelling, TokenType::kControl));
  }
  const std::vector<Token> tokens = Tokenizer(metadata).encode(repeated(all, 50), {.parse_special = true});
  ASSERT_EQ(tokens.size(), 50 * expected.size());
  EXPECT_TRUE(std::equal(expected.rbegin(), expected.rend(), tokens.rbegin()));
}

TEST(SentencePiece, PutsASpaceBeforeEachStretchAsTheFileSays) {
  Metadata metadata = sentence_piece_vocabulary({"▁a", "▁", "a"});
  const auto encoded = [&] { return spelt(Tokenizer(metadata), "a</s>a</s> a", true); };
  EXPECT_EQ(encoded(), "▁a </s> ▁a </s> ▁ ▁a");
  metadata.set_string(kPrependSchemeKey, "always");
  EXPECT_EQ(encoded(), "▁a </s> ▁a </s> ▁a");
  metadata.set_string(kPrependSchemeKey, "first");
  EXPECT_EQ(encoded(), "▁a </s> a </s> ▁a");
  metadata.set_flag(kAddSpaceKey, false);
  EXPECT_EQ(encoded(), "a </s> a </s> ▁a");
  EXPECT_FALSE(Tokenizer(metadata).adds_space_prefix());
}

TEST(SentencePiece, APieceKeepsItsSpaceAndDecodingDropsTheFirst) {
  const Tokenizer tokenizer(sentence_piece_vocabulary({"▁a", "▁", "a"}));
  const std::vector<Token> tokens = tokenizer.encode("a aé");
  EXPECT_EQ(spelt(tokenizer, tokens), "<s> ▁a ▁a <0xC3> <0xA9>");
  EXPECT_EQ(tokenizer.piece(tokens[0]), "");
  EXPECT_EQ(tokenizer.piece(tokens[1]), " a");
  EXPECT_EQ(tokenizer.piece(tokens[3]), "\xC3");
  EXPECT_EQ(tokenizer.decode(tokens), "a aé");
}

TEST(Tokenizer, RandomTextComesBackOnSeveralThreadsAtOnce) {
  const std::vector<std::string> bits{" ", "  ", "\n", "a", "hi", "<t>", "<|im_end|>", "<s>", "é", "🦙", "7", {'\0'}};
  Metadata sentence_piece = sentence_piece_vocabulary({"▁", "a", "▁a", "▁▁"});
  add_token(sentence_piece, "<t>", TokenType::kUserDefined);
  for (const Metadata& metadata : {chat_vocabulary(), sentence_piece}) {
    const Tokenizer tokenizer(metadata);
    const auto check = [&](unsigned seed) {
      std::mt19937 random(seed);
      for (int round = 0; round < 300; ++round) {
        std::string text;
        for (auto count = random() % 10; count > 0; --count) text += bits[random() % bits.size()];
        const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = false});
        ASSERT_EQ(tokenizer.decode(tokens), text);
        const std::string_view view = text;
        const std::size_t cut = random() % (text.size() + 1);
        const std::vector<TextPart> parts{{view.substr(0, cut), false}, {view.substr(cut), false}};
        ASSERT_EQ(tokenizer.encode_parts(parts), tokens);
      }
    };
    std::thread other(check, 1);
    check(2);
    other.join();
  }
}

TEST(Tokenizer, AddsBosOnceAndEosWhenAsked) {
  Metadata metadata = sentence_piece_vocabulary({"▁a", "▁", "a"});
  const auto encoded = [&](std::string_view text) {
    const Tokenizer tokenizer(metadata);
    return spelt(tokenizer, tokenizer.encode(text, {.parse_special = true}));
  };
  EXPECT_EQ(encoded(""), "<s>");
  EXPECT_EQ(encoded("<s>a"), "<s> ▁a");
  metadata.set_flag(kAddBosKey, false);
  metadata.set_flag(kAddEosKey, true);
  EXPECT_EQ(encoded("a"), "▁a </s>");
  for (const auto& [name, adds] : {std::pair{"llama-bpe", true}, {"gpt-2", false}}) {
    metadata = byte_level_vocabulary(name, {});
    metadata.set_integer(kBosKey, add_token(metadata, "<b>", TokenType::kControl));
    EXPECT_EQ(encoded("a"), adds ? "<b> a" : "a");
  }
}

TEST(Tokenizer, EndsAtNamedListedAndWellKnownTokens) {
  Metadata metadata = chat_vocabulary();
  add_token(metadata, "</s>", TokenType::kNormal);
  metadata.set_integer(kEosKey, add_token(metadata, "<eos>", TokenType::kNormal));
  metadata.set_integer(kEotKey, add_token(metadata, "<eot>", TokenType::kUserDefined));
  metadata.set_integer(kEomKey, add_token(metadata, "<eom>", TokenType::kControl));
  metadata.set_integers(kEndTokensKey, {'\n', *metadata.integer(kEosKey)});
  metadata.set_integers(kEosListKey, {add_token(metadata, "<listed>", TokenType::kNormal)});
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(spelt(tokenizer, std::vector(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end())),
            "Ċ <|im_end|> <eos> <eot> <eom> <listed>");
  EXPECT_EQ(tokenizer.piece(*tokenizer.eos()), "");
  EXPECT_EQ(spelt(tokenizer, "\n<eot>"), "Ċ < e o t >");
}

TEST(Tokenizer, AWellKnownEndMayServeOtherwise) {
  const auto ends_of = [](const std::vector<std::string>& markers) {
    Metadata metadata = byte_level_vocabulary("gpt-4o", {});
    for (const std::string& marker : markers) add_token(metadata, marker, TokenType::kUserDefined);
    const Tokenizer tokenizer(metadata);
    return spelt(tokenizer, std::vector(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()));
  };
  EXPECT_EQ(ends_of({"</s>", "<|end|>"}), "</s> <|end|>");
  EXPECT_EQ(ends_of({"<|end|>", "<|return|>", "<|call|>"}), "<|return|> <|call|>");
  EXPECT_EQ(ends_of({"<end_of_turn>", "</s>"}), "<end_of_turn>");
}

TEST(Tokenizer, OldFilesGetDefaults) {
  Metadata metadata = sentence_piece_vocabulary({"▁a", "▁", "a"});
  metadata.erase(kTypesKey);
  metadata.erase(kScoresKey);
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(spelt(tokenizer, tokenizer.encode("a\n")), "<s> ▁a <0x0A>");
  EXPECT_EQ(tokenizer.decode(std::vector<Token>{0, 1, 3 + '\n', 2}), "\n");
  EXPECT_EQ(tokenizer.eos(), 2);

  metadata = byte_level_vocabulary("falcon", {});
  metadata.erase(kTypesKey);
  EXPECT_EQ(Tokenizer(metadata).eos(), std::nullopt);
  Metadata::Strings tokens = *metadata.strings(kTokensKey);
  tokens[11] = "<|endoftext|>";
  metadata.set_strings(kTokensKey, tokens);
  EXPECT_EQ(Tokenizer(metadata).eos(), 11);
}

TEST(Tokenizer, RefusesWhatItCannotRepresent) {
  Metadata metadata = byte_level_vocabulary("gpt-2", {});
  metadata.set_strings(kTokensKey, {"a", "▁", "Ã"});
  metadata.erase(kTypesKey);
  for (const char* model : {"gpt2", "llama"}) {
    metadata.set_string(kModelKey, model);
    const Tokenizer tokenizer(metadata);
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "U+00E9", [&] { tokenizer.encode("aé"); }));
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "not UTF-8 at byte 1", [&] { tokenizer.encode("a\xFF"); }));
    for (const Token token : {-1, 3}) {
      EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "from 0 to 2", [&] { tokenizer.decode({&token, 1}); }));
      EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "from 0 to 2", [&] { tokenizer.spelling(token); }));
    }
  }
}

TEST(Tokenizer, RefusesDamagedMetadata) {
  const auto refused = [](ErrorKind kind, std::string_view words, const std::function<void(Metadata&)>& damage) {
    Metadata metadata = byte_level_vocabulary("gpt-2", {"a b"});
    damage(metadata);
    return fails_with(kind, words, [&] { const Tokenizer tokenizer(metadata); });
  };
  constexpr ErrorKind kBad = ErrorKind::kBadModel;
  constexpr ErrorKind kUnsupported = ErrorKind::kUnsupportedModel;
  for (const char* key : {kModelKey, kTokensKey, kMergesKey}) {
    EXPECT_TRUE(refused(kBad, key, [&](Metadata& m) { m.erase(key); }));
  }
  EXPECT_TRUE(refused(kBad, "empty", [](Metadata& m) { m.set_strings(kTokensKey, {}); }));
  EXPECT_TRUE(refused(kBad, "1 items for 257", [](Metadata& m) { m.set_integers(kTypesKey, {1}); }));
  EXPECT_TRUE(refused(kBad, "unknown type 9", [](Metadata& m) { add_token(m, "x", TokenType{9}); }));
  EXPECT_TRUE(refused(kBad, "merge 0", [](Metadata& m) { m.set_strings(kMergesKey, {""}); }));
  EXPECT_TRUE(refused(kBad, "token 257", [](Metadata& m) { m.set_integer(kEosKey, 257); }));
  EXPECT_TRUE(refused(kBad, "token -1", [](Metadata& m) { m.set_integers(kEndTokensKey, {-1}); }));
  EXPECT_TRUE(refused(kBad, kAddBosKey, [](Metadata& m) { m.set_flag(kAddBosKey, true); }));
  EXPECT_TRUE(refused(kBad, kScoresKey, [](Metadata& m) {
    m.set_string(kModelKey, "llama");
    m.set_reals(kScoresKey, {1});
  }));
  EXPECT_TRUE(refused(kUnsupported, "bert", [](Metadata& m) { m.set_string(kModelKey, "bert"); }));
  EXPECT_TRUE(refused(kUnsupported, "the limit is 512",
                      [](Metadata& m) { add_token(m, repeated("a", 513), TokenType::kControl); }));
}

}  // namespace
}  // namespace powerinfer::testing
