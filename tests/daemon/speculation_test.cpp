// Whether a step verifies a draft depends on how long steps take, so here each seems to take an hour, which no noise
// upsets.
#include <cmath>

#include "tests/daemon/gpu_fixture.hpp"

namespace powerinfer::testing {
namespace {

class Speculation : public GpuTest {
 protected:
  // Of the model that runs first, or with "step" of all.
  void start_even(Words arguments = {}, const std::string& which = "first") {
    write_file(home_ / ("slow-" + which + "-0"), "");
    environment_["LD_LIBRARY_PATH"] = build_path("tests/gate_plugins");
    environment_["LD_PRELOAD"] = "gate.so";
    environment_["ASAN_OPTIONS"] = "verify_asan_link_order=0";  // The gate replaces nothing that allocates.
    arguments.insert(arguments.end(), {"--speculation", "auto"});
    start_gated(std::move(arguments));
  }

  static Json::Object with(Json::Object params, const Json::Object& more) {
    params.insert(params.end(), more.begin(), more.end());
    return params;
  }

  // The result, having checked it against that of one token at a time.
  Json same_as_plain(const Json::Object& params, const Json::Object& drafting = {}) {
    const Json plain = call("generate", with(params, {{"speculate", false}, {"cache", false}}));
    EXPECT_EQ(plain["timings"].find("drafted_tokens"), nullptr);
    const int id = peer_->send("generate", with(with(params, drafting), {{"stream", true}}));
    Json result = peer_->result(id);
    for (const char* key : {"tokens", "text", "finish_reason", "logprobs"}) EXPECT_EQ(result[key], plain[key]) << key;
    EXPECT_EQ(peer_->streamed_text(id), plain["text"].as_string());
    return result;
  }

  static std::int64_t count_of(const Json& result, const char* key) {
    return result["timings"][key].is_null() ? 0 : result["timings"][key].as_integer();
  }

