#include <algorithm>
#include <cstring>
#include <functional>
#include <map>

#include "daemon/store/mapped_file.hpp"
#include "tests/engine/harness/harness.hpp"
#include "tests/engine/harness/tiny_model.hpp"
#include "tests/engine/reference/matrices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::testing {
namespace {

using Damage = std::function<void(TinyModel&)>;

// The last tensor ends where the file does, so every byte is needed.
ModelSpec smallest_spec(const std::string& architecture, bool sparse) {
  return {.architecture = architecture,
          .sparse = sparse,
          .layers = 1,
          .width = 8,
          .neurons = 6,
          .heads = 2,
          .kv_heads = 1,
          .head_size = 4,
          .vocabulary = 4,
          .types = {TensorType::kF16},
          .biases = architecture != "llama",
          .scaling = architecture == "llama" ? "yarn" : "",
          .rope_freqs = architecture == "llama"};
}

std::string smallest_file(const Damage& damage = [](TinyModel&) {}) {
  TinyModel model(smallest_spec("llama", true));
  damage(model);
  return model.file();
}

::testing::AssertionResult is_refused(ErrorKind kind, std::string_view words, std::string_view file) {
  return fails_with(kind, words, [&] { const LoadedModel model(file); });
}

::testing::AssertionResult is_bad(std::string_view words, const Damage& damage) {
  return is_refused(ErrorKind::kBadModel, words, smallest_file(damage));
}

::testing::AssertionResult is_unsupported(std::string_view words, const Damage& damage) {
  return is_refused(ErrorKind::kUnsupportedModel, words, smallest_file(damage));
}

template <class Number>
std::string patched(std::string file, std::size_t at, Number value) {
  std::memcpy(&file.at(at), &value, sizeof value);
  return file;
}

TEST(BadFiles, EveryTruncationIsRefused) {
  const std::string file = smallest_file();
  EXPECT_NO_THROW(LoadedModel{file});
  for (std::size_t size = 0; size < file.size(); ++size) {
    const char* cause = size == 0 ? "empty" : size < 4 ? "not a GGUF" : "truncated";
    ASSERT_TRUE(is_refused(ErrorKind::kBadModel, cause, std::string_view(file).substr(0, size))) << size << " bytes";
  }
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel,
                         fmt::format("need {} bytes, but it has {}", file.size(), file.size() - 1),
                         file.substr(0, file.size() - 1)));
}

// Small numbers make other types and sizes that are nearly right.
std::string mutated(std::string file, std::size_t header_bytes, Random& random) {
  for (auto changes = 1 + random() % 2; changes > 0; --changes) {
    char& byte = file[random() % header_bytes];
    const std::array<std::uint64_t, 4> choices{random(), random() % 16, byte ^ (1U << random() % 8), 0xFF};
    byte = static_cast<char>(choices[random() % choices.size()]);
  }
  return file;
}

TEST(BadFiles, AMutatedHeaderGivesAnErrorOrAModelThatRuns) {
  const Plugin plugin = load_cpu_plugin("", 1);
  Random random(1);
  for (const ModelSpec& spec :
       {smallest_spec("llama", true), smallest_spec("falcon", true), smallest_spec("gpt2", false)}) {
    const std::string file = TinyModel(spec).file();
    const LoadedModel sound(file);
    const std::size_t header_bytes = sound.gguf.tensors.front().data.data() - sound.bytes.data();
    int ran = 0;
    int refused = 0;
    while (ran + refused < 1500) {
      try {
        const LoadedModel model(mutated(file, header_bytes, random));
        const Dimensions& dimensions = model.graph.dimensions;
        const Tokens tokens(std::min(dimensions.context, 3U), static_cast<Token>(dimensions.vocabulary - 1));
        logits_of(model.graph, *plugin.device, tokens, 2);
        ++ran;
      } catch (const Error& error) {
        ASSERT_NE(error.kind(), ErrorKind::kInternal) << error.what();
        ++refused;
      }
    }
    EXPECT_GT(ran, 20);
    EXPECT_GT(refused, 20);
  }
}

