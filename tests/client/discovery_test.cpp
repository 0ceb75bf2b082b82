#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>

#include <csignal>
#include <future>

#include "protocol/wire.hpp"
#include "tests/client/fixture.hpp"

namespace powerinfer::testing {
namespace {

// Runs a copy of pi, so that the powerinferd beside it can be a shell script.
class Discovery : public ::testing::Test {
 protected:
  Discovery() {
    std::filesystem::create_directory(home / "bin");
    std::filesystem::copy_file(build_path("bin/pi"), home / "bin/pi");
    variables["PATH"] = home / "on-path";
  }

  ~Discovery() override {
    if (script_pid > 0) kill(script_pid, SIGKILL);
  }

  void install_script(std::string_view folder, const std::string& body) const {
    write_file(home / folder / "powerinferd", "#!/bin/sh\nPATH=/usr/bin:/bin\n" + body + "\n");
    std::filesystem::permissions(home / folder / "powerinferd", std::filesystem::perms::owner_all);
  }

  // The file's content, once a script has written a line to it.
  std::string await_file(std::string_view name) const {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!(std::filesystem::exists(home / name) && read_file(home / name).ends_with('\n')) &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return read_file(home / name);
  }

  static std::unique_ptr<FakeDaemon> listen_on(const std::filesystem::path& socket, const std::string& answer) {
    auto daemon = std::make_unique<FakeDaemon>(socket);
    daemon->say({answer});
    daemon->serve();
    return daemon;
  }

  Launch launch(const Words& arguments) const {
    return {home / "bin/pi", arguments, variables, Input::kNone, home.path()};
  }
  Outcome pi(const Words& arguments) const { return run_program(launch(arguments)); }

  TemporaryFolder home;
  Environment variables = isolated_environment(home.path());
  std::filesystem::path user_socket = home / "run/powerinfer/powerinfer.sock";
  std::filesystem::path system_socket = home / "system.sock";
  pid_t script_pid = 0;
};

TEST_F(Discovery, PrefersFlagThenVariableThenUserThenSystem) {
  const auto system = listen_on(system_socket, "system");
  EXPECT_EQ(pi({"ask", "x"}).output, "system");
  auto user = listen_on(user_socket, "user");
  EXPECT_EQ(pi({"ask", "x"}).output, "user");
  user.reset();  // It leaves its socket's file behind.
  EXPECT_EQ(pi({"ask", "x"}).output, "system");
  EXPECT_EQ(pi({"socket"}).output, system_socket.string() + "\n");

  const auto by_variable = listen_on(home / "variable.sock", "variable");
  const auto by_flag = listen_on(home / "flag.sock", "flag");
  variables["POWERINFER_SOCKET"] = home / "variable.sock";
  EXPECT_EQ(pi({"ask", "x"}).output, "variable");
  EXPECT_EQ(pi({"--socket", "flag.sock", "ask", "x"}).output, "flag");
  EXPECT_EQ(pi({"ask", "x", "--socket", "flag.sock"}).output, "flag");
}

TEST_F(Discovery, StartsNothingForANamedSocketOrAMereQuestion) {
  install_script("bin", "touch \"$HOME/started\"");
  EXPECT_TRUE(ended_with(pi({"ask", "--socket", "absent.sock", "x"}), 1, "no daemon listens on"));
  EXPECT_TRUE(
      ended_with(pi({"socket", "--start", "--socket", std::string(200, 's')}), 1, "too long for a Unix socket"));
  EXPECT_EQ(pi({"socket", "--json"}).output, R"({"socket":")" + user_socket.string() + "\",\"running\":false}\n");
  EXPECT_FALSE(std::filesystem::exists(home / "started"));
}

TEST_F(Discovery, NamesTheGroupOfASystemSocketThatRefuses) {
  install_script("bin", "touch \"$HOME/started\"");
  const auto system = listen_on(system_socket, "system");
  std::filesystem::permissions(system_socket, std::filesystem::perms::none);
  // Permissions do not bind root, so pi starts from a thread that has given up that privilege.
  const Outcome outcome = std::async(std::launch::async, [&] {
                            prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
                            return pi({"ask", "x"});
                          }).get();
  if (geteuid() == 0 && outcome.output == "system") GTEST_SKIP() << "root cannot give up its privilege here";
  const group* own = getgrgid(getegid());
  EXPECT_TRUE(ended_with(outcome, 1, "join the group " + (own != nullptr ? own->gr_name : std::to_string(getegid()))));
  EXPECT_FALSE(std::filesystem::exists(home / "started"));
}

TEST_F(Discovery, StartsADaemonThatKeepsNothingOfOurs) {
  install_script("on-path", "exit 9");
  install_script(
      "bin",
      R"(echo "$* $PWD $POWERINFER_MODELS" >&2; [ -e /dev/fd/7 ] && echo leaked; echo $$ >"$HOME/pid"; exec sleep 600)");
  variables["POWERINFER_MODELS"] = "relative";
  Process client({"/bin/sh", {"-c", "exec \"$0\" ask x 7>&1", home / "bin/pi"}, variables, Input::kNone, home.path()});
  script_pid = std::stoi(await_file("pid"));
  const auto daemon = listen_on(user_socket, "started");
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.output(), "started");
  EXPECT_EQ(getsid(script_pid), script_pid);
  EXPECT_EQ(read_file(home / "state/powerinfer/powerinferd.log"),
            "--socket " + user_socket.string() + " --idle-exit 900 / " +
                (std::filesystem::canonical(home.path()) / "relative\n").string());
}

TEST_F(Discovery, ConnectsToTheWinnerOfARace) {
  install_script("on-path", "echo lost >\"$HOME/race\"; exit " + std::to_string(kExitAlreadyRunning));
  Process client(launch({"socket", "--start"}));
  await_file("race");
  EXPECT_EQ(client.wait(std::chrono::milliseconds(50)), std::nullopt);
  const auto winner = listen_on(user_socket, "");
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.output(), user_socket.string() + "\n");
}

TEST_F(Discovery, TriesAgainIfTheWinnerWasLeaving) {
  install_script("bin", R"([ -e "$HOME/once" ] && echo second start && exit 1; touch "$HOME/once"; exit )" +
                            std::to_string(kExitAlreadyRunning));
  EXPECT_TRUE(ended_with(pi({"list"}), 1, "second start"));
}

TEST_F(Discovery, QuotesOnlyTheNewLogOfADaemonThatDies) {
  EXPECT_TRUE(ended_with(pi({"list"}), 1, "powerinferd is neither in"));
  write_file(home / "state/powerinfer/powerinferd.log", "yesterday\n");
  install_script("bin", "echo bad configuration >&2; exit 1");
  const Outcome outcome = pi({"list"});
  EXPECT_TRUE(ended_with(outcome, 1, "(exit status 1)"));
  EXPECT_THAT(outcome.errors, HasSubstr("powerinferd.log, ends:\nbad configuration\n"));
  install_script("bin", "kill -KILL $$");
  EXPECT_TRUE(ended_with(pi({"list"}), 1, "(Killed); it wrote nothing"));
}

}  // namespace
}  // namespace powerinfer::testing
