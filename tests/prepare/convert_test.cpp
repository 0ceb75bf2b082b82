#include <cmath>

#include "daemon/prepare/prepare.hpp"
#include "tests/prepare/fixtures.hpp"
#include "tests/profile/samples.hpp"

namespace powerinfer::testing {
namespace {

// The given rows of a checkpoint's tensor, `run` of them from each start.
std::vector<float> picked_rows(const TinyCheckpoint::Weights& weights, const std::vector<int>& starts, int run = 1) {
  const auto columns = static_cast<std::ptrdiff_t>(weights.values.size() / weights.shape[0]);
  std::vector<float> rows;
  for (const int start : starts) {
    rows.insert(rows.end(), weights.values.begin() + start * columns, weights.values.begin() + (start + run) * columns);
  }
  return rows;
}

class Convert : public StoreTest {
 protected:
  LoadedGguf convert_folder(TensorType type = TensorType::kF32) {
    const StoredModel made = prepare_model(store_, {folder_, "", type, fmt::format("m{}", ++made_)}, control_);
    return LoadedGguf(made.path);
  }
  LoadedGguf convert(const TinyCheckpoint& checkpoint, TensorType type = TensorType::kF32) {
    checkpoint.write(folder_);
    return convert_folder(type);
  }
  ::testing::AssertionResult refused(const TinyCheckpoint& checkpoint, ErrorKind kind, std::string_view words) {
    return fails_with(kind, words, [&] { convert(checkpoint); });
  }
  ::testing::AssertionResult folder_is_bad(std::string_view words) {
    return fails_with(ErrorKind::kBadModel, words, [&] { convert_folder(); });
  }
  // Each pair is a module's name in the file and in the checkpoint.
  static void expect_copied(const LoadedGguf& file, const TinyCheckpoint& checkpoint, const std::string& prefix,
                            const std::map<std::string, std::string>& modules) {
    for (const auto& [target, source] : modules) {
      for (const std::string part : {".weight", ".bias"}) {
        const auto original = checkpoint.tensors.find(fmt::format("{}{}{}", prefix, source, part));
        ASSERT_EQ(file.has(target + part), original != checkpoint.tensors.end()) << target << part;
        if (!file.has(target + part)) continue;
        EXPECT_EQ(file.values(target + part), original->second.values) << target << part;
      }
    }
  }

