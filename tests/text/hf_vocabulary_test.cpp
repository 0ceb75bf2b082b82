#include "daemon/text/hf_vocabulary.hpp"

#include <algorithm>
#include <array>

#include "daemon/text/spelling.hpp"
#include "protocol/json.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::testing {
namespace {

using namespace tokenizing;

constexpr std::string_view kByteLevelJson = R"({
  "added_tokens": [{"id": 5, "content": "<|endoftext|>", "special": true},
                   {"id": 6, "content": "<t>", "special": false, "rstrip": true}],
  "normalizer": null,
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "post_processor": {"type": "ByteLevel"},
  "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4}, "merges": ["a b", ["Ġ", "ab"]]}})";

constexpr std::string_view kSentencePieceJson = R"({
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": ["a a", "▁ a", "▁a a"],
            "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "<0x0A>": 3, "▁": 4, "a": 5, "▁a": 6, "aa": 7, "▁aa": 8}}})";

constexpr std::string_view kBosTemplate = R"({"type": "Sequence", "processors": [{"type": "ByteLevel"},
  {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}, {"Sequence": {"id": "A"}}],
   "special_tokens": {"x": {"ids": [5]}}}]})";

class HfVocabulary : public ::testing::Test {
 protected:
  static constexpr std::size_t kRows = 10;

  void write(std::string_view name, std::string_view content) {
    const auto names = vocabulary_file_names();
    EXPECT_NE(std::ranges::find(names, name), names.end()) << name << " would not be downloaded";
    write_file(folder_ / name, content);
  }

  // Writes tokenizer.json, with some members replaced.
  void write_tokenizer(std::string_view base, const std::vector<std::pair<std::string, std::string_view>>& changes) {
    Json file = Json::parse(base);
    for (const auto& [key, value] : changes) file.set(key, Json::parse(value));
    write("tokenizer.json", file.dump());
  }

  Metadata convert(std::size_t rows = kRows) const {
    Metadata metadata;
    add_vocabulary(folder_.path(), rows, metadata);
    return metadata;
  }

  std::string encoded(std::string_view text) const {
    const Tokenizer tokenizer(convert());
    return spelt(tokenizer, tokenizer.encode(text, {.parse_special = true}));
  }

  ::testing::AssertionResult refused(ErrorKind kind, std::string_view words) const {
    return fails_with(kind, words, [this] { convert(); });
  }

  TemporaryFolder folder_;
};

TEST_F(HfVocabulary, ReadsTokenizerJsonAndPadsIt) {
  write("tokenizer.json", kByteLevelJson);
  const Metadata metadata = convert(8);
  EXPECT_EQ(metadata.string(kModelKey), "gpt2");
  EXPECT_EQ(metadata.string(kPreKey), "gpt-2");
  EXPECT_EQ(*metadata.strings(kTokensKey),
            (Metadata::Strings{"a", "b", "Ġ", "ab", "Ġab", "<|endoftext|>", "<t>", "[PAD7]"}));
  EXPECT_EQ(*metadata.integers(kTypesKey), (Metadata::Integers{1, 1, 1, 1, 1, 3, 4, 5}));
  EXPECT_EQ(*metadata.strings(kMergesKey), (Metadata::Strings{"a b", "Ġ ab"}));
  EXPECT_EQ(metadata.integer(kEosKey), 5);
  EXPECT_FALSE(metadata.contains(kChatTemplateKey));
  EXPECT_EQ(encoded("ab ab<t> a<|endoftext|>"), "ab Ġab <t> a <|endoftext|>");
}

TEST_F(HfVocabulary, LeavesOutOnlyAddedTokensThatTheEmbeddingLacks) {
  write("tokenizer.json", kByteLevelJson);
  EXPECT_EQ(convert(6).strings(kTokensKey)->back(), "<|endoftext|>");
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "token 4, but the embedding has 4 rows", [&] { convert(4); }));
  EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "the limit", [&] { convert(std::size_t{1} << 40); }));
}

std::string split_step(std::string_view pattern) {
  return fmt::format(R"({{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": {}}}}})",
                     Json(pattern).dump());
}

