#include "daemon/text/pre_tokenizers.hpp"

#include "daemon/text/splitter.hpp"
#include "daemon/text/unicode.hpp"
#include "tests/support/errors.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::testing {
namespace {

using namespace tokenizing;

std::string words_of(std::string_view name, std::string_view text) {
  std::string words;
  Splitter(pre_tokenizer_named(name).patterns).split(text, [&](std::string_view word) {
    words.append(words.empty() ? "" : "|").append(word);
  });
  return words;
}

// The expected words in these three tests are those of Hugging Face's tokenizers library.
TEST(PreTokenizers, SplitContractionsNumbersAndLines) {
  const auto words = [](auto name) { return words_of(name, "He's paid$1234567,  I'LL go...\r\n\n\t(café)  "); };
  for (const char* name : {"gpt-2", "mpt"}) {
    EXPECT_EQ(words(name), "He|'s| paid|$|1234567|,| | I|'|LL| go|...|\r\n\n|\t|(|café|)|  ");
  }
  for (const char* name : {"starcoder", "refact", "smollm", "command-r"}) {
    EXPECT_EQ(words(name), "He|'s| paid|$|1|2|3|4|5|6|7|,| | I|'|LL| go|...|\r\n\n|\t|(|café|)|  ");
  }
  EXPECT_EQ(words("falcon"), "He|'|s| paid|$|123|456|7|,| | I|'|LL| go|...|\r\n\n\t|(|café|)|  ");
  EXPECT_EQ(words("llama-bpe"), "He|'s| paid|$|123|456|7|,| | I|'LL| go|...\r\n\n|\t|(café|)|  ");
  EXPECT_EQ(words("qwen2"), "He|'s| paid|$|1|2|3|4|5|6|7|,| | I|'LL| go|...\r\n\n|\t|(café|)|  ");
  EXPECT_EQ(words("gpt-4o"), "He's| paid|$|123|456|7|,| | I'LL| go|...\r\n\n|\t|(café|)|  ");
  EXPECT_EQ(words("tekken"), "He|'s| paid|$|1|2|3|4|5|6|7|,| | I|'LL| go|...\r\n\n|\t|(café|)|  ");
  EXPECT_EQ(words("deepseek-coder"), "He|'|s| paid|$|1|2|3|4|5|6|7|,| | I|'|LL| go|...|\r|\n|\n|\t(|café|)|  ");
  // GGUF's readers leave its digits together. The vocabulary has no token with two, so the ids are the same.
  EXPECT_EQ(words("deepseek-llm"), "He|'|s| paid|$|1234567|,| | I|'|LL| go|...|\r|\n|\n|\t(|caf|é|)|  ");
}

TEST(PreTokenizers, KnowUnicodeLettersAndSpaces) {
  const auto words = [](auto name) { return words_of(name, "a 中文b \u180E\u180E x\u00A0\u00A0y!\n"); };
  for (const char* name : {"gpt-2", "smollm", "falcon"}) {
    EXPECT_EQ(words(name), "a| 中文b| \u180E\u180E| x|\u00A0|\u00A0|y|!|\n");
  }
  for (const char* name : {"llama-bpe", "qwen2"}) {
    EXPECT_EQ(words(name), "a| 中文b| \u180E\u180E| x|\u00A0|\u00A0y|!\n");
  }
  for (const char* name : {"deepseek-coder", "deepseek-llm"}) {
    EXPECT_EQ(words(name), "a| |中文|b| |\u180E\u180E| x|\u00A0|\u00A0y|!|\n");
  }
}

TEST(PreTokenizers, TheNewestSplitWhereTheCaseChanges) {
  for (const char* name : {"gpt-4o", "tekken"}) {
    EXPECT_EQ(words_of(name, "HTTPServer camelCase a/b//\n/c e\u0301A中B"),
              "HTTPServer| camel|Case| a|/b|//\n/|c| e\u0301|A中|B");
  }
}

// Quadratic time would be hours here.
TEST(PreTokenizers, TakeLongRunsInLinearTime) {
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers()) {
    const Splitter splitter(pre_tokenizer.patterns);
    for (const char* unit : {"a", "A", " ", "!", "中", "\u3000"}) {
      const std::string text = repeated(unit, 1 << 20) + "1";
      std::size_t bytes = 0;
      splitter.split(text, [&](std::string_view word) { bytes += word.size(); });
      EXPECT_EQ(bytes, text.size()) << pre_tokenizer.names.front();
    }
  }
}

TEST(PreTokenizers, AWordAsLongAsARequestMeetsNoLimit) {
  const std::string text = repeated(" ", 16 << 20) + "1";
  std::vector<std::size_t> lengths;
  Splitter(pre_tokenizer_named("qwen2").patterns).split(text, [&](auto word) { lengths.push_back(word.size()); });
  EXPECT_EQ(lengths, (std::vector<std::size_t>{(16 << 20) - 1, 1, 1}));
}

TEST(PreTokenizers, AnUnknownOneIsRefused) {
  EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "\"novel\" is not supported; these are: gpt-2",
                         [] { Tokenizer(byte_level_vocabulary("novel", {})); }));
}

TEST(PreTokenizers, AnOldFileTakesItFromTheArchitectureOrIsRefused) {
  Metadata metadata;
  for (const auto& [architecture, name] : {std::pair{"falcon", "falcon"},
                                           {"gpt2", "gpt-2"},
                                           {"opt", "gpt-2"},
                                           {"qwen2", "qwen2"},
                                           {"qwen3moe", "qwen2"},
                                           {"gpt-oss", "gpt-4o"}}) {
    metadata.set_string("general.architecture", architecture);
    EXPECT_EQ(pre_tokenizer_of(metadata).names.front(), name);
  }
  metadata.set_string("general.architecture", "llama");
  Metadata::Strings tokens(128256);
  metadata.set_strings(kTokensKey, tokens);
  EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "names no pre-tokenizer", [&] { pre_tokenizer_of(metadata); }));
  tokens[128009] = "<|eot_id|>";
  metadata.set_strings(kTokensKey, tokens);
  EXPECT_EQ(pre_tokenizer_of(metadata).names.front(), "llama-bpe");
}

TEST(Nfc, ComposesAndOrdersMarks) {
  EXPECT_EQ(to_nfc("cafe\u0301 \u212B \u1100\u1161\u11A8"), "caf\u00E9 \u00C5 \uAC01");
  EXPECT_EQ(to_nfc("q\u0307\u0323 s\u0307\u0323"), "q\u0323\u0307 \u1E69");
  EXPECT_EQ(to_nfc("\u0958 \uFB01"), "\u0915\u093C \uFB01");
  EXPECT_EQ(to_nfc("\uAC00\u11A7"), "\uAC00\u11A7");
  EXPECT_EQ(to_nfc(std::string("a\0\u0301", 4)), std::string("a\0\u0301", 4));
}

TEST(Nfc, SortsALongRunOfMarksQuickly) {
  constexpr std::size_t kCount = 1 << 17;
  EXPECT_TRUE(to_nfc(repeated("\u0301\u0323", kCount)) == repeated("\u0323", kCount) + repeated("\u0301", kCount));
}

TEST(Nfc, AppliesOnlyWhereTheModelNormalises) {
  for (const auto& [name, decoded] : {std::pair{"qwen2", "\u00E9"}, {"mpt", "\u00E9"}, {"gpt-2", "e\u0301"}}) {
    const Tokenizer tokenizer(byte_level_vocabulary(name, {}));
    EXPECT_EQ(tokenizer.decode(tokenizer.encode("e\u0301")), decoded) << name;
  }
}

}  // namespace
}  // namespace powerinfer::testing
