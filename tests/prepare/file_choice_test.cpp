#include "daemon/prepare/file_choice.hpp"

#include "tests/prepare/fixtures.hpp"

namespace powerinfer::testing {
namespace {

Names chosen_files(const Names& paths, const std::string& which = "") {
  std::vector<HubFile> files;
  for (const std::string& path : paths) files.push_back({path, 2048});
  Names chosen;
  for (const GgufOffer& offer : choose_gguf("o/r", files, which)) {
    for (const HubFile& part : offer) chosen.push_back(part.path);
  }
  return chosen;
}

const Names kManyTypes{"Qwen2-1.5B-BF16.gguf",     "Qwen2-1.5B-IQ4_XS.gguf", "Qwen2-1.5B-Q4_0.gguf",
                       "Qwen2-1.5B-Q4_0_4_4.gguf", "Qwen2-1.5B-Q4_K_M.gguf", "Qwen2-1.5B-Q4_K_S.gguf",
                       "Qwen2-1.5B-fp16.gguf",     "mmproj-f16.gguf",        "Qwen2-1.5B-imatrix.gguf"};

TEST(FileChoice, PrefersTypesThatWeRunAndSparseFiles) {
  EXPECT_THAT(chosen_files(kManyTypes),
              ElementsAre("Qwen2-1.5B-Q4_K_M.gguf", "Qwen2-1.5B-Q4_0.gguf", "Qwen2-1.5B-Q4_K_S.gguf",
                          "Qwen2-1.5B-IQ4_XS.gguf", "Qwen2-1.5B-fp16.gguf", "Qwen2-1.5B-BF16.gguf"));
  EXPECT_THAT(chosen_files({"b.gguf", "b.powerinfer.gguf", "b.q4.powerinfer.gguf"}),
              ElementsAre("b.q4.powerinfer.gguf", "b.powerinfer.gguf"));
}

TEST(FileChoice, KnowsTheNamesOfThePublishedSparseModels) {
  for (const std::string stem : {"llama-7b-relu", "llama-13b-relu", "llama-70b-relu", "falcon-40b-relu",
                                 "bamboo-7b-v0.1", "bamboo-7b-dpo-v0.1"}) {
    const std::string whole = stem + ".powerinfer.gguf";
    const std::string small = stem + ".q4.powerinfer.gguf";
    const Names all{stem + ".gguf", whole, small, small + ".generated.gpuidx", "activation/activation_0.pt"};
    EXPECT_THAT(chosen_files(all), ElementsAre(small, whole));
    EXPECT_THAT(chosen_files(all, whole), ElementsAre(whole));
    EXPECT_THAT(chosen_files({whole, stem + ".gguf"}), ElementsAre(whole));
    EXPECT_THAT(chosen_files({small}), ElementsAre(small));
  }
}

TEST(FileChoice, TakesATypeOrAPartOfAName) {
  const std::map<std::string, std::string> wanted{{"q4_0", "Qwen2-1.5B-Q4_0.gguf"},
                                                  {"Q4_K", "Qwen2-1.5B-Q4_K_M.gguf"},
                                                  {"F16", "Qwen2-1.5B-fp16.gguf"},
                                                  {"K_S", "Qwen2-1.5B-Q4_K_S.gguf"},
                                                  {"Qwen2-1.5B-Q4_0", "Qwen2-1.5B-Q4_0.gguf"}};
  for (const auto& [which, file] : wanted) EXPECT_THAT(chosen_files(kManyTypes, which), ElementsAre(file)) << which;
  EXPECT_THAT(chosen_files({"b.powerinfer.gguf", "b.q4.powerinfer.gguf"}, "Q4_0"), ElementsAre("b.q4.powerinfer.gguf"));
}

TEST(FileChoice, ListsFilesAndSizesWhenUnclear) {
  const auto asks = [](const Names& paths, const std::string& which, std::string_view words) {
    return fails_with(ErrorKind::kInvalidParams, words, [&] { chosen_files(paths, which); });
  };
  EXPECT_TRUE(asks({"base-Q4_0.gguf", "chat-Q8_0.gguf"}, "", "\n  base-Q4_0.gguf  2.0 KiB\n  chat-Q8_0.gguf  2.0 KiB"));
  EXPECT_TRUE(asks({"a/m.gguf", "b/m.gguf"}, "", "no clear default"));
  EXPECT_TRUE(asks({"m-IQ2_XS.gguf"}, "", "may not be supported"));
  EXPECT_TRUE(asks(kManyTypes, "Q4_K_", "several files"));
  EXPECT_TRUE(asks({"m-BF16.gguf"}, "F16", "no file like F16"));
  EXPECT_TRUE(asks({"config.json", "model.safetensors"}, "IQ2_XS", "must be a type"));
}

TEST(FileChoice, ConvertsWhenNoGgufWillDo) {
  const Names both{"config.json", "model.safetensors", "m-Q8_0.gguf"};
  EXPECT_THAT(chosen_files(both), ElementsAre("m-Q8_0.gguf"));
  EXPECT_THAT(chosen_files(both, "Q4_0"), IsEmpty());
  EXPECT_THAT(chosen_files({"config.json", "pytorch_model.bin"}), IsEmpty());
}

TEST(FileChoice, TakesAllPartsOrNamesTheMissingOne) {
  const Names parts{"Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"};
  EXPECT_EQ(chosen_files(parts, "00002-of"), parts);
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, parts[0], [&] { chosen_files({parts[1]}); }));
}

}  // namespace
}  // namespace powerinfer::testing