  std::filesystem::path folder_ = scratch_ / "checkpoint";
  int made_ = 0;
};

TEST_F(Convert, LlamaPutsRotatedPairsSideBySideInEveryQueryAndKeyHead) {
  TinyCheckpoint llama = TinyCheckpoint::llama().configure(R"("attention_bias": true, "rope_theta": 500000)");
  const std::string attention = "model.layers.0.self_attn.";
  for (const char* name : {"q_proj.bias", "o_proj.bias"}) llama.add(attention + name, {32});
  for (const char* name : {"k_proj.bias", "v_proj.bias"}) llama.add(attention + name, {16});
  const LoadedGguf file = convert(llama);

  std::vector<int> order{0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
  EXPECT_EQ(file.values("blk.0.attn_k.weight"), picked_rows(llama.tensors[attention + "k_proj.weight"], order));
  EXPECT_EQ(file.values("blk.0.attn_k.bias"), picked_rows(llama.tensors[attention + "k_proj.bias"], order));
  for (int i = 0; i < 16; ++i) order.push_back(order[i] + 16);
  EXPECT_EQ(file.values("blk.0.attn_q.weight"), picked_rows(llama.tensors[attention + "q_proj.weight"], order));
  expect_copied(file, llama, "model.layers.0.",
                {{"blk.0.attn_norm", "input_layernorm"},
                 {"blk.0.attn_v", "self_attn.v_proj"},
                 {"blk.0.attn_output", "self_attn.o_proj"},
                 {"blk.0.ffn_norm", "post_attention_layernorm"},
                 {"blk.0.ffn_gate", "mlp.gate_proj"},
                 {"blk.0.ffn_up", "mlp.up_proj"},
                 {"blk.0.ffn_down", "mlp.down_proj"}});
  expect_copied(file, llama, "",
                {{"output", "lm_head"}, {"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}});
  EXPECT_THAT(file.tensor("blk.0.ffn_down.weight").shape, ElementsAre(64, 32));
  const Metadata& keys = file.gguf.metadata;
  EXPECT_EQ(keys.integer("llama.attention.head_count_kv"), 2);
  EXPECT_EQ(keys.real("llama.rope.freq_base"), 500000);
  EXPECT_EQ(keys.strings("tokenizer.ggml.tokens")->size(), 260);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(Convert, Qwen2KeepsItsRowsAndItsThreeBiases) {
  TinyCheckpoint qwen = TinyCheckpoint::llama().configure(R"("model_type": "qwen2", "sliding_window": 4)");
  qwen.add("model.layers.0.self_attn.q_proj.bias", {32});
  qwen.add("model.layers.0.self_attn.k_proj.bias", {16});
  qwen.add("model.layers.0.self_attn.v_proj.bias", {16});
  const LoadedGguf file = convert(qwen);
  expect_copied(file, qwen, "model.layers.0.self_attn.",
                {{"blk.0.attn_q", "q_proj"}, {"blk.0.attn_k", "k_proj"}, {"blk.0.attn_output", "o_proj"}});
  EXPECT_EQ(file.gguf.metadata.integer("qwen2.context_length"), 128);
}

TEST_F(Convert, FalconRegroupsQueriesKeysAndValues) {
  const std::string fused = "transformer.h.0.self_attention.query_key_value.weight";
  TinyCheckpoint grouped = TinyCheckpoint::falcon(true);
  const LoadedGguf file = convert(grouped);
  EXPECT_EQ(file.values("blk.0.attn_qkv.weight"),
            picked_rows(grouped.tensors[fused], {0, 8, 32, 40, 16, 48, 24, 56}, 8));
  expect_copied(file, grouped, "transformer.h.0.", {{"blk.0.attn_norm", "ln_mlp"}, {"blk.0.attn_norm_2", "ln_attn"}});

  TinyCheckpoint multi_query = TinyCheckpoint::falcon(false);
  const LoadedGguf single = convert(multi_query);
  EXPECT_EQ(single.values("blk.0.attn_qkv.weight"), multi_query.tensors[fused].values);
  EXPECT_EQ(single.gguf.metadata.integer("falcon.attention.head_count_kv"), 1);
}

TEST_F(Convert, Gpt2TransposesItsConvolutions) {
  TinyCheckpoint gpt2 = TinyCheckpoint::gpt2();
  const LoadedGguf file = convert(gpt2);
  const std::map<std::string, std::string> modules{
      {"attn_qkv", "attn.c_attn"}, {"attn_output", "attn.c_proj"}, {"ffn_up", "mlp.c_fc"}, {"ffn_down", "mlp.c_proj"}};
  for (const auto& [target, source] : modules) {
    const auto& [shape, values, dtype] = gpt2.tensors["h.0." + source + ".weight"];
    std::vector<float> expected;
    for (std::size_t out = 0; out < shape[1]; ++out) {
      for (std::size_t in = 0; in < shape[0]; ++in) expected.push_back(values[in * shape[1] + out]);
    }
    EXPECT_EQ(file.values("blk.0." + target + ".weight"), expected) << target;
  }
  expect_copied(file, gpt2, "", {{"position_embd", "wpe"}, {"token_embd", "wte"}, {"output", "lm_head"}});
  EXPECT_EQ(file.gguf.metadata.string("powerinfer.activation"), "gelu_tanh");
}

TEST_F(Convert, OptKeepsItsBiasesAndItsTwoUnusedPositions) {
  const TinyCheckpoint opt = TinyCheckpoint::opt();
  const LoadedGguf file = convert(opt);
  expect_copied(file, opt, "model.decoder.",
                {{"position_embd", "embed_positions"},
                 {"output_norm", "final_layer_norm"},
                 {"blk.0.ffn_norm", "layers.0.final_layer_norm"},
                 {"blk.0.attn_q", "layers.0.self_attn.q_proj"},
                 {"blk.0.ffn_up", "layers.0.fc1"},
                 {"blk.0.ffn_down", "layers.0.fc2"}});
  EXPECT_EQ(file.gguf.metadata.integer("opt.context_length"), 16);
  EXPECT_EQ(file.gguf.metadata.real("opt.attention.layer_norm_epsilon"), 1e-5F);
}

TEST_F(Convert, RecordsTheActivationAndWarnsOfOtherPrograms) {
  const LoadedGguf prosparse = convert(TinyCheckpoint::llama().configure(
      R"("model_type": "sparsellama", "architectures": ["SparseLlamaForCausalLM"], "hidden_act": "fatrelu",
         "hidden_act_param": 0.01)"));
  EXPECT_EQ(prosparse.gguf.metadata.string("general.architecture"), "llama");
  EXPECT_EQ(prosparse.gguf.metadata.string("powerinfer.activation"), "fatrelu");
  EXPECT_EQ(prosparse.gguf.metadata.real("powerinfer.activation_threshold"), 0.01F);
  const LoadedGguf bamboo =
      convert(TinyCheckpoint::llama().configure(R"("model_type": "bamboo", "hidden_act": "relu")"));
  EXPECT_EQ(bamboo.gguf.metadata.integer("bamboo.block_count"), 1);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("fatrelu; other programs would run the file with silu")));
}

TEST_F(Convert, KeepsASlidingWindowAndWarnsThatOtherProgramsDoNot) {
  const auto keys_with = [&](std::string_view window) {
    const auto members = fmt::format(R"("model_type": "mistral", "sliding_window": {})", window);
    return convert(TinyCheckpoint::llama().configure(members)).gguf.metadata;
  };
  EXPECT_FALSE(keys_with("null").contains("llama.attention.sliding_window"));
  EXPECT_EQ(keys_with("128").integer("llama.attention.sliding_window"), 128);
  EXPECT_EQ(keys_with("127").integer("llama.context_length"), 128);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("sliding_window of 127 tokens")));
}

TEST_F(Convert, ScalesPositionsAsTheConfigSays) {
  const LoadedGguf yarn = convert(TinyCheckpoint::llama().configure(
      R"("rope_parameters": {"rope_type": "yarn", "rope_theta": 99, "factor": 4, "original_max_position_embeddings": 32})"));
  EXPECT_EQ(yarn.gguf.metadata.string("llama.rope.scaling.type"), "yarn");
  EXPECT_EQ(yarn.gguf.metadata.real("llama.rope.scaling.factor"), 4);
  EXPECT_EQ(yarn.gguf.metadata.real("llama.rope.freq_base"), 99);
  EXPECT_EQ(yarn.gguf.metadata.integer("llama.rope.scaling.original_context_length"), 32);

  // The wavelengths are 6.3, 63, 628 and 6283. 128 / 63 = 2.037 turns lie 0.3457 of the way from 1 to 4.
  const LoadedGguf llama3 = convert(TinyCheckpoint::llama().configure(R"("rope_scaling": {"rope_type": "llama3",
    "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 128})"));
  EXPECT_THAT(llama3.values("rope_freqs.weight"),
              ElementsAre(1, ::testing::FloatNear(1 / (0.3457F + 0.6543F / 8), 1e-3F), 8, 8));
}

TEST_F(Convert, ATiedOutputIsStoredOnceUnlessItDiffers) {
  TinyCheckpoint llama = TinyCheckpoint::llama().configure(R"("tie_word_embeddings": true)");
  EXPECT_TRUE(convert(llama).has("output.weight"));
  llama.tensors["lm_head.weight"] = llama.tensors["model.embed_tokens.weight"];
  EXPECT_FALSE(convert(llama).has("output.weight"));
  llama.tensors.erase("model.embed_tokens.weight");
  EXPECT_EQ(convert(llama).values("token_embd.weight"), llama.tensors["lm_head.weight"].values);
}

TEST_F(Convert, ReadsShardsInEveryFloatTypeAndAConfigWithAByteOrderMark) {
  TinyCheckpoint llama = TinyCheckpoint::llama();
  llama.tensors["lm_head.weight"].dtype = "BF16";
  llama.tensors["model.norm.weight"].dtype = "F16";
  llama.write(folder_, 3);
  write_file(folder_ / "config.json", "\xEF\xBB\xBF" + llama.config.dump() + "\r\n");
  const LoadedGguf file = convert_folder();
  EXPECT_LT(relative_error(llama.tensors["lm_head.weight"].values, file.values("output.weight")), 0x1p-8);
  EXPECT_LT(relative_error(llama.tensors["model.norm.weight"].values, file.values("output_norm.weight")), 0x1p-11);

  std::filesystem::remove(folder_ / "model-00002-of-00003.safetensors");
  EXPECT_TRUE(folder_is_bad("model-00002-of-00003.safetensors is missing"));
  write_file(folder_ / "model.safetensors.index.json", R"({"weight_map": {"x": "../other.safetensors"}})");
  EXPECT_TRUE(folder_is_bad("not a plain file name"));
}

TEST_F(Convert, RefusesByNameWhatItWouldGetWrong) {
  const std::vector<std::pair<TinyCheckpoint, Names>> cases{
      {TinyCheckpoint::llama(),
       {R"("model_type": "t5")", R"("architectures": ["LlamaForSequenceClassification"])", R"("hidden_act": "mish")",
        R"("quantization_config": {"bits": 4})", R"("partial_rotary_factor": 0.5)", R"("rope_interleaved": true)",
        R"("rope_scaling": {"type": "dynamic", "factor": 2})", R"("rope_scaling": {"factor": 2})",
        R"("rope_scaling": {"type": "yarn", "factor": 2, "mscale": 2})"}},
      {TinyCheckpoint::falcon(false), {R"("alibi": true)", R"("parallel_attn": false)"}},
      {TinyCheckpoint::opt(),
       {R"("do_layer_norm_before": false)", R"("word_embed_proj_dim": 16)", R"("_remove_final_layer_norm": true)",
        R"("layer_norm_elementwise_affine": false)"}},
      {TinyCheckpoint::gpt2(),
       {R"("scale_attn_weights": false)", R"("scale_attn_by_inverse_layer_idx": true)",
        R"("add_cross_attention": true)"}}};
  for (const auto& [checkpoint, changes] : cases) {
    for (const std::string& change : changes) {
      const std::string key = change.substr(1, change.find('"', 1) - 1);
      EXPECT_TRUE(refused(TinyCheckpoint(checkpoint).configure(change), ErrorKind::kUnsupportedModel, key)) << change;
    }
  }
  for (const std::string change :
       {R"("hidden_size": null)", R"("num_attention_heads": 0)", R"("vocab_size": "260")",
        R"("num_hidden_layers": 1025)", R"("rope_theta": 0)", R"("head_dim": 7)", R"("head_dim": 16777216)"}) {
    const std::string key = change.substr(1, change.find('"', 1) - 1);
    EXPECT_TRUE(refused(TinyCheckpoint::llama().configure(change), ErrorKind::kBadModel, key)) << change;
  }
}

TEST_F(Convert, RefusesWhatCouldNotBeLoaded) {
  const auto cannot_load = [&](TinyCheckpoint checkpoint, std::string_view change, std::string_view cause) {
    return refused(checkpoint.configure(change), ErrorKind::kBadModel, fmt::format("could not be loaded ({}", cause));
  };
  EXPECT_TRUE(cannot_load(TinyCheckpoint::llama(), R"("rope_theta": 0.5)", "cannot rotate"));
  // A file holds this as 1.
  EXPECT_TRUE(cannot_load(TinyCheckpoint::llama(), R"("rope_theta": 1.00000001)", "cannot rotate"));
  EXPECT_TRUE(cannot_load(TinyCheckpoint::opt(), R"("head_dim": 4)", "tensor blk.0.attn_q.weight has 32 rows"));
  EXPECT_THAT(store_.list(), IsEmpty());
}

TEST_F(Convert, RefusesTensorsThatDoNotFitAndLeavesNothing) {
  const std::string up = "model.layers.0.mlp.up_proj.weight";
  TinyCheckpoint llama = TinyCheckpoint::llama();
  llama.tensors[up].values[70] = std::nanf("");
  EXPECT_TRUE(refused(llama, ErrorKind::kBadModel, "blk.0.ffn_up.weight, a weight is nan"));
  llama.tensors[up].values[70] = 1e5;
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "too large for F16", [&] { convert(llama, TensorType::kF16); }));
  llama.add("model.layers.0.self_attn.q_norm.weight", {8});
  EXPECT_TRUE(refused(llama, ErrorKind::kUnsupportedModel, "q_norm"));
  llama.tensors.erase("lm_head.weight");
  EXPECT_TRUE(refused(llama, ErrorKind::kBadModel, "lacks the tensor lm_head.weight"));
  llama.tensors[up].shape = {32, 64};
  EXPECT_TRUE(refused(llama, ErrorKind::kBadModel, "[32,64], but config.json implies [64,32]"));
  llama.tensors[up].dtype = "I32";
  EXPECT_TRUE(refused(llama, ErrorKind::kUnsupportedModel, "has the type I32"));
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_THAT(store_.partial(), IsEmpty());
}

TEST_F(Convert, RefusesDamagedWeightFiles) {
  TinyCheckpoint::llama().write(folder_);
  const std::string whole = read_file(folder_ / "model.safetensors");
  const auto with_entry = [](const std::string& entry) {
    const std::string header = R"({"t": {"dtype": "F32", )" + entry + "}}";
    return static_cast<char>(header.size()) + std::string(7, '\0') + header + "12345678";
  };
  const std::map<std::string, std::string> files{
      {"", "not safetensors"},
      {whole.substr(0, 100), "truncated within its header"},
      {whole.substr(0, whole.size() - 1), "truncated: tensor"},
      {std::string(8, '\xFF') + "{}", "header has more than"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {with_entry(R"("shape": [2], "data_offsets": [-8, 0])"), "impossible offsets"},
      {with_entry(R"("shape": [4294967296, 4294967296], "data_offsets": [0, 0])"), "does not match"},
      {with_entry(R"("shape": 2, "data_offsets": [0, 8])"), "model.safetensors"}};
  for (const auto& [content, words] : files) {
    write_file(folder_ / "model.safetensors", content);
    EXPECT_TRUE(folder_is_bad(words));
  }
  write_file(folder_ / "config.json", "{");
  EXPECT_TRUE(folder_is_bad("config.json is not a JSON object"));
}

TEST_F(Convert, PyTorchWeightsGiveTheSameFileAsSafetensorsAndAreOnlyData) {
  const TinyCheckpoint opt = TinyCheckpoint::opt();
  const std::string expected = convert(opt).bytes;
  std::vector<NamedWeights> weights;
  weights.reserve(opt.tensors.size());
  for (const auto& [name, tensor] : opt.tensors)
    weights.push_back({name, {tensor.shape.begin(), tensor.shape.end()}, tensor.values});
  std::filesystem::remove(folder_ / "model.safetensors");
  write_file(folder_ / "pytorch_model.bin", state_dict_file(weights));
  EXPECT_TRUE(convert_folder().bytes == expected);

  write_file(folder_ / "pytorch_model.bin", legacy_file("cos\nsystem\n(U\x02lstR", {0}));
  EXPECT_TRUE(
      fails_with(ErrorKind::kUnsupportedModel, "pytorch_model.bin refers to os.system", [&] { convert_folder(); }));
}

}  // namespace
}  // namespace powerinfer::testing
