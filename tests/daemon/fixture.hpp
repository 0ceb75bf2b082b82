#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <functional>

#include "tests/daemon/peer.hpp"
#include "tests/daemon/scripted_model.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace powerinfer::testing {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

// Asks again and again, and throws if it never comes true.
void eventually(std::string_view what, const std::function<bool()>& condition);
// The requests that can be in the next step. A model's `active_requests` also counts those still on their way.
std::int64_t scheduled_in(const Json& status);

// A real powerinferd in a home folder of its own. At the end of the test it must leave on SIGINT with status 0, which
// is how a sanitizer's findings show.
class DaemonTest : public ::testing::Test {
 protected:
  static constexpr const char* kCounted = " one two three four";

  void TearDown() override;

  Launch daemon_launch(Words arguments) const;
  // Returns once the daemon answers on `socket_`. It uses the CPU unless a backend is given, whatever the machine has.
  void start(Words arguments = {});
  // The same on the backend of plugins/gate.c, whose events are named as "load-1" and "step-3". Unless told
  // otherwise it does not speculate, so that a reply has a step for each token.
  void start_gated(Words arguments = {});
  void stop();
  void crash();

  void hold(const std::string& event) const { write_file(home_ / ("hold-" + event), ""); }
  void release(const std::string& event) const { fs::remove(home_ / ("hold-" + event)); }
  void make_fail(const std::string& event) const { write_file(home_ / ("fail-" + event), ""); }
  void await_event(std::string event);
  // The first token of each step so far. Call it after stop(), when the log is whole.
  std::vector<int> steps() const;

  // Drops it into the models folder.
  fs::path add_model(const std::string& name, const ScriptedModel& model = ScriptedModel::counting()) const;
  Peer connect() const { return Peer(socket_); }
  // For root only. It opens the socket to everybody.
  Peer connect_as(uid_t user, const std::vector<gid_t>& groups = {}) const;
  // Sets a soft limit of the running daemon.
  void limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) const;
  Json ask(std::string_view method, Json::Object params = {}) { return peer_->ask(method, std::move(params)); }
  Json call(std::string_view method, Json::Object params = {}) { return peer_->call(method, std::move(params)); }
  // How the model continues a prompt.
  Json text_from(const std::string& model) {
    return call("generate", {{"model", model}, {"prompt", "go"}, {"max_tokens", 4}})["text"];
  }
  // The model's entry in `status`, or null.
  Json entry(const std::string& model);
  void await_entry(const std::string& model, const Json::Object& fields);
  // Until `status` has these.
  void await_status(const Json::Object& fields);
  void await_scheduled(int count);
  // Scores the model beside this file of logits, and gives the result.
  Json expect_golden(const fs::path& reference);
  void expect_goldens();
  ::testing::AssertionResult refuses_to_start(Words arguments, int status, const Words& words) const;

  TemporaryFolder home_;
  Environment environment_ = isolated_environment(home_.path());
  fs::path socket_ = home_ / "run/powerinfer/powerinfer.sock";
  fs::path models_ = home_ / "data/powerinfer/models";
  std::optional<Process> daemon_;
  std::optional<Peer> peer_;
};

}  // namespace powerinfer::testing