TEST(BadFiles, ForeignFilesAndVersionsAreNamed) {
  using namespace std::string_literals;
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "GGUF or PWRI", "GGUX" + smallest_file().substr(4)));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "Git LFS pointer", "version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "web page", "<!DOCTYPE html>"));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "zip archive", "PK\3\4"));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "older GGML", "tjgg\3"));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "safetensors", "\2\0\0\0\0\0\0\0{}"s));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "safetensors", "PK\0\0\0\0\0\0{\"a\""s));
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, "version 1 ", patched(smallest_file(), 4, 1)));
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, "version 4 ", patched(smallest_file(), 4, 4)));
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, "big-endian", patched(smallest_file(), 4, 3 << 24)));
}

TEST(BadFiles, TheMagicMustMatchTheTensors) {
  EXPECT_TRUE(is_bad("magic is GGUF, but its tensors are those of a sparse", [](TinyModel& m) { m.sparse = false; }));
  const auto under_sparse_magic = [](const char* architecture) {
    return "PWRI" + TinyModel(smallest_spec(architecture, false)).file().substr(4);
  };
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "those of a dense", under_sparse_magic("llama")));
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, "no sparse gpt2", under_sparse_magic("gpt2")));
}

TEST(BadFiles, AWrongTensorEntryIsNamed) {
  const std::string file = smallest_file();
  const std::string name = "blk.0.ffn_up.weight";
  const std::size_t shape = file.find(name) + name.size() + 4;
  const std::size_t type = shape + 16;
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, name + " has type IQ2_XXS", patched(file, type, 16)));
  EXPECT_TRUE(is_refused(ErrorKind::kUnsupportedModel, name + " has type number 999", patched(file, type, 999)));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "do not fill whole Q4_0 blocks", patched(file, type, 2)));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, name + " has an impossible shape", patched(file, shape, 1ULL << 63)));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, name + " has an impossible offset", patched(file, type + 4, -32LL)));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, name + " has an impossible offset", patched(file, type + 4, 2LL)));
}

TEST(BadFiles, EveryTensorOfTheWrongShapeIsNamed) {
  for (const ModelSpec& spec :
       {smallest_spec("llama", true), smallest_spec("falcon", false), smallest_spec("opt", true)}) {
    const LoadedModel sound(TinyModel(spec).file());
    for (std::size_t index = 0; index < sound.gguf.tensors.size(); ++index) {
      for (std::size_t axis = 0; axis < sound.gguf.tensors[index].shape.size(); ++axis) {
        Gguf gguf = sound.gguf;
        std::string name = gguf.tensors[index].name;
        --gguf.tensors[index].shape[axis];
        // The rows of these two are free: they set the context, and the width that the next matrix must have.
        if (axis == 1 && name == "position_embd.weight") continue;
        if (axis == 1 && name == "blk.0.fc1.weight") name = "blk.0.fc2.weight";
        EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "tensor " + name + " has", [&] { record_graph(gguf); }));
      }
    }
  }
}

TEST(BadFiles, AShortTableOfPositionsLimitsTheContext) {
  TinyModel model(smallest_spec("opt", true));
  model.metadata.set_integer("opt.context_length", 5000);
  EXPECT_EQ(LoadedModel(model.file()).graph.dimensions.context, TinyModel::kContext);
}

TEST(BadFiles, MissingUnknownAndRepeatedTensorsAreNamed) {
  EXPECT_TRUE(is_bad("blk.0.fc2.weight is missing", [](TinyModel& m) { m.tensor("blk.0.fc2.weight").name = "x"; }));
  EXPECT_TRUE(is_bad("output.weight occurs twice", [](TinyModel& m) { m.tensors.push_back(m.tensors.back()); }));
  EXPECT_TRUE(is_bad("no weights", [](TinyModel& m) { m.tensors.clear(); }));
  EXPECT_TRUE(is_unsupported("blk.0.attn_q_norm.weight is no part", [](TinyModel& m) {
    m.tensors.push_back({"blk.0.attn_q_norm.weight", TensorType::kF32, {1}, {1}});
  }));
}