  // Every logit of these models depends on every token before it.
  static Json::Object golden_request(const char* model, int seed) {
    return {{"model", golden_path(model).string()},
            {"tokens", Json::Array{1, 30 + seed, 40, 50}},
            {"max_tokens", 70},
            {"ignore_eos", true},
            {"temperature", seed == 0 ? 0 : 0.3},
            {"seed", seed},
            {"logprobs", 1}};
  }
};

TEST_F(Speculation, ARepeatingReplyTakesFewStepsAndEndsWhereItWould) {
  add_model("loop", ScriptedModel::endless());
  start_even({"--context", "150"});
  const Json::Object go{{"model", "loop"}, {"prompt", "go"}};
  const Json result = same_as_plain(with(go, {{"max_tokens", 101}}));
  EXPECT_GT(count_of(result, "accepted_tokens"), 60);
  EXPECT_EQ(count_of(result, "accepted_tokens"), count_of(result, "drafted_tokens"));
  EXPECT_EQ(same_as_plain(with(go, {{"max_tokens", 1000}}))["context_full"], true);
  std::string stop;
  for (int i = 0; i < 20; ++i) stop += " tick tock";
  EXPECT_EQ(same_as_plain(with(go, {{"stop", stop}}))["finish_reason"], "stop");
  EXPECT_TRUE(has_fields(entry("loop"), {{"kv_bytes", 0}}));
}

TEST_F(Speculation, WrongDraftsChangeNoTokenAndLeaveASoundCache) {
  start_even();
  std::int64_t accepted = 0;
  std::int64_t drafted = 0;
  for (int seed = 0; seed < 4; ++seed) {
    Json::Object params = golden_request("llama-dense-f16.gguf", seed);
    const Json result = same_as_plain(params, {{"draft_model", "b"}});
    accepted += count_of(result, "accepted_tokens");
    drafted += count_of(result, "drafted_tokens");

    Json::Array tokens = params[1].second.as_array();
    tokens.insert(tokens.end(), result["tokens"].as_array().begin(), result["tokens"].as_array().end());
    params[1].second = tokens;
    params[2].second = 5;
    EXPECT_EQ(same_as_plain(params)["usage"]["cached_tokens"], tokens.size() - 1);
  }
  EXPECT_GT(accepted, 0);
  EXPECT_GT(drafted, accepted);
  EXPECT_TRUE(has_fields(entry("b"), {{"active_requests", 0}, {"kv_bytes", 0}}));
}

TEST_F(Speculation, AUselessDraftModelSoonRests) {
  add_model("loop", ScriptedModel({"▁a", "▁b", "▁c", "▁a"}));
  add_model("contrary", ScriptedModel({"▁a", "▁b", "▁c", "▁c"}));
  start_even({}, "step");
  call("generate", {{"model", "loop"},
                    {"prompt", "go"},
                    {"max_tokens", 300},
                    {"temperature", 100},
                    {"top_k", 0},
                    {"top_p", 1},
                    {"min_p", 0},
                    {"seed", 1},
                    {"ignore_eos", true},
                    {"draft_model", "contrary"}});
  stop();
  EXPECT_GT(steps().size(), 300);
  EXPECT_LT(steps().size(), 320);
}

TEST_F(Speculation, AWrongGuessThatOverflowsFailsNothing) {
  constexpr int kA = ScriptedModel::kFirstWord;
  ScriptedModel flawed({"▁a", "▁b", "▁c", "▁b"});
  flawed.tensors.front().values[std::size_t{kA} * ScriptedModel::kWidth] = std::nanf("");
  add_model("flawed", flawed);
  add_model("contrary", ScriptedModel({"▁a", "▁b", "▁c", "▁a"}));
  start_even();
  const Json result = same_as_plain({{"model", "flawed"}, {"tokens", Json::Array{kA + 1}}, {"max_tokens", 40}},
                                    {{"draft_model", "contrary"}});
  EXPECT_EQ(count_of(result, "drafted_tokens"), 0) << "the first draft is void, and no other follows";
  EXPECT_TRUE(
      is_error(ask("generate", {{"model", "flawed"}, {"tokens", Json::Array{kA}}}), "backend_failed", {"finite"}));
}

TEST_F(Speculation, RefusesADraftModelThatCannotServe) {
  add_model("loop", ScriptedModel::endless());
  start();
  const auto drafted_by = [&](const char* model, const Json::Object& more = {}) {
    return ask("generate", with({{"model", "loop"}, {"prompt", "go"}, {"draft_model", model}}, more));
  };
  EXPECT_TRUE(is_error(drafted_by("loop"), "invalid_params", {"the model itself"}));
  EXPECT_TRUE(is_error(drafted_by("a"), "invalid_params", {"a cannot draft for loop", "same family"}));
  EXPECT_TRUE(is_error(drafted_by("absent"), "model_not_found", {"absent"}));
  EXPECT_TRUE(is_error(drafted_by("m", {{"n", 2}}), "invalid_params", {"n is over 1"}));
  EXPECT_TRUE(has_fields(entry("a"), {{"active_requests", 0}}));
}

TEST_F(Speculation, ATableNamesTheDraftModelAndARequestCanDoWithout) {
  write_file(home_ / "settings.toml", "[models.a]\ndraft_model = \"b\"\n");
  start({"--config", home_ / "settings.toml"});
  call("generate", with(reply_params("a"), {{"draft_model", ""}}));
  EXPECT_TRUE(entry("b").is_null());
  reply_from("a");
  EXPECT_FALSE(entry("b").is_null());
}

TEST_F(Speculation, OnAGpuItWaitsToBeAskedAndTheDraftModelStaysOnTheCpu) {
  start_gpu();
  const Json unasked = call("generate", with(reply_params("a", 10), {{"draft_model", "b"}}));
  EXPECT_EQ(count_of(unasked, "drafted_tokens"), 0);
  EXPECT_THAT(warnings_of(unasked), HasSubstr("set speculate or reproducible"));
  const Json asked = call("generate", with(reply_params("a", 10), {{"draft_model", "b"}, {"speculate", true}}));
  EXPECT_TRUE(ran_as_asked_on("emulated:0", asked));
  EXPECT_EQ(asked["tokens"], unasked["tokens"]);
  EXPECT_EQ(resident_models(), Words{"a"});
  EXPECT_THAT(warnings_of(call("generate", with(reply_params("c"), {{"draft_model", "a"}}))),
              HasSubstr("a was not used as a draft model"));
}

}  // namespace
}  // namespace powerinfer::testing
