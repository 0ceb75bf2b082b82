#include <gmock/gmock.h>

#include <iterator>
#include <sstream>

#include "tests/support/files.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::testing {
namespace {

class PublicVectors : public ::testing::TestWithParam<const char*> {};

TEST_P(PublicVectors, EncodeExactlyAndDecodeBack) {
  const std::string name = std::string("vocab/ggml-vocab-") + GetParam() + ".gguf";
  const auto path = public_data(name);
  if (!path) GTEST_SKIP() << "POWERINFER_TEST_DATA has no " << name;
  const Tokenizer tokenizer(metadata_of(*path));
  const std::string inputs = read_file(path->string() + ".inp");
  std::istringstream outputs(read_file(path->string() + ".out"));
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  std::size_t at = 0;
  int count = 0;
  for (std::string line; std::getline(outputs, line); ++count) {
    const std::string text = inputs.substr(at, inputs.find(kSeparator, at) - at);
    at += text.size() + kSeparator.size();
    std::istringstream ids(line);
    const std::vector<Token> expected(std::istream_iterator<Token>(ids), {});
    EXPECT_EQ(tokenizer.encode(text, {.add_special = false}), expected) << text;
    EXPECT_EQ(tokenizer.decode(expected), text);
  }
  EXPECT_EQ(at, inputs.size());
  EXPECT_GE(count, 46);
}

INSTANTIATE_TEST_SUITE_P(All, PublicVectors,
                         ::testing::Values("llama-spm", "phi-3", "gpt-2", "falcon", "starcoder", "deepseek-coder",
                                           "llama-bpe", "qwen2"));

TEST(GoldenVocabularies, CarryAnyText) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(golden_path(""))) {
    if (file.path().extension() != ".gguf") continue;
    ++count;
    const Tokenizer tokenizer(metadata_of(file.path()));
    constexpr std::string_view kText = " Why is the w300 sky\nblue? 🦙";
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(kText)), kText) << file.path();
    EXPECT_EQ(tokenizer.adds_bos(), tokenizer.adds_space_prefix()) << file.path();
    EXPECT_THAT(std::vector(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()), ::testing::ElementsAre(2));
  }
  EXPECT_GE(count, 8);
}

}  // namespace
}  // namespace powerinfer::testing