TEST(BadFiles, WrongKeysAreNamed) {
  const auto integer = [](const char* key, std::uint32_t value) -> Damage {
    return [=](TinyModel& model) { model.metadata.set_integer(key, value); };
  };
  const auto real = [](const char* key, double value) -> Damage {
    return [=](TinyModel& model) { model.metadata.set_real(key, value); };
  };
  const auto text = [](const char* key, const char* value) -> Damage {
    return [=](TinyModel& model) { model.metadata.set_string(key, value); };
  };
  EXPECT_TRUE(is_unsupported("architecture mamba is not supported", text("general.architecture", "mamba")));
  EXPECT_TRUE(is_unsupported("activation mish", text("powerinfer.activation", "mish")));
  EXPECT_TRUE(is_unsupported("scaling is dynamic", text("llama.rope.scaling.type", "dynamic")));
  EXPECT_TRUE(is_unsupported("mixture of experts", integer("llama.expert_count", 8)));
  EXPECT_TRUE(is_unsupported("ALiBi", real("llama.attention.max_alibi_bias", 8)));
  EXPECT_TRUE(is_bad("llama.block_count is missing", [](TinyModel& m) { m.metadata.erase("llama.block_count"); }));
  EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "gemma3.rope.freq_base is missing",
                         TinyModel(smallest_spec("gemma3", false)).file()));
  EXPECT_TRUE(is_bad("llama.block_count should be an integer", text("llama.block_count", "1")));
  EXPECT_TRUE(is_bad("claims 1000000 layers", integer("llama.block_count", 1000000)));
  EXPECT_TRUE(is_bad("head_count is 0", integer("llama.attention.head_count", 0)));
  EXPECT_TRUE(is_bad("cannot share 3 key-value heads", integer("llama.attention.head_count_kv", 3)));
  EXPECT_TRUE(is_bad("cannot rotate 6", integer("llama.rope.dimension_count", 6)));
  EXPECT_TRUE(is_bad("cannot rotate 3", integer("llama.rope.dimension_count", 3)));
  EXPECT_TRUE(is_bad("epsilon cannot be -1", real("llama.attention.layer_norm_rms_epsilon", -1)));
  EXPECT_TRUE(is_bad("sparse_threshold is not a number", real("powerinfer.sparse_threshold", NAN)));
  EXPECT_TRUE(is_bad("rotary scaling makes numbers that are not finite", real("llama.rope.scaling.factor", 1e-44)));
  EXPECT_TRUE(
      is_bad("rotary scaling makes numbers that are not finite", real("llama.rope.scaling.attn_factor", 3.4e38)));
  EXPECT_TRUE(is_bad("epsilon cannot be 1e+308", [](TinyModel& m) {
    m.metadata.set("llama.attention.layer_norm_rms_epsilon", {ValueType::kF64, false, Metadata::Reals{1e308}});
  }));
}

TEST(BadFiles, AKeyThatChangesTheFunctionIsFollowedOrRefused) {
  const auto with_real = [](const char* key, double value) -> Damage {
    return [=](TinyModel& model) { model.metadata.set_real(key, value); };
  };
  for (const char* key : {"llama.final_logit_softcapping", "llama.residual_scale", "llama.rope.freq_base_swa"}) {
    EXPECT_TRUE(is_unsupported(fmt::format("its key {} asks for", key), with_real(key, 30)));
  }
  EXPECT_NO_THROW(LoadedModel(smallest_file(with_real("llama.residual_scale", 1))));
  EXPECT_TRUE(is_bad("sliding_window_pattern has 2 entries for 1 layers", [](TinyModel& m) {
    m.metadata.set_integer("llama.attention.sliding_window", 4);
    m.metadata.set_integers("llama.attention.sliding_window_pattern", {1, 0});
  }));
  EXPECT_TRUE(is_bad("rope_factors_long.weight is missing", [](TinyModel& m) {
    m.metadata.set_string("llama.rope.scaling.type", "longrope");
    m.tensor("rope_freqs.weight").name = "rope_factors_short.weight";
  }));
}

