// The real pi against the real daemon.
#include <csignal>
#include <fstream>

#include "tests/daemon/fixture.hpp"
#include "tests/support/fake_hub.hpp"

namespace powerinfer::testing {
namespace {

class WithPi : public DaemonTest {
 protected:
  void TearDown() override {
    if (!daemon_ && fs::exists(socket_)) stop_the_daemon_that_pi_started();
    DaemonTest::TearDown();
  }

  Launch pi_launch(Words arguments) const { return {build_path("bin/pi"), std::move(arguments), environment_}; }
  Outcome pi(Words arguments) const { return run_program(pi_launch(std::move(arguments))); }

  // The output of a command that must succeed.
  std::string printed(Words arguments, std::optional<std::string_view> input = std::nullopt) const {
    const Outcome outcome = run_program(pi_launch(std::move(arguments)), input);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.output;
  }

  // It is not our child, so its log stands in for its exit status.
  void stop_the_daemon_that_pi_started() {
    Peer peer = connect();
    const auto pid = static_cast<pid_t>(peer.call("status")["pid"].as_integer());
    ASSERT_EQ(kill(pid, SIGTERM), 0);
    eventually("it has left", [&] {
      std::error_code gone;
      return fs::read_symlink(fmt::format("/proc/{}/exe", pid), gone).empty();
    });
    EXPECT_THAT(read_file(home_ / "state/powerinfer/powerinferd.log"),
                ::testing::EndsWith("stopping, because it was told to\n"));
  }
};

TEST_F(WithPi, AskStartsOneDaemonHoweverManyAskAtOnce) {
  add_model("m");
  Process first(pi_launch({"ask", "Count."}));
  Process second(pi_launch({"ask", "Count."}));
  for (Process* asker : {&first, &second}) {
    EXPECT_EQ(asker->wait(), 0) << asker->errors();
    EXPECT_EQ(asker->output(), "one two three four");
    EXPECT_EQ(asker->errors(), "");
  }
  // A daemon that lost the race leaves by itself, but one that is still starting would take the socket after us.
  eventually("the loser has left", [&] {
    int daemons = 0;
    for (const fs::path& process : fs::directory_iterator("/proc")) {
      std::string command;
      std::getline(std::ifstream(process / "cmdline"), command);
      if (command.find(socket_) != std::string::npos) ++daemons;
    }
    return daemons == 1;
  });
}

TEST_F(WithPi, APathGoesWithItsOtherPartsAndOneThatIsMissingIsNamed) {
  const std::vector<fs::path> parts = ScriptedModel::counting().write_parts(home_ / "my files/big", 3);
  start();
  EXPECT_EQ(printed({"ask", "--raw", "-m", parts[1], "go"}), kCounted);
  printed({"unload", parts[2]});
  fs::remove(parts[2]);
  EXPECT_THAT(pi({"ask", "-m", parts[0], "go"}).errors, HasSubstr("part 3 of 3 is missing"));
}

TEST_F(WithPi, WithNoModelItSaysWhichToPull) {
  const Outcome outcome = pi({"ask", "Hello"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.output, "");
  EXPECT_THAT(outcome.errors, HasSubstr("`pi pull HuggingFaceTB/SmolLM2"));
}

TEST_F(WithPi, ADaemonThatCannotStartSaysWhyThroughPi) {
  write_file(home_ / "config/powerinfer/powerinferd.toml", "\nthread = 1\n");
  const Outcome outcome = pi({"list"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("line 2: there is no key 'thread'"));
}

TEST_F(WithPi, PullAskAndRemove) {
  FakeHub hub;
  ScriptedModel::counting().write(home_ / "m.gguf");
  hub.add_file("o/r", "m-F32.gguf", read_file(home_ / "m.gguf"));
  environment_["HF_ENDPOINT"] = hub.endpoint();
  start();
  EXPECT_EQ(printed({"pull", "o/r"}), "o/r\n");
  EXPECT_EQ(printed({"ask", "Count."}), "one two three four");
  EXPECT_THAT(printed({"list"}), HasSubstr("o/r"));
  EXPECT_THAT(printed({"ps"}), ::testing::ContainsRegex("o/r +mapped"));
  EXPECT_EQ(printed({"rm", "o/r"}), "removed o/r\n");
  EXPECT_EQ(printed({"list"}) + printed({"ps"}), "");
  EXPECT_EQ(pi({"ask", "-m", "o/r", "Count."}).status, 1);
}

TEST_F(WithPi, TheDaemonTakesEveryFlagOfAsk) {
  add_model("m");
  start({"--context", "200"});
  EXPECT_EQ(printed({"ask", "-m",      "m", "-s",      "Be brief.", "-n",      "9",   "--temp",
                     "0.5", "--top-k", "3", "--top-p", "0.9",       "--min-p", "0.1", "--repeat-penalty",
                     "1.1", "--seed",  "4", "--stop",  " four",     "Count."}),
            "one two three");
  const auto prompt_tokens = [&](Words arguments) {
    return Json::parse(printed(std::move(arguments)))["usage"]["prompt_tokens"].as_integer();
  };
  const std::int64_t continued = prompt_tokens({"ask", "--json", "-c", "Again."});
  EXPECT_GT(continued, prompt_tokens({"ask", "--json", "Again."}) + 30);
  EXPECT_EQ(printed({"ask", "--raw"}, "piped"), kCounted);

  const std::string long_prompt(300, 'x');
  EXPECT_THAT(pi({"ask", long_prompt}).errors, ::testing::AllOf(HasSubstr("holds 200"), HasSubstr("--truncate")));
  const Outcome cut = pi({"ask", "--truncate", "middle", long_prompt});
  EXPECT_EQ(cut.output, "one two three four");
  EXPECT_THAT(cut.errors, HasSubstr("were cut from its middle"));
}

TEST_F(WithPi, TheOtherCommands) {
  add_model("m");
  write_file(home_ / "text.txt", "some text to score");
  start();
  EXPECT_EQ(printed({"socket"}), socket_.string() + '\n');
  EXPECT_EQ(printed({"load", "--pin"}), "loaded m\n");
  EXPECT_THAT(printed({"ps"}), HasSubstr("mapped, pinned"));
  EXPECT_EQ(printed({"unload"}), "unloaded m\n");
  EXPECT_THAT(printed({"show"}), ::testing::ContainsRegex("architecture +llama"));
  EXPECT_THAT(printed({"bench", "-p", "4", "-n", "2", "-r", "1", "--no-roof"}), ::testing::ContainsRegex("decode +2 "));
  EXPECT_THAT(printed({"bench", "-p", "0", "-n", "2", "-d", "5", "--no-roof", "--profile"}),
              ::testing::ContainsRegex("after 5 tokens.*OPERATION .decode.*\noutput matrix +[0-9.]+ +.?[0-9]+%"));
  const Json scored = call("score", {{"prompt", "some text to score"}});
  const Json measured = Json::parse(printed({"perplexity", "--json", home_ / "text.txt"}));
  EXPECT_NEAR(measured["perplexity"].as_number() / scored["perplexity"].as_number(), 1, 1e-5);
  EXPECT_EQ(printed({"chat"}, "Count.\nAgain.\n"), "one two three four\none two three four\n");
  EXPECT_EQ(printed({"prepare", "m", "--type", "Q8_0"}), "m:Q8_0\n");
  EXPECT_THAT(printed({"doctor", "m:Q8_0"}), HasSubstr("loads and answers"));
  write_file(models_ / "broken.gguf", "GGUF");
  const Outcome examined = pi({"doctor"});
  EXPECT_EQ(examined.status, 1);
  EXPECT_THAT(examined.output, ::testing::ContainsRegex("problem +model broken: .*truncated"));
}

TEST_F(WithPi, CtrlCStopsTheWorkInTheDaemon) {
  add_model("m", ScriptedModel::endless());
  hold("step-3");
  start_gated();
  Process asker(pi_launch({"ask", "Go on."}));
  ASSERT_TRUE(asker.await_output("tick tock"));
  await_event("step-3");
  asker.signal(SIGINT);
  EXPECT_EQ(asker.wait(), 130);
  await_status({{"connections", 1}});
  release("step-3");
  await_status({{"requests", 0}});
  stop();
  EXPECT_EQ(steps().size(), 3);
}

}  // namespace
}  // namespace powerinfer::testing
