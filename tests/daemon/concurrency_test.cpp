// Several clients at once, and clients that cancel, leave or stop reading.
#include <algorithm>
#include <deque>
#include <random>

#include "tests/daemon/fixture.hpp"

namespace powerinfer::testing {
namespace {

class Concurrency : public DaemonTest {
 protected:
  Concurrency() { add_model("m"); }

  static int generate(Peer& peer, const std::string& model = "m", int max_tokens = 100) {
    return peer.send("generate", {{"model", model}, {"prompt", "go"}, {"max_tokens", max_tokens}, {"stream", true}});
  }

  // Streams a megabyte, which is more than a socket and the daemon hold for a client, in 100 steps.
  int flood(Peer& reader) {
    const std::string word(10'000, 'x');
    add_model("wordy", ScriptedModel({word, word}));
    const int id = generate(reader, "wordy");
    await_event("step-1");
    return id;
  }

  void expect_idle(const std::string& model) {
    EXPECT_TRUE(has_fields(entry(model), {{"state", "mapped"}, {"active_requests", 0}, {"kv_bytes", 0}}));
  }
};

TEST_F(Concurrency, StatusAndOtherModelsAnswerDuringALoad) {
  add_model("other");
  hold("load-1");
  start_gated();
  const int id = generate(*peer_);
  await_event("load-1");
  EXPECT_TRUE(has_fields(entry("m"), {{"state", "loading"}, {"active_requests", 1}}));
  EXPECT_EQ(text_from("other"), kCounted);
  EXPECT_FALSE(peer_->is_answered(id));
  release("load-1");
  EXPECT_EQ(peer_->result(id)["text"], kCounted);
}

TEST_F(Concurrency, EverythingButComputingAnswersDuringAStep) {
  add_model("other");
  hold("step-2");
  start_gated();
  const int id = generate(*peer_);
  await_event("step-2");
  EXPECT_TRUE(has_fields(entry("m"), {{"state", "mapped"}, {"active_requests", 1}, {"kv_bytes", 32 * 128}}));
  EXPECT_EQ(call("tokenize", {{"model", "m"}, {"text", "go"}})["tokens"].as_array().size(), 4);
  EXPECT_EQ(call("load", {{"model", "other"}})["state"], "mapped");
  EXPECT_EQ(peer_->streamed_text(id), " one") << "a token goes out before the next is computed";
  release("step-2");
  EXPECT_EQ(peer_->result(id)["text"], kCounted);
}

TEST_F(Concurrency, AClientThatClosesItsWritingHalfGetsItsAnswers) {
  hold("step-1");
  start_gated();
  Peer quiet = connect();
  const int first = generate(quiet);
  const int second = generate(quiet);
  quiet.connection.finish_sending();
  await_entry("m", {{"active_requests", 2}});
  release("step-1");
  EXPECT_EQ(quiet.result(first)["text"], kCounted);
  EXPECT_EQ(quiet.result(second)["text"], kCounted);
  EXPECT_TRUE(quiet.receive().is_null());
}

TEST_F(Concurrency, CompanyDoesNotChangeAReply) {
  start({"--batch-size", "3"});
  const Words models{golden_path("llama-q4_0.powerinfer.gguf"), golden_path("falcon-f16.powerinfer.gguf")};
  const auto params = [&](int i) {
    return Json::Object{{"model", models[i % 2]},
                        {"tokens", Json::Array(i + 1, 50 + i)},
                        {"seed", i},
                        {"max_tokens", 12},
                        {"ignore_eos", true}};
  };
  std::deque<Peer> peers;
  for (int i = 0; i < 20; ++i) peers.emplace_back(socket_).send("generate", params(i));
  std::vector<Json> together;
  together.reserve(peers.size());
  for (Peer& peer : peers) together.push_back(peer.result(1)["tokens"]);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(call("generate", params(i))["tokens"], together[i]) << i;
  EXPECT_EQ(call("status")["models"].as_array().size(), 2);
}

// Each short request arrives while the one before it computes, so a short one is always waiting.
TEST_F(Concurrency, AStreamOfShortRequestsDoesNotStarveALongOne) {
  constexpr int kLong = 10;
  constexpr int kShort = 20;
  for (const char* event : {"step-1", "step-2"}) hold(event);
  start_gated({"--batch-size", "1"});
  const int id = peer_->send("score", {{"tokens", Json::Array(3, kLong)}});
  await_event("step-1");
  peer_->send("score", {{"tokens", Json::Array{kShort}}});
  await_scheduled(2);
  release("step-1");
  await_event("step-2");
  const int last = peer_->send("score", {{"tokens", Json::Array{kShort + 1}}});
  await_scheduled(3);
  release("step-2");
  peer_->result(id);
  peer_->result(last);
  stop();
  const std::vector<int> order = steps();
  EXPECT_GE(std::count(order.begin(), std::ranges::find(order, kShort + 1), kLong), 2)
      << ::testing::PrintToString(order);
}

TEST_F(Concurrency, CancelEndsAReplyAfterTheStepUnderWay) {
  hold("step-2");
  start_gated();
  const int id = generate(*peer_);
  await_event("step-2");
  EXPECT_EQ(connect().call("cancel", {{"id", id}})["cancelled"], false) << "ids belong to their connection";
  EXPECT_EQ(call("cancel", {{"id", id}})["cancelled"], true);
  release("step-2");
  EXPECT_TRUE(has_fields(peer_->result(id), {{"text", " one two"}, {"finish_reason", "cancelled"}}));
  EXPECT_EQ(peer_->streamed_text(id), " one two");
  EXPECT_EQ(call("cancel", {{"id", id}})["cancelled"], false);
  expect_idle("m");
  stop();
  EXPECT_EQ(steps().size(), 2);
}

TEST_F(Concurrency, CancelWhileWaitingForAnothersLoad) {
  hold("load-1");
  start_gated();
  const int loader = peer_->send("load");
  await_event("load-1");
  const int reply = generate(*peer_);
  const int score = peer_->send("score", {{"prompt", "go"}});
  await_entry("m", {{"active_requests", 3}});
  for (const int id : {reply, score}) EXPECT_EQ(call("cancel", {{"id", id}})["cancelled"], true);
  EXPECT_TRUE(has_fields(peer_->result(reply),
                         {{"text", ""}, {"tokens", Json::Array{}}, {"finish_reason", "cancelled"}, {"model", "m"}}));
  EXPECT_TRUE(is_error(peer_->answer(score), "cancelled"));
  release("load-1");
  EXPECT_TRUE(has_fields(peer_->result(loader), {{"state", "mapped"}, {"active_requests", 0}}));
}

TEST_F(Concurrency, AClientThatStopsReadingStallsOnlyItself) {
  add_model("endless", ScriptedModel::endless());
  start_gated();
  Peer stalled = connect();
  const int id = flood(stalled);
  // They take turns, so by the end of this one the other would have finished twice.
  EXPECT_EQ(peer_->result(generate(*peer_, "endless", 200))["finish_reason"], "length");
  EXPECT_EQ(entry("wordy")["active_requests"], 1);
  EXPECT_EQ(stalled.result(id)["text"].as_string().size(), 1'000'000);
  EXPECT_EQ(stalled.streamed_text(id).size(), 1'000'000);
}

TEST_F(Concurrency, AClientThatStopsReadingHoldsUpNeitherAnUnloadNorTheExit) {
  start_gated();
  Peer stalled = connect();
  const int id = flood(stalled);
  EXPECT_EQ(call("unload", {{"model", "wordy"}})["state"], "unloaded");
  stop();
  EXPECT_THROW(stalled.answer(id), std::runtime_error);
}

TEST_F(Concurrency, UnreadLogitsDoNotPileUp) {
  add_model("endless", ScriptedModel::endless());
  start_gated();
  Peer stalled = connect();
  const Json::Object params{
      {"model", golden_path("llama-dense-f16.gguf").string()}, {"tokens", Json::Array(40, 9)}, {"logits", true}};
  constexpr int kRequests = 8;  // of 150 KB each
  for (int i = 0; i < kRequests; ++i) stalled.send("score", params);
  await_event("step-1");
  eventually("all are scheduled or have an answer", [&] {
    const Json status = call("status");
    return status["requests"] == Json(scheduled_in(status));
  });
  peer_->result(generate(*peer_, "endless", 20));
  EXPECT_GT(entry(params[0].second.as_string())["active_requests"].as_integer(), 0);
  for (int id = 1; id <= kRequests; ++id) EXPECT_EQ(stalled.result(id)["logits"].as_array().size(), 40);
}

TEST_F(Concurrency, UnloadInMidReplyWhileAnotherModelLoads) {
  add_model("other");
  for (const char* event : {"step-2", "load-2"}) hold(event);
  start_gated();
  const int reply = generate(*peer_);
  await_event("step-2");
  const int load = peer_->send("load", {{"model", "other"}});
  await_event("load-2");
  const int unload = peer_->send("unload", {{"model", "m"}});
  await_entry("m", {{"state", "unloading"}, {"active_requests", 1}});
  EXPECT_FALSE(peer_->is_answered(unload));
  release("step-2");
  EXPECT_EQ(peer_->result(reply)["text"], kCounted);
  EXPECT_EQ(peer_->result(unload)["state"], "unloaded");
  EXPECT_THAT(read_file(fmt::format("/proc/{}/maps", daemon_->pid())), ::testing::Not(HasSubstr("/m.gguf")));
  EXPECT_EQ(entry("other")["state"], "loading");
  release("load-2");
  EXPECT_EQ(peer_->result(load)["state"], "mapped");
}

TEST_F(Concurrency, FiveClientsShareOneLoadThoughItsStarterLeaves) {
  hold("load-1");
  start_gated();
  std::deque<Peer> peers;
  generate(peers.emplace_back(socket_));
  await_event("load-1");
  for (int i = 0; i < 4; ++i) generate(peers.emplace_back(socket_));
  await_entry("m", {{"active_requests", 5}});
  for (int i = 0; i < 3; ++i) peers.pop_front();
  await_status({{"connections", 3}});
  for (int i = 0; i < 3; ++i) generate(peers.emplace_back(socket_));
  release("load-1");
  for (Peer& peer : peers) EXPECT_EQ(peer.result(1)["text"], kCounted);
  await_status({{"requests", 0}});
  expect_idle("m");
  stop();
  EXPECT_THAT(daemon_->errors(), ::testing::Not(HasSubstr("gate: load 2")));
  EXPECT_GE(steps().size(), 5);
}

TEST_F(Concurrency, NothingIsComputedOrKeptIfAllLeaveDuringALoad) {
  hold("load-1");
  start_gated();
  std::deque<Peer> peers;
  for (int i = 0; i < 5; ++i) generate(peers.emplace_back(socket_));
  await_entry("m", {{"active_requests", 5}});
  peers.clear();
  await_status({{"connections", 1}});
  release("load-1");
  await_status({{"requests", 0}});
  expect_idle("m");
  stop();
  EXPECT_EQ(steps().size(), 0);
}

TEST_F(Concurrency, ClientsThatLeaveStopTheirWorkWithinAStep) {
  hold("step-2");
  start_gated({"--batch-size", "4"});
  {
    Peer in_prompt = connect();
    in_prompt.send("generate", {{"tokens", Json::Array(100, 10)}});
    in_prompt.connection.finish_sending();
    await_event("step-2");
    Peer queued = connect();
    generate(queued);
    await_entry("m", {{"active_requests", 2}});
  }
  await_status({{"connections", 1}});
  release("step-2");
  EXPECT_EQ(call("unload")["state"], "unloaded");
  stop();
  EXPECT_EQ(steps(), (std::vector{10, 10}));
}

TEST_F(Concurrency, AFailedLoadFailsAllWhoWaitAndTheNextOneTriesAgain) {
  hold("load-1");
  make_fail("load-1");
  start_gated();
  const std::array ids{generate(*peer_), generate(*peer_)};
  await_entry("m", {{"active_requests", 2}});
  release("load-1");
  for (const int id : ids)
    EXPECT_TRUE(is_error(peer_->answer(id), "out_of_memory", {"m.gguf", "the gate failed load 1"}));
  EXPECT_EQ(call("status")["models"], Json::Array{});
  EXPECT_EQ(text_from("m"), kCounted);
}

TEST_F(Concurrency, AFailedStepFailsOneRequest) {
  make_fail("step-2");
  start_gated();
  const int id = generate(*peer_);
  EXPECT_TRUE(is_error(peer_->answer(id), "backend_failed", {"the gate failed step 2"}));
  EXPECT_EQ(peer_->streamed_text(id), " one");
  expect_idle("m");
  EXPECT_EQ(text_from("m"), kCounted);
}

class RandomMix : public DaemonTest, public ::testing::WithParamInterface<int> {
 protected:
  struct Visitor {
    Peer peer;
    std::map<int, std::string> replies;  // the whole text of each `generate`
    int last_id = 0;
  };

