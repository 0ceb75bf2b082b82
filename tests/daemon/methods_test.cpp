// Each method but `generate`, and the fields of its result.
#include <cmath>

#include "tests/daemon/fixture.hpp"

namespace powerinfer::testing {
namespace {

using Methods = DaemonTest;

TEST_F(Methods, ScoreReproducesTheGoldensInOneBatch) {
  start();
  expect_goldens();
}

TEST_F(Methods, ScoreReproducesTheGoldensTokenByToken) {
  start_gated({"--batch-size", "1"});
  expect_goldens();
  stop();
  EXPECT_GE(steps().size(), 8 * 12);
}

TEST_F(Methods, ScoreGivesLogProbabilitiesThatFollowFromItsLogits) {
  start({"--batch-size", "2"});
  const std::string model = golden_path("llama-dense-f16.gguf");
  const std::vector<int> tokens{1, 277, 127, 92, 379};
  const Json result = call("score", {{"model", model}, {"tokens", Json::array_of(tokens)}, {"logits", true}});
  ASSERT_EQ(result["logprobs"].as_array().size(), 4);
  double sum = 0;
  for (std::size_t i = 0; i < 4; ++i) {
    const Json::Array& row = result["logits"].as_array()[i].as_array();
    double total = 0;
    for (const Json& logit : row) total += std::exp(logit.as_number());
    const double wanted = row[tokens[i + 1]].as_number() - std::log(total);
    EXPECT_NEAR(result["logprobs"].as_array()[i].as_number(), wanted, 1e-5);
    sum += wanted;
  }
  EXPECT_NEAR(std::log(result["perplexity"].as_number()), -sum / 4, 1e-5);

  const Json by_text = call("score", {{"model", model}, {"prompt", "a b"}});
  EXPECT_EQ(by_text.find("logits"), nullptr);
  const Json tokenized = call("tokenize", {{"model", model}, {"text", "a b"}})["tokens"];
  EXPECT_EQ(by_text, call("score", {{"model", model}, {"tokens", tokenized}}));
  EXPECT_TRUE(has_fields(call("score", {{"model", model}, {"tokens", Json::Array{1}}}),
                         {{"logprobs", Json::Array{}}, {"perplexity", Json()}}));
}

TEST_F(Methods, TokenizeAndDetokenizeLoadNoModel) {
  add_model("m");
  start();
  constexpr int kSpace = ScriptedModel::kFirstWord + 4;
  constexpr int kA = ScriptedModel::kFirstByte + 'a';
  EXPECT_EQ(call("tokenize", {{"text", "a"}})["tokens"], (Json::Array{ScriptedModel::kBos, kSpace, kA}));
  EXPECT_EQ(call("tokenize", {{"text", "a"}, {"add_special", false}})["tokens"], (Json::Array{kSpace, kA}));
  EXPECT_EQ(call("tokenize", {{"text", "<|im_end|>"}, {"parse_special", true}})["tokens"],
            (Json::Array{ScriptedModel::kBos, ScriptedModel::kTurnEnd}));
  const std::string text = std::string("naïve \"你好\"\t\\ ") + '\0' + " 😀<|im_end|>\r\n";
  EXPECT_EQ(call("detokenize", {{"tokens", call("tokenize", {{"text", text}})["tokens"]}})["text"], text);
  EXPECT_EQ(call("detokenize", {{"tokens", Json::Array{ScriptedModel::kFirstByte + 0xF0, kA}}})["text"], "\uFFFDa");
  EXPECT_EQ(call("status")["models"], Json::Array{});
}

TEST_F(Methods, StatusDescribesTheDaemon) {
  start({"--threads", "3"});
  const Json status = call("status");
  EXPECT_TRUE(has_fields(status, {{"version", POWERINFER_VERSION},
                                  {"protocol", 1},
                                  {"pid", daemon_->pid()},
                                  {"connections", 1},
                                  {"requests", 0}}));
  EXPECT_TRUE(has_fields(
      status["backends"].as_array().at(0),
      {{"name", "cpu"}, {"available", true}, {"path", fs::canonical(build_path("lib/powerinfer/cpu.so")).string()}}));
  EXPECT_TRUE(has_fields(status["devices"].as_array().at(0),
                         {{"name", "cpu"}, {"threads", 3}, {"budget_bytes", 0}, {"used_bytes", 0}}));
  const std::string manual = read_file(source_path("docs/protocol.md"));
  EXPECT_GE(status["limits"].as_object().size(), 10);
  for (const auto& [name, value] : status["limits"].as_object()) EXPECT_THAT(manual, HasSubstr("| `" + name + "` |"));
}

TEST_F(Methods, LoadPinAndUnload) {
  const fs::path path = add_model("m");
  start();
  const Json loaded = call("load", {{"model", "m"}, {"pin", true}});
  EXPECT_TRUE(has_fields(loaded, {{"name", "m"},
                                  {"path", path.string()},
                                  {"state", "mapped"},
                                  {"pinned", true},
                                  {"active_requests", 0},
                                  {"bytes", fs::file_size(path)},
                                  {"kv_bytes", 0},
                                  {"device_bytes", 0},
                                  {"neurons", ScriptedModel::kWidth},
                                  {"hot_neurons", 0},
                                  {"computed_share", Json()}}));
  EXPECT_EQ(entry("m"), loaded);
  EXPECT_EQ(call("load", {{"model", path.string()}}), loaded) << "one file is one model, and stays pinned";
  EXPECT_EQ(call("load", {{"pin", false}})["pinned"], false);
  EXPECT_EQ(text_from("m"), kCounted);
  EXPECT_TRUE(entry("m")["computed_share"].is_number());

  const std::string maps = fmt::format("/proc/{}/maps", daemon_->pid());
  EXPECT_THAT(read_file(maps), HasSubstr("m.gguf"));
  EXPECT_TRUE(has_fields(call("unload", {{"model", "m"}, {"pin", false}}), {{"name", "m"}, {"state", "unloaded"}}));
  EXPECT_THAT(read_file(maps), ::testing::Not(HasSubstr("m.gguf")));
  EXPECT_EQ(call("status")["models"], Json::Array{});
  EXPECT_EQ(call("unload")["state"], "unloaded");
}

TEST_F(Methods, ShowDescribesTheFile) {
  const fs::path path = add_model("m");
  start();
  constexpr int kVocabulary = ScriptedModel::kFirstWord + 5;
  constexpr int kParameters = (2 * kVocabulary + 7 * 32 + 3) * 32;
  const Json shown = call("show");
  EXPECT_TRUE(has_fields(shown, {{"name", "m"},
                                 {"path", path.string()},
                                 {"bytes", fs::file_size(path)},
                                 {"architecture", "llama"},
                                 {"sparse", false},
                                 {"activation", "silu"},
                                 {"parameters", kParameters},
                                 {"layers", 1},
                                 {"width", 32},
                                 {"neurons", 32},
                                 {"heads", 1},
                                 {"kv_heads", 1},
                                 {"context", 4096},
                                 {"vocabulary", kVocabulary},
                                 {"kv_bytes_per_token", 2 * 32 * 2},
                                 {"bos_token", 1},
                                 {"types", Json::Object{{"F32", 4 * kParameters}}}}));
  EXPECT_THAT(shown["chat_template"].as_string(), HasSubstr("<|im_start|>"));
  EXPECT_TRUE(
      has_fields(call("show", {{"model", golden_path("opt-f16.powerinfer.gguf").string()}}),
                 {{"architecture", "opt"}, {"sparse", true}, {"activation", "relu"}, {"chat_template", Json()}}));
}

TEST_F(Methods, BenchCountsFewerBytesForSparseThanForDense) {
  start_gated();
  Json::Object params{{"model", golden_path("llama-f16.powerinfer.gguf").string()},
                      {"prompt_tokens", 8},
                      {"decode_tokens", 4},
                      {"repeats", 2},
                      {"roof", false}};
  const int id = peer_->send("bench", params);
  const Json sparse = peer_->result(id);
  params.emplace_back("dense", true);
  const Json dense = call("bench", params);
  EXPECT_TRUE(has_fields(sparse, {{"threads", 1}, {"dense", false}, {"model", params[0].second}}));
  EXPECT_EQ(sparse["prompt"]["tokens"], 8);
  EXPECT_EQ(sparse["decode"]["runs"].as_array().size(), 2);
  EXPECT_GT(sparse["decode"]["tokens_per_second"].as_number(), 0);
  EXPECT_LT(sparse["decode"]["bytes_per_token"].as_number(), dense["decode"]["bytes_per_token"].as_number());
  EXPECT_LT(sparse["decode"]["computed_share"].as_number(), 1);
  EXPECT_EQ(dense["decode"]["computed_share"], 1);
  EXPECT_TRUE(has_fields(peer_->notifications(id).at(3)["params"],
                         {{"stage", "decode"}, {"done", 1}, {"total", 2}, {"unit", "runs"}}));
  stop();
  EXPECT_EQ(steps().size(), 2 * (1 + 2 * (1 + 4))) << "each has a step to warm up, then two runs";
}

TEST_F(Methods, BenchProfilesAtADepthThatItFillsOnce) {
  start_gated();
  Json::Object params{{"model", golden_path("llama-f16.powerinfer.gguf").string()},
                      {"prompt_tokens", 0},
                      {"decode_tokens", 2},
                      {"repeats", 3},
                      {"roof", false},
                      {"profile", true},
                      {"depth", 40}};
  const Json deep = call("bench", params)["decode"];
  params.pop_back();
  const Json shallow = call("bench", params)["decode"];
  const auto bytes_by_name = [](const Json& phase) {
    std::map<std::string, std::int64_t> bytes;
    double share = 0;
    std::int64_t total = 0;
    for (const Json& operation : phase["operations"].as_array()) {
      total += bytes[operation["name"].as_string()] = operation["bytes_per_token"].as_integer();
      EXPECT_GT(operation["ms_per_token"].as_number(), 0) << operation.dump();
      if (operation["name"] != "the rest") share += operation["time_share"].as_number();
    }
    EXPECT_LT(share, 1);
    EXPECT_NEAR(total, phase["bytes_per_token"].as_integer(), 4);
    EXPECT_EQ(bytes.at("the rest"), 0);
    return bytes;
  };
  const auto bytes = bytes_by_name(deep);
  for (const char* name : {"attention matrices", "predictors", "gate and up", "down", "output matrix"})
    EXPECT_GT(bytes.at(name), 0) << name;
  const std::int64_t token_bytes = call("show", {params[0]})["kv_bytes_per_token"].as_integer();
  EXPECT_EQ(bytes.at("attention") - bytes_by_name(shallow).at("attention"), 40 * token_bytes);
  params.emplace_back("depth", 1 << 20);
  EXPECT_TRUE(is_error(ask("bench", params), "context_overflow", {"plus depth"}));
  stop();
  EXPECT_EQ(steps().size(), 1 + 2 * (1 + 3 * 2));
}

TEST_F(Methods, PrepareListAndRemove) {
  const fs::path source = add_model("m");
  start();
  const int id = peer_->send("prepare", {{"model", "m"}, {"type", "q8_0"}, {"name", "small"}});
  const Json prepared = peer_->result(id);
  EXPECT_EQ(prepared["name"], "small");
  EXPECT_EQ(peer_->notifications(id).at(0)["method"], "progress");
  EXPECT_EQ(text_from("small"), kCounted);

  const fs::path path = prepared["path"].as_string();
  EXPECT_LT(fs::file_size(path), fs::file_size(source) / 2);
  const Json listed = call("list");
  EXPECT_TRUE(has_fields(listed, {{"folder", models_.string()}, {"partial", Json::Array{}}}));
  EXPECT_TRUE(has_fields(listed["models"].as_array().at(1),
                         {{"name", "small"}, {"path", path.string()}, {"bytes", fs::file_size(path)}}));

  EXPECT_EQ(call("remove", {{"model", "small"}}), prepared);
  EXPECT_FALSE(fs::exists(path));
  EXPECT_EQ(call("status")["models"], Json::Array{});
  EXPECT_TRUE(is_error(ask("remove", {{"model", "small"}}), "model_not_found", {"small"}));
}

}  // namespace
}  // namespace powerinfer::testing
