// Requests that share steps, pages and the host's memory.
#include <algorithm>
#include <cmath>

#include "tests/daemon/fixture.hpp"

namespace powerinfer::testing {
namespace {

class Batching : public DaemonTest {
 protected:
  // Of the golden model.
  static constexpr int kPageBytes = 32 * 384;

  // Every logit of this model depends on every token before it.
  static Json::Object request(const Json::Array& tokens, int max_tokens, Json::Object more = {}) {
    more.insert(more.end(), {{"model", golden_path("llama-dense-f16.gguf").string()},
                             {"tokens", tokens},
                             {"max_tokens", max_tokens},
                             {"ignore_eos", true}});
    if (std::ranges::count(more, "seed", &Json::Object::value_type::first) == 0) more.emplace_back("temperature", 0);
    return more;
  }

  static Json::Array text(int topic, int length) {
    Json::Array tokens;
    for (int i = 0; i < length; ++i) tokens.emplace_back(3 + (topic + i * i) % 380);
    return tokens;
  }

  Json uncached(const Json::Array& tokens, int max_tokens) {
    return call("generate", request(tokens, max_tokens, {{"cache", false}}))["tokens"];
  }
  Json memory(std::string_view field) { return call("status")["memory"][field]; }
};

TEST_F(Batching, RequestsShareStepsAndKeepTheirOwnText) {
  hold("step-1");
  start_gated();
  std::vector<int> ids(8);
  for (int i = 0; i < 8; ++i) ids[i] = peer_->send("generate", request(text(i, 5), 20));
  await_scheduled(8);
  release("step-1");
  for (int i = 0; i < 8; ++i) peer_->result(ids[i]);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(peer_->result(ids[i])["tokens"], uncached(text(i, 5), 20));
  stop();
  EXPECT_LT(steps().size(), 8 * 20 + 2 * 20);
}

TEST_F(Batching, ALongPromptDoesNotStopAReply) {
  add_model("m", ScriptedModel::endless());
  hold("step-2");
  start_gated({"--batch-size", "32"});
  const int stream = peer_->send("generate", {{"prompt", "go"}, {"max_tokens", 20}, {"stream", true}});
  await_event("step-2");
  const int slow = peer_->send("generate", {{"tokens", Json::Array(1000, 9)}, {"max_tokens", 1}});
  await_scheduled(2);
  release("step-2");
  peer_->result(stream);
  EXPECT_FALSE(peer_->is_answered(slow));
  peer_->result(slow);
}

TEST_F(Batching, AnInteractiveRequestPassesAFullQueue) {
  add_model("m", ScriptedModel::endless());
  hold("step-1");
  start_gated({"--batch-size", "16"});
  std::vector<int> ids(40);
  for (int i = 0; i < 40; ++i)
    ids[i] = peer_->send("generate", {{"tokens", Json::Array(64, 10 + i)}, {"max_tokens", 2}});
  await_scheduled(40);
  const int urgent =
      peer_->send("generate", {{"tokens", Json::Array(40, 7)}, {"max_tokens", 3}, {"priority", "interactive"}});
  await_scheduled(41);
  release("step-1");
  peer_->result(urgent);
  for (const int id : ids) EXPECT_FALSE(peer_->is_answered(id));
  EXPECT_TRUE(is_error(ask("generate", {{"prompt", "go"}, {"priority", "high"}}), "invalid_params", {"interactive"}));
}

TEST_F(Batching, TheNextTurnComputesOnlyWhatIsNewAndSaysTheSame) {
  start();
  Json::Array tokens = text(1, 45);
  const Json first = call("generate", request(tokens, 10));
  EXPECT_EQ(first["usage"]["cached_tokens"], 0);
  for (const Json& token : first["tokens"].as_array()) tokens.push_back(token);
  for (const Json& token : text(2, 20)) tokens.push_back(token);
  const Json second = connect().call("generate", request(tokens, 10));
  EXPECT_EQ(second["usage"]["cached_tokens"], 45 + 9);
  EXPECT_EQ(second["tokens"], uncached(tokens, 10));
  tokens[50] = 1;
  const Json edited = call("generate", request(tokens, 10));
  EXPECT_EQ(edited["usage"]["cached_tokens"], 50);
  EXPECT_EQ(edited["tokens"], uncached(tokens, 10));
  EXPECT_EQ(call("generate", request(tokens, 1, {{"cache", false}}))["usage"]["cached_tokens"], 0);
  EXPECT_TRUE(has_fields(call("status")["memory"], {{"kv_bytes", 0}, {"cached_bytes", (3 + 2) * kPageBytes}}));
}

TEST_F(Batching, ACancelledRequestKeepsWhatItComputed) {
  hold("step-3");
  start_gated({"--batch-size", "10"});
  const int id = peer_->send("generate", request(text(1, 60), 5));
  await_event("step-3");
  call("cancel", {{"id", id}});
  release("step-3");
  EXPECT_EQ(peer_->result(id)["finish_reason"], "cancelled");
  const Json again = call("generate", request(text(1, 60), 5));
  EXPECT_EQ(again["usage"]["cached_tokens"], 30);
  EXPECT_EQ(again["tokens"], uncached(text(1, 60), 5));
}

TEST_F(Batching, ASupersededRequestEndsAndLeavesItsPrefixToTheNext) {
  hold("step-3");
  start_gated({"--batch-size", "10"});
  const int first = peer_->send("generate", request(text(1, 60), 5, {{"supersede", "cursor"}}));
  await_event("step-3");
  Peer other = connect();
  const int elsewhere = other.send("generate", request(text(2, 5), 5, {{"supersede", "cursor"}}));
  const int another_key = peer_->send("generate", request(text(3, 5), 5, {{"supersede", "hover"}}));
  const int second = peer_->send("generate", request(text(1, 61), 5, {{"supersede", "cursor"}}));
  const int third = peer_->send("generate", request(text(1, 62), 5, {{"supersede", "cursor"}}));
  call("status");
  release("step-3");
  for (const int id : {first, second}) EXPECT_EQ(peer_->result(id)["finish_reason"], "cancelled");
  EXPECT_EQ(peer_->result(third)["usage"]["cached_tokens"], 30);
  EXPECT_EQ(peer_->result(third)["tokens"], uncached(text(1, 62), 5));
  EXPECT_EQ(peer_->result(another_key)["finish_reason"], "length");
  EXPECT_EQ(other.result(elsewhere)["finish_reason"], "length");
  EXPECT_TRUE(is_error(ask("generate", request(text(1, 1), 1, {{"supersede", std::string(257, 'k')}})),
                       "invalid_params", {"256"}));
}

TEST_F(Batching, SeveralCompletionsShareOnePromptAndAreThoseOfTheNextSeeds) {
  hold("step-3");
  start_gated();
  const int id = peer_->send("generate", request(text(1, 70), 12, {{"n", 5}, {"seed", 3}, {"stream", true}}));
  await_event("step-3");
  EXPECT_EQ(memory("kv_bytes"), (2 + 5) * kPageBytes);
  release("step-3");
  const Json result = peer_->result(id);
  std::array<std::string, 5> streamed;
  for (const Json& delta : peer_->notifications(id))
    streamed.at(delta["params"]["index"].as_integer()) += delta["params"]["text"].as_string();
  for (int i = 0; i < 5; ++i) {
    const Json alone = call("generate", request(text(1, 70), 12, {{"seed", 3 + i}, {"cache", false}}));
    EXPECT_TRUE(has_fields(result["choices"].as_array().at(i),
                           {{"tokens", alone["tokens"]}, {"text", streamed[i]}, {"finish_reason", "length"}}));
  }
  EXPECT_NE(streamed[0], streamed[1]);
  EXPECT_EQ(result["text"], streamed[0]);
  EXPECT_TRUE(has_fields(result["usage"], {{"prompt_tokens", 70}, {"completion_tokens", 60}}));
  EXPECT_EQ(call("generate", request(text(1, 3), 0, {{"n", 2}}))["choices"].as_array().size(), 2);
  EXPECT_TRUE(is_error(ask("generate", request(text(1, 3), 1, {{"n", 65}})), "invalid_params", {"64"}));
}

TEST_F(Batching, ATextThatOverflowsFailsNoOtherInItsStep) {
  constexpr int kBad = 9;
  ScriptedModel model = ScriptedModel::counting();
  std::ranges::find(model.tensors, "token_embd.weight", &FloatTensor::name)->values[kBad * ScriptedModel::kWidth] = NAN;
  add_model("m", model);
  hold("step-1");
  start_gated();
  const int good = peer_->send("generate", {{"prompt", "go"}});
  await_event("step-1");
  const int bad = peer_->send("generate", {{"tokens", Json::Array{kBad}}});
  await_scheduled(2);
  release("step-1");
  EXPECT_TRUE(is_error(peer_->answer(bad), "backend_failed", {"not finite"}));
  EXPECT_EQ(peer_->result(good)["text"], kCounted);
}

TEST_F(Batching, AHundredLongRequestsInLittleMemoryAllGetTheirOwnReplies) {
  constexpr int kPages = 12;
  const auto budget = fs::file_size(golden_path("llama-dense-f16.gguf")) + kPages * kPageBytes;
  start({"--memory-budget", fmt::format("{}K", budget / 1024), "--batch-size", "16", "--threads", "1"});
  const auto params = [](int i) {
    return i % 5 == 4 ? request(text(i % 10, 33), 40, {{"n", 2}, {"seed", 1}, {"priority", "background"}})
                      : request(text(i % 10, 5 + i % 10), 90, {{"cache", i % 2 == 0}});
  };
  std::vector<Json> expected(10);
  for (int i = 0; i < 10; ++i) expected[i] = call("generate", params(i));
  const Json::Object score{
      {"model", golden_path("llama-dense-f16.gguf").string()}, {"tokens", text(1, 100)}, {"priority", "background"}};
  const Json logprobs = call("score", score)["logprobs"];
  const int scored = peer_->send("score", score);
  std::vector<int> ids(100);
  for (int i = 0; i < 100; ++i) ids[i] = peer_->send("generate", params(i));
  for (int i = 0; i < 100; ++i) {
    EXPECT_TRUE(has_fields(peer_->result(ids[i]), {{"tokens", expected[i % 10]["tokens"]}})) << i;
    EXPECT_EQ(peer_->result(ids[i])["choices"], expected[i % 10]["choices"]) << i;
    const Json now = call("status")["memory"];
    EXPECT_LE(now["kv_bytes"].as_integer() + now["cached_bytes"].as_integer(), kPages * kPageBytes);
  }
  EXPECT_EQ(peer_->result(scored)["logprobs"], logprobs);
}

TEST_F(Batching, CompletionsThatWerePausedComputeTheirPromptOnceMore) {
  const auto budget = fs::file_size(golden_path("llama-dense-f16.gguf")) + 7 * kPageBytes;
  const Json::Object several = request(text(1, 70), 6, {{"n", 4}, {"seed", 1}, {"cache", false}});
  hold("step-2");
  start_gated({"--memory-budget", fmt::format("{}K", budget / 1024)});
  const int paused = peer_->send("generate", several);
  await_event("step-2");
  const int urgent = peer_->send("generate", request(text(2, 100), 2, {{"priority", "interactive"}, {"cache", false}}));
  await_scheduled(2);
  release("step-2");
  peer_->result(urgent);
  const Json choices = peer_->result(paused)["choices"];
  EXPECT_EQ(call("generate", several)["choices"], choices);
  stop();
  EXPECT_EQ(std::ranges::count(steps(), text(1, 1)[0].as_integer()), 3);
}

TEST_F(Batching, IdleModelsLeaveMemoryLeastRecentlyUsedFirstButNotPinnedOnes) {
  for (const char* name : {"b", "c", "d"}) add_model(name);
  const auto bytes = fs::file_size(add_model("a"));
  start({"--memory-budget", fmt::format("{}K", bytes * 7 / 2 / 1024), "--prefix-cache", "0"});
  call("load", {{"model", "a"}, {"pin", true}});
  for (const char* name : {"b", "c", "b", "d"}) EXPECT_EQ(text_from(name), kCounted);
  for (const char* name : {"a", "b", "d"}) EXPECT_EQ(entry(name)["state"], "mapped") << name;
  EXPECT_TRUE(entry("c").is_null());
  EXPECT_EQ(memory("cached_bytes"), 0);
}

TEST_F(Batching, TheCacheKeepsToItsShare) {
  start({"--prefix-cache", fmt::format("{}K", 3 * kPageBytes / 1024)});
  for (int topic = 0; topic < 5; ++topic) call("generate", request(text(topic, 20), 1));
  EXPECT_EQ(memory("cached_bytes"), 3 * kPageBytes);
  EXPECT_EQ(call("generate", request(text(2, 20), 1))["usage"]["cached_tokens"], 19);
  EXPECT_EQ(call("generate", request(text(1, 20), 1))["usage"]["cached_tokens"], 0);
}

TEST_F(Batching, AModelLargerThanTheMemoryRunsWithAWarning) {
  const auto bytes = fs::file_size(add_model("m"));
  start({"--memory-budget", fmt::format("{}K", bytes / 2 / 1024)});
  const Json result = call("generate", {{"prompt", "go"}});
  EXPECT_EQ(result["text"], kCounted);
  EXPECT_THAT(result["warnings"].dump(), HasSubstr("read from disk"));
}

}  // namespace
}  // namespace powerinfer::testing