  int below(int count) { return static_cast<int>(random_() % count); }

  void act(std::optional<Visitor>& visitor) {
    if (!visitor) visitor.emplace(Visitor{connect()});
    Peer& peer = visitor->peer;
    const std::string model = below(2) == 0 ? "a" : "b";
    const int choice = below(20);
    if (choice < 8) {
      const int pairs = below(20);
      visitor->last_id = peer.send(
          "generate",
          {{"model", model}, {"tokens", Json::Array(1 + below(70), 9)}, {"max_tokens", 2 * pairs}, {"stream", true}});
      std::string& text = visitor->replies[visitor->last_id];
      for (int i = 0; i < pairs; ++i) text += " tick tock";
    } else if (choice < 12) {
      visitor->last_id = peer.send("cancel", {{"id", visitor->last_id - below(3)}});
    } else if (choice < 14) {
      visitor->last_id = peer.send("score", {{"model", model}, {"tokens", Json::Array(1 + below(70), 9)}});
    } else if (choice < 17) {
      visitor->last_id = peer.send(std::array{"load", "unload", "show"}[choice - 14], {{"model", model}});
    } else if (choice < 19) {
      if (visitor->last_id != 0) peer.answer(visitor->last_id);
    } else {
      if (below(2) == 0) settle(*visitor);
      visitor.reset();
    }
  }

