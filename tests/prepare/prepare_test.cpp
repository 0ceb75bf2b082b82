#include "daemon/prepare/prepare.hpp"

#include "tests/prepare/fixtures.hpp"

namespace powerinfer::testing {
namespace {

FloatTensor seeded_matrix(std::string name, std::uint64_t columns, std::uint64_t rows) {
  return {std::move(name), TensorType::kF32, {columns, rows}, seeded_weights(columns * rows, columns + rows)};
}

class Prepare : public StoreTest {
 protected:
  StoredModel prepare(std::optional<TensorType> type, const std::string& name = "") {
    return prepare_model(store_, {source_, "", type, name}, control_);
  }

  std::filesystem::path source_ = scratch_ / "in/base.gguf";
};

TEST_F(Prepare, GivesEachTensorATypeThatFitsAndSaysSo) {
  const std::vector<FloatTensor> tensors{seeded_matrix("token_embd.weight", 256, 4),
                                         seeded_matrix("output.weight", 256, 5),
                                         seeded_matrix("position_embd.weight", 256, 2),
                                         seeded_matrix("whole", 512, 4),
                                         seeded_matrix("by32", 96, 16),
                                         seeded_matrix("by1", 50, 3),
                                         {"norm", TensorType::kF32, {256}, seeded_weights(256, 0)}};
  write_file(source_, gguf_bytes(tensors));
  const StoredModel made = prepare(TensorType::kQ4_K);
  const LoadedGguf file(made.path);
  Names types;
  for (const FloatTensor& tensor : tensors) {
    types.push_back(type_name(file.tensor(tensor.name).type));
    EXPECT_LT(relative_error(tensor.values, file.values(tensor.name)), 0.09) << tensor.name;
  }
  EXPECT_THAT(types, ElementsAre("Q4_K", "Q6_K", "F32", "Q4_K", "Q4_0", "F32", "F32"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("by1 has rows of 50"), HasSubstr("by32 has rows of 96")));
  EXPECT_EQ(made.name, "base:Q4_K");
  EXPECT_EQ(made.bytes, file.bytes.size());
  EXPECT_EQ(progress_.front().done, 0);
  EXPECT_EQ(progress_.back().done, progress_.back().total);

  warnings_.clear();
  EXPECT_EQ(prepare_model(store_, {made.path, made.name}, control_).name, "base:Q8_0");
  EXPECT_THAT(warnings_, ::testing::Contains(HasSubstr("already quantised")));
}

TEST_F(Prepare, WritesAndReadsEachTypeUnderLlamaCppsNumber) {
  const std::vector<FloatTensor> tensors{seeded_matrix("output.weight", 256, 2), seeded_matrix("whole", 256, 4),
                                         seeded_matrix("by32", 96, 4)};
  write_file(source_, gguf_bytes(tensors));
  for (const auto& [type, number, by32] : {std::tuple{"Q4_1", 3, "Q4_1"},
                                           {"Q5_0", 8, "Q5_0"},
                                           {"Q5_1", 9, "Q5_1"},
                                           {"Q2_K", 10, "Q4_0"},
                                           {"Q3_K", 11, "Q4_0"},
                                           {"Q5_K", 16, "Q5_0"},
                                           {"IQ4_NL", 25, "IQ4_NL"},
                                           {"IQ4_XS", 30, "IQ4_NL"},
                                           {"MXFP4", 38, "MXFP4"}}) {
    SCOPED_TRACE(type);
    const StoredModel made = prepare(parse_type(type));
    const LoadedGguf file(made.path);
    EXPECT_EQ(file.gguf.metadata.integer("general.file_type"), number);
    Names types;
    for (const FloatTensor& tensor : tensors) types.push_back(type_name(file.tensor(tensor.name).type));
    EXPECT_THAT(types, ElementsAre("Q6_K", type, by32));
    const LoadedGguf decoded(prepare_model(store_, {made.path, "", TensorType::kF32, type}, control_).path);
    EXPECT_EQ(decoded.values("whole"), file.values("whole"));
  }
}

TEST_F(Prepare, LeavesTheOutputMatrixOfGpt2Unquantised) {
  write_file(source_,
             gguf_bytes({seeded_matrix("token_embd.weight", 256, 4), seeded_matrix("inner", 256, 4)}, {}, "gpt2"));
  for (const TensorType type : {TensorType::kQ8_0, TensorType::kQ4_0}) {
    const LoadedGguf file(prepare(type).path);
    EXPECT_EQ(file.tensor("token_embd.weight").type, TensorType::kF16);
    EXPECT_EQ(file.tensor("inner").type, type);
  }
}

TEST_F(Prepare, KeepsASparseFilesMagicKeysAndProfile) {
  const LoadedGguf original(golden_path("llama-threshold-f16.powerinfer.gguf"));
  write_file(source_, original.bytes);
  write_file(scratch_ / "in/activation/activation_0.pt", "counts");
  const StoredModel made = prepare(TensorType::kQ4_0);
  const LoadedGguf file(made.path);
  EXPECT_TRUE(file.gguf.sparse);
  EXPECT_EQ(file.gguf.metadata.real("powerinfer.sparse_threshold").value(),
            original.gguf.metadata.real("powerinfer.sparse_threshold").value());
  EXPECT_EQ(file.tensor("blk.0.ffn_down_t.weight").type, TensorType::kQ4_0);
  EXPECT_EQ(file.gguf.tensors.size(), original.gguf.tensors.size());
  EXPECT_EQ(read_file(made.path.parent_path() / "activation/activation_0.pt"), "counts");
  EXPECT_TRUE(read_file(source_) == original.bytes);
}

TEST_F(Prepare, ThreadsDoNotChangeAByte) {
  FloatTensor large = seeded_matrix("large", 1024, 1);
  for (; large.shape[1] < 600; ++large.shape[1]) large.values.insert(large.values.end(), 1024, large.shape[1]);
  write_file(source_, gguf_bytes({large}));
  const LoadedGguf alone(prepare(TensorType::kBF16, "alone").path);
  control_.threads = 2;
  EXPECT_TRUE(read_file(prepare(TensorType::kBF16, "together").path) == alone.bytes);
  EXPECT_LT(relative_error(large.values, alone.values("large")), 0x1p-8);
}

TEST_F(Prepare, JoinsASplitFileFromAnyPart) {
  Metadata split;
  split.set_integer("split.tensors.count", 2);
  split.set_integer("split.count", 2);
  write_file(scratch_ / "in/big-00001-of-00002.gguf", gguf_bytes({seeded_matrix("a", 32, 1)}, split));
  split.set_integer("split.no", 1);
  source_ = scratch_ / "in/big-00002-of-00002.gguf";
  write_file(source_, gguf_bytes({seeded_matrix("b", 32, 1)}, split));
  const StoredModel made = prepare(std::nullopt);
  const LoadedGguf file(made.path);
  EXPECT_EQ(made.name, "big:Q8_0");
  EXPECT_TRUE(file.has("a") && file.has("b") && !file.gguf.metadata.contains("split.tensors.count"));

  write_file(source_, gguf_bytes({seeded_matrix("a", 32, 1)}, split));
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "repeats the tensor a", [&] { prepare(TensorType::kF16); }));
  write_file(source_, gguf_bytes({}, split));
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "part of a model of 2 tensors", [&] { prepare(TensorType::kF16); }));
  std::filesystem::rename(source_, scratch_ / "in/renamed.gguf");
  source_ = scratch_ / "in/renamed.gguf";
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "it is part 2 of 2", [&] { prepare(std::nullopt); }));
}

