#include <csignal>

#include "tests/client/fixture.hpp"

namespace powerinfer::testing {
namespace {

class ChatTest : public PiTest {
 protected:
  ChatTest() {
    daemon.on("show", [](const Call& call) {
      if (call.params["model"] == Json("absent")) return call.error("model_not_found", "no such model");
      call.result(Json::Object{{"name", "tiny"}});
    });
  }
};

class TerminalChat : public ChatTest {
 protected:
  void type(std::string_view keys) {
    ASSERT_TRUE(chat.await_output("> ")) << chat.output();
    chat.write(keys);
  }

  void exchange(std::string_view keys) {
    daemon.say({"Hello", " there"});
    type(keys);
    ASSERT_TRUE(chat.await_output("Hello there\r\n")) << chat.output();
  }

  void expect_cancel_of_last_reply() {
    const Json cancelled = daemon.await_params("cancel")["id"];
    const std::vector<Json> requests = daemon.requests();
    EXPECT_EQ(cancelled, requests[requests.size() - 2]["id"]);
  }

  Process chat{launch({"chat"}, Input::kTerminal)};
};

TEST_F(TerminalChat, CtrlCInMidReplyCancelsAndKeepsWhatWasShown) {
  exchange("one\r");
  daemon.on("generate", [](const Call& call) { call.delta("Half"); });
  type("two\r");
  ASSERT_TRUE(chat.await_output("Half"));
  chat.write("\x03");
  expect_cancel_of_last_reply();
  exchange("three\r");
  EXPECT_EQ(messages(2), (Words{"user: one", "assistant: Hello there", "user: two", "assistant: Half", "user: three"}));
  type("\x04");
  EXPECT_EQ(chat.wait(), 0);
}

TEST_F(TerminalChat, CtrlCBeforeTheFirstTokenCancelsAndKeepsTheConversation) {
  exchange("one\r");
  daemon.on("generate", {});
  type("unanswered\r");
  daemon.await_params("generate", 1);
  chat.write("\x03");
  expect_cancel_of_last_reply();
  exchange("three\r");
  EXPECT_EQ(messages(2), (Words{"user: one", "assistant: Hello there", "user: three"}));
}

TEST_F(TerminalChat, CtrlCAtThePromptDropsOnlyTheLine) {
  type("mistake");
  ASSERT_TRUE(chat.await_output("mistake"));
  chat.write("\x03");
  exchange("meant\r");
  EXPECT_EQ(messages(0), Words{"user: meant"});
}

TEST_F(TerminalChat, EditsByCharacterAndRecallsHistoryInTheCLocale) {
  exchange("é世界\x7f\x01>\r");
  exchange("\x1b[A!\r");
  EXPECT_EQ(messages(1), (Words{"user: >é世", "assistant: Hello there", "user: >é世!"}));
}

TEST_F(TerminalChat, OutlivesErrorsAndADaemonThatRestarts) {
  exchange("one\r");
  daemon.on("generate", [](const Call& call) { call.error("context_overflow", "too long"); });
  type("two\r");
  ASSERT_TRUE(chat.await_output("too long\r\npi: /undo or /clear makes room"));
  type("/model absent\r");
  ASSERT_TRUE(chat.await_output("no such model"));
  type("/typo\r");
  ASSERT_TRUE(chat.await_output("/typo is no command"));

  FakeDaemon successor(home / "fake.sock");
  successor.serve();
  type("three\r");
  EXPECT_EQ(successor.await_params("generate"),
            Json::parse(R"({"stream":true,"messages":[{"role":"user","content":"one"},
      {"role":"assistant","content":"Hello there"},{"role":"user","content":"three"}]})"));
}

using PipedChat = ChatTest;

TEST_F(PipedChat, ObeysSlashCommands) {
  const Outcome outcome = pi({"chat", "--temp", "0"},
                             "one\n\n/retry\n/system  Be brief \n//etc\n/undo\n/model big\n\"\"\"\na\n\n/b\n\"\"\"\n"
                             "/clear\nanew\n/exit\nunread\n");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, "Hello there\nHello there\nHello there\nHello there\nHello there\n");
  EXPECT_EQ(messages(1), Words{"user: one"});
  EXPECT_EQ(messages(2), (Words{"system: Be brief", "user: one", "assistant: Hello there", "user: /etc"}));
  EXPECT_EQ(messages(3), (Words{"system: Be brief", "user: one", "assistant: Hello there", "user: a\n\n/b"}));
  EXPECT_EQ(messages(4), (Words{"system: Be brief", "user: anew"}));
  EXPECT_EQ(daemon.await_params("generate", 4)["model"].dump(), R"("big")");
  EXPECT_EQ(daemon.await_params("generate", 4)["temperature"].dump(), "0");
}

TEST_F(PipedChat, AnswersEachLineAsItComesAndLeavesOnCtrlC) {
  Process chat(launch({"chat"}, Input::kPipe));
  chat.write("\xEF\xBB\xBFone\r\n");
  ASSERT_TRUE(chat.await_output("Hello there\n"));
  EXPECT_EQ(messages(0), Words{"user: one"});
  chat.signal(SIGINT);
  EXPECT_EQ(chat.wait(), 130);
}

TEST_F(PipedChat, ReadsUtf16WhoseCharactersHoldTheNewlineByte) {
  using namespace std::string_view_literals;
  EXPECT_EQ(pi({"chat"}, "\xFF\xFE\x0A\x4E\r\0\n\0x\0"sv).status, 0);
  EXPECT_EQ(messages(1), (Words{"user: 上", "assistant: Hello there", "user: x"}));
}

TEST_F(PipedChat, SharesTheLastExchangeWithAsk) {
  pi({"ask", "one"});
  pi({"chat", "-c"}, "two");
  pi({"ask", "-c", "three"});
  EXPECT_EQ(messages(2),
            (Words{"user: one", "assistant: Hello there", "user: two", "assistant: Hello there", "user: three"}));
}

TEST_F(PipedChat, StopsAtTheFirstError) {
  EXPECT_TRUE(ended_with(pi({"chat", "-m", "absent"}, "one\n"), 1, "no such model"));
  EXPECT_TRUE(ended_with(pi({"chat"}, "\ncaf\xE9\n"), 1, "line 2 of standard input is not UTF-8"));
  EXPECT_TRUE(ended_with(pi({"chat"}, "/undo\none\n"), 2, "nothing has been answered"));
}

}  // namespace
}  // namespace powerinfer::testing