TEST_F(HfVocabulary, RecognisesPreTokenizersByTheirSteps) {
  const auto recognised = [&](const std::string& steps, bool nfc, bool ignore_merges = false) {
    Json model = Json::parse(kByteLevelJson)["model"];
    write_tokenizer(kByteLevelJson, {{"pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [)" + steps + "]}"},
                                     {"normalizer", nfc ? R"({"type": "NFC"})" : "null"},
                                     {"model", model.set("ignore_merges", ignore_merges).dump()}});
    return convert().string(kPreKey);
  };
  const std::string bytes = R"({"type": "ByteLevel", "add_prefix_space": false})";
  const std::string only_bytes = R"(,{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})";
  const std::string digit = R"({"type": "Digits", "individual_digits": true})";
  const auto modern = [&](const std::string& numbers) {
    return split_step(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + numbers +
                      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)") +
           only_bytes;
  };
  EXPECT_EQ(recognised(bytes, true), "mpt");
  EXPECT_EQ(recognised(digit + "," + bytes, false), "smollm");
  EXPECT_EQ(recognised(modern(R"(\p{N})"), true), "qwen2");
  EXPECT_EQ(recognised(modern(R"(\p{N}{1,3})"), false, true), "llama-bpe");
  EXPECT_EQ(recognised(modern(R"(\p{N}{1,3})"), false), "smaug-bpe");
  const std::string only_matches = replace_all(modern(R"(\p{N})"), R"("Isolated")", R"("Removed", "invert": true)");
  EXPECT_EQ(recognised(only_matches, false), "stablelm2");
  EXPECT_EQ(recognised(R"({"type": "Punctuation", "behavior": "Contiguous"},)" + bytes + R"(,{"type": "Digits"},)" +
                           split_step("[0-9][0-9][0-9]"),
                       false),
            "falcon");
  EXPECT_EQ(recognised(split_step("[\r\n]") + "," + split_step(R"(\s?\p{L}+)") + "," + split_step(R"(\s?\p{P}+)") +
                           "," + split_step("[一-龥ࠀ-一가-\uD7FF]+") + "," + digit + only_bytes,
                       false),
            "deepseek-coder");
  const auto by_case = [&](const std::string& contractions, const std::string& numbers) {
    const std::string upper = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                      lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return split_step(fmt::format("{0}*{1}+{2}|{0}+{1}*{2}|{3}", upper, lower, contractions, numbers) +
                      R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)") +
           only_bytes;
  };
  EXPECT_EQ(recognised(by_case("", R"(\p{N})"), false, true), "tekken");
  for (const bool ignore_merges : {false, true}) {
    EXPECT_EQ(recognised(by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", R"(\p{N}{1,3})"), false, ignore_merges), "gpt-4o");
  }
  const std::string two_steps = bytes + "," + digit;
  for (const std::string& steps : {modern(R"(\p{N}{1,2})"), two_steps, only_bytes.substr(1),
                                   std::string(R"({"type": "ByteLevel", "add_prefix_space": true})")}) {
    EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "pre-tokenizer", [&] { recognised(steps, false); })) << steps;
  }
}

TEST_F(HfVocabulary, RefusesOtherPipelines) {
  const std::vector<std::array<const char*, 3>> cases{
      {"normalizer", R"({"type": "Lowercase"})", "Lowercase"},
      {"model", R"({"type": "Unigram"})", "Unigram"},
      {"model", R"({"type": "BPE", "end_of_word_suffix": "</w>"})", "end_of_word_suffix"},
      {"pre_tokenizer", R"({"type": "Whitespace"})", "Whitespace"},
      {"post_processor", R"({"type": "RobertaProcessing"})", "RobertaProcessing"},
      {"added_tokens", R"([{"id": 5, "content": "x", "single_word": true}])", "single_word"}};
  for (const auto& [key, value, words] : cases) {
    write_tokenizer(kByteLevelJson, {{key, value}});
    EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, words));
  }
}

TEST_F(HfVocabulary, TakesBosFromThePostProcessorBeforeTheSettings) {
  write_tokenizer(kByteLevelJson, {{"post_processor", kBosTemplate}});
  write("tokenizer_config.json", R"({"add_bos_token": false, "bos_token": null})");
  EXPECT_EQ(encoded("a"), "<|endoftext|> a");
  write("tokenizer.json", kByteLevelJson);
  EXPECT_EQ(encoded("a"), "a");
  write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": {"content": "<t>"}})");
  EXPECT_EQ(encoded("a"), "<t> a");
  write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<lost>"})");
  EXPECT_TRUE(refused(ErrorKind::kBadModel, "add_bos_token"));
}

TEST_F(HfVocabulary, CollectsTheEndTokens) {
  write("tokenizer.json", kByteLevelJson);
  write("config.json", R"({"bos_token_id": 50256, "eos_token_id": 6})");
  EXPECT_EQ(convert().integer(kEosKey), 6);
  EXPECT_FALSE(convert().contains(kBosKey));
  write("special_tokens_map.json", R"({"eos_token": "<|endoftext|>", "pad_token": "a"})");
  write("generation_config.json", R"({"eos_token_id": [1, 6]})");
  const Tokenizer tokenizer(convert());
  EXPECT_EQ(tokenizer.eos(), 5);
  EXPECT_TRUE(std::ranges::equal(tokenizer.end_tokens(), std::array{1, 5, 6}));
  EXPECT_EQ(spelt(tokenizer, "ba"), "b a");
}

TEST_F(HfVocabulary, FindsTheChatTemplate) {
  write("tokenizer.json", kByteLevelJson);
  write("tokenizer_config.json", R"({"model_max_length": 1000000000000000019884624838656, "chat_template": "one"})");
  EXPECT_EQ(convert().string(kChatTemplateKey), "one");
  write("tokenizer_config.json",
        R"({"chat_template": [{"name": "default", "template": "two"}, {"name": "rag", "template": "x"}]})");
  EXPECT_EQ(convert().string(kChatTemplateKey), "two");
  write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "x"}]})");
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "default"));
  write("chat_template.jinja", "\uFEFFthree\r\nlines\r\n");
  EXPECT_EQ(convert().string(kChatTemplateKey), "three\nlines\n");
}