TEST_F(Prepare, NeverTakesANameThatIsInUse) {
  write_file(source_, gguf_bytes({seeded_matrix("a", 32, 1)}));
  write_file(store_.folder() / "dropped.gguf", "mine");
  prepare(std::nullopt, "made");
  for (const char* name : {"dropped", "made"}) {
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "already a model", [&] { prepare(TensorType::kF16, name); }));
  }
}

TEST_F(Prepare, RefusesSourcesThatItCannotUse) {
  EXPECT_TRUE(fails_with(ErrorKind::kModelNotFound, "base.gguf", [&] { prepare(std::nullopt); }));
  write_file(source_, "<html>");
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "base.gguf: not a GGUF", [&] { prepare(std::nullopt); }));
  write_file(source_, gguf_bytes({}));
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "no weights", [&] { prepare(std::nullopt); }));
  write_file(source_, gguf_bytes({seeded_matrix("a", 32, 1)}, {}, "mamba"));
  EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "mamba", [&] { prepare(std::nullopt); }));
}

TEST_F(Prepare, LeavesNothingWhenCancelledOrWhenTheSourceChanges) {
  write_file(source_, gguf_bytes({seeded_matrix("a", 1024, 4), seeded_matrix("b", 1024, 4)}));
  control_.cancelled = [&] { return !progress_.empty(); };
  EXPECT_TRUE(fails_with(ErrorKind::kCancelled, "cancelled", [&] { prepare(std::nullopt); }));
  control_ = {.progress = [&](const Progress&) { std::filesystem::resize_file(source_, 100); }};
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "changed", [&] { prepare(std::nullopt); }));
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_THAT(store_.partial(), IsEmpty());
}

}  // namespace
}  // namespace powerinfer::testing