TEST(BadFiles, WrongExpertsAreNamed) {
  const auto mixture = [](const Damage& damage) {
    ModelSpec spec = smallest_spec("llama", false);
    spec.experts = 3;
    TinyModel model(spec);
    damage(model);
    return model.file();
  };
  const auto with_integer = [&](const char* key, std::uint32_t value) {
    return mixture([&](TinyModel& model) { model.metadata.set_integer(key, value); });
  };
  constexpr ErrorKind kBad = ErrorKind::kBadModel, kUnsupported = ErrorKind::kUnsupportedModel;
  EXPECT_TRUE(is_refused(kBad, "it chooses 4 of 3 experts", with_integer("llama.expert_used_count", 4)));
  EXPECT_TRUE(is_refused(kUnsupported, "at most 32 of 1024", with_integer("llama.expert_count", 1025)));
  EXPECT_TRUE(is_refused(kBad, "are too many", with_integer("llama.expert_feed_forward_length", 1 << 24)));
  EXPECT_TRUE(is_refused(kUnsupported, "expert_gating_func is 4", with_integer("llama.expert_gating_func", 4)));
  EXPECT_TRUE(is_refused(kUnsupported, "groups of experts", with_integer("llama.expert_group_count", 3)));
  EXPECT_TRUE(is_refused(kBad, "has not 6 rows for each of 3 experts", mixture([](TinyModel& m) {
                           m.tensor("blk.0.ffn_up_exps.weight").shape = {8, 3, 6};
                         })));
  EXPECT_TRUE(is_refused(kUnsupported, "give `pi prepare` its safetensors", mixture([](TinyModel& m) {
                           m.tensor("blk.0.ffn_up_exps.weight").name = "blk.0.ffn_up.0.weight";
                         })));
}

TEST(BadFiles, ADamagedLengthDoesNotCopyTheWeights) {
  constexpr std::uint64_t kLength = (256 << 20) + 1;
  const std::string file = smallest_file();
  const std::size_t key = file.find("general.architecture");
  const std::map<std::size_t, std::string_view> lengths{
      {key - 8, "a name of 268435457 bytes"},
      {key + 24, "general.architecture takes the metadata past 256 MiB"},
      {file.find("token_embd") - 8, "a name of 268435457 bytes"}};
  const TemporaryFolder folder;
  for (const auto& [at, words] : lengths) {
    write_file(folder / "model.gguf", patched(file, at, kLength));
    std::filesystem::resize_file(folder / "model.gguf", file.size() + kLength);
    const MappedFile mapped(folder / "model.gguf");
    EXPECT_TRUE(fails_with(ErrorKind::kBadModel, words, [&] { parse_gguf(mapped.bytes()); }));
  }
}

TEST(BadFiles, RotaryDivisorsMustBePositiveAndFinite) {
  for (const float divisor : {0.0F, -1.0F, INFINITY, NAN}) {
    const std::string file = smallest_file();
    const LoadedModel sound(file);
    const Tensor& divisors = *std::ranges::find(sound.gguf.tensors, "rope_freqs.weight", &Tensor::name);
    EXPECT_TRUE(is_refused(ErrorKind::kBadModel, "rope_freqs.weight holds",
                           patched(file, divisors.data.data() - sound.bytes.data(), divisor)));
  }
}

}  // namespace
}  // namespace powerinfer::testing