TEST_F(HfVocabulary, ReadsVocabAndMergesAsWindowsSavesThem) {
  write("vocab.json", "\uFEFF{\"#\": 0, \"a\": 1, \"##\": 2, \"</s>\": 3}\r\n");
  write("merges.txt", "\uFEFF#version: 0.2\r\n# #\r\n\r\n");
  write("added_tokens.json", R"({"aaa": 4})");
  write("config.json", R"({"model_type": "opt"})");
  write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "</s>", "eos_token": "</s>"})");
  EXPECT_EQ(encoded("###aaaa</s>"), "</s> ## # aaa a </s>");
  write("tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})");
  EXPECT_EQ(convert().string(kPreKey), "qwen2");
  write("tokenizer_config.json", R"({"tokenizer_class": "NovelTokenizer"})");
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "NovelTokenizer"));
}

TEST_F(HfVocabulary, ReadsSentencePieceFromTokenizerJson) {
  write("tokenizer.json", kSentencePieceJson);
  // "▁aa" is a token, but no merge makes it from "▁" and "aa".
  EXPECT_EQ(encoded("aa a\n</s>a"), "▁ aa ▁a <0x0A> </s> ▁a");
  const Metadata::Reals scores = *convert().reals(kScoresKey);
  EXPECT_GT(scores[7], scores[6]);
  EXPECT_GT(scores[6], scores[8]);
  for (const auto& [scheme, expected] :
       {std::pair{"first", "▁a </s> a"}, {"always", "▁a </s> ▁a"}, {"never", "a </s> a"}}) {
    const std::string step =
        fmt::format(R"({{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}"}})", scheme);
    write_tokenizer(kSentencePieceJson, {{"normalizer", "null"}, {"pre_tokenizer", step}});
    EXPECT_EQ(encoded("a</s>a"), expected);
  }
}

TEST_F(HfVocabulary, GemmaSplitsAtSpacesThatItHasAlreadyMarked) {
  const char* split = R"({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"})";
  const char* marking = R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})";
  write_tokenizer(kSentencePieceJson, {{"normalizer", marking}, {"pre_tokenizer", split}});
  EXPECT_EQ(encoded("aa a"), "aa ▁a");
  write_tokenizer(kSentencePieceJson, {{"normalizer", "null"}, {"pre_tokenizer", split}});
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "MergedWithPrevious"));
}

TEST_F(HfVocabulary, ReadsTokenizerModel) {
  write("tokenizer.model", sentence_piece_file(2, integer_field(4, 0)));
  EXPECT_EQ(encoded("aa</s>a"), "<s> ▁ aa </s> ▁a");
  write(
      "tokenizer_config.json",
      R"({"legacy": false, "add_bos_token": false, "added_tokens_decoder": {"7": {"content": "<x>", "special": true}}})");
  EXPECT_EQ(encoded("a<x>a"), "▁a <x> a");
  write("tokenizer.model", sentence_piece_file(2, integer_field(4, 0) + integer_field(3, 0)));
  EXPECT_EQ(encoded("a"), "a");
  write("tokenizer.model", sentence_piece_file(1, integer_field(4, 0)));
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "unigram"));
  write("tokenizer.model", sentence_piece_file(2, bytes_field(2, "map")));
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "normalises"));
  write("tokenizer.model", sentence_piece_file(2, ""));
  EXPECT_TRUE(refused(ErrorKind::kUnsupportedModel, "repeated spaces"));
}

TEST_F(HfVocabulary, RefusesDamagedFilesByName) {
  EXPECT_TRUE(refused(ErrorKind::kBadModel, "has no tokenizer"));
  const std::string model = sentence_piece_file(2, integer_field(4, 0));
  for (std::size_t length = 0; length < model.size(); ++length) {
    write("tokenizer.model", model.substr(0, length));
    ASSERT_TRUE(refused(ErrorKind::kBadModel, "tokenizer.model: it is cut short")) << length;
  }
  for (const char* content : {"", "{", "[]", "{}", "\xFF", "version https://git-lfs.github.com/spec/v1"}) {
    write("tokenizer.json", content);
    EXPECT_TRUE(refused(ErrorKind::kBadModel, "tokenizer.json: ")) << content;
  }
  for (const char* vocabulary : {R"({"a": -1})", R"({"a": "0"})", R"({"a": 0, "b": 0})", "{}", "[]"}) {
    write_tokenizer(kByteLevelJson, {{"model", fmt::format(R"({{"merges": [], "vocab": {}}})", vocabulary)}});
    EXPECT_TRUE(refused(ErrorKind::kBadModel, "tokenizer.json: ")) << vocabulary;
  }
  write("tokenizer.json", kByteLevelJson);
  std::filesystem::create_directory(folder_ / "tokenizer_config.json");
  EXPECT_TRUE(refused(ErrorKind::kBadModel, "tokenizer_config.json: cannot read"));
}

}  // namespace
}  // namespace powerinfer::testing