  void settle(Visitor& visitor) {
    visitor.peer.connection.finish_sending();
    while (!visitor.peer.receive().is_null()) continue;
    for (int id = 1; id <= visitor.last_id; ++id) {
      const Json answer = visitor.peer.answer(id);
      if (!visitor.replies.contains(id)) {
        EXPECT_TRUE(answer["result"].is_object() || is_error(answer, "cancelled")) << answer.dump();
        continue;
      }
      const std::string text = visitor.peer.streamed_text(id);
      const bool cancelled = answer["result"]["finish_reason"] == Json("cancelled");
      EXPECT_EQ(answer["result"]["text"], text) << answer.dump();
      EXPECT_EQ(text, visitor.replies[id].substr(0, cancelled ? text.size() : std::string::npos));
      ++checked_replies_;
    }
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  int checked_replies_ = 0;
};

TEST_P(RandomMix, EveryRequestIsAnsweredOnceAndNothingIsLeft) {
  for (const char* name : {"a", "b"}) add_model(name, ScriptedModel::endless());
  start({"--batch-size", "16", "--threads", "1"});
  std::array<std::optional<Visitor>, 6> visitors;
  for (int i = 0; i < 400; ++i) act(visitors[below(visitors.size())]);
  for (std::optional<Visitor>& visitor : visitors) {
    if (visitor) settle(*visitor);
  }
  EXPECT_GT(checked_replies_, 20);
  await_status({{"connections", 1}, {"requests", 0}});
  for (const char* name : {"a", "b"}) {
    EXPECT_TRUE(has_fields(call("load", {{"model", name}}), {{"active_requests", 0}, {"kv_bytes", 0}}));
  }
  EXPECT_EQ(call("status")["models"].as_array().size(), 2);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomMix, ::testing::Values(1, 2, 3));

}  // namespace
}  // namespace powerinfer::testing
