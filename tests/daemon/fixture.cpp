#include "tests/daemon/fixture.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <future>
#include <thread>

namespace powerinfer::testing {

void eventually(std::string_view what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error(fmt::format("never came true: {}", what));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::int64_t scheduled_in(const Json& status) {
  return status["workload"]["running"].as_integer() + status["workload"]["waiting"].as_integer();
}

void DaemonTest::TearDown() {
  for (const fs::directory_entry& file : fs::directory_iterator(home_.path())) {
    if (file.path().filename().string().starts_with("hold-")) fs::remove(file);
  }
  if (daemon_) stop();
}

Launch DaemonTest::daemon_launch(Words arguments) const {
  return {build_path("bin/powerinferd"), std::move(arguments), environment_};
}

void DaemonTest::start(Words arguments) {
  if (std::ranges::find(arguments, "--backend") == arguments.end())
    arguments.insert(arguments.end(), {"--backend", "cpu"});
  daemon_.emplace(daemon_launch(std::move(arguments)));
  if (!daemon_->await_errors(" serves ")) throw std::runtime_error("the daemon did not start: " + daemon_->errors());
  peer_.emplace(socket_);
  call("status");
}

void DaemonTest::start_gated(Words arguments) {
  environment_["POWERINFER_TEST_GATE"] = home_.path();
  if (std::ranges::count(arguments, "--speculation") == 0) arguments.insert(arguments.end(), {"--speculation", "off"});
  arguments.insert(arguments.end(),
                   {"--plugin-dir", build_path("tests/gate_plugins"), "--backend", "gate", "--threads", "1"});
  start(std::move(arguments));
}

void DaemonTest::stop() {
  daemon_->signal(SIGINT);
  EXPECT_EQ(daemon_->wait(), 0) << daemon_->errors();
  EXPECT_THAT(daemon_->errors(), ::testing::Not(HasSubstr("this is a bug")));
}

::testing::AssertionResult DaemonTest::refuses_to_start(Words arguments, int status, const Words& words) const {
  const Outcome outcome = run_program(daemon_launch(std::move(arguments)));
  bool fits = outcome.status == status;
  for (const std::string& word : words) fits = fits && outcome.errors.find(word) != std::string::npos;
  return ::testing::AssertionResult(fits) << "status " << outcome.status << ": " << outcome.errors;
}

void DaemonTest::crash() {
  daemon_->signal(SIGKILL);
  EXPECT_EQ(daemon_->wait(), -SIGKILL);
  daemon_.reset();
}

void DaemonTest::await_event(std::string event) {
  std::replace(event.begin(), event.end(), '-', ' ');
  if (!daemon_->await_errors("gate: " + event + " begins")) throw std::runtime_error(event + " never began");
}

std::vector<int> DaemonTest::steps() const {
  constexpr std::string_view kMark = "begins with token ";
  const std::string log = daemon_->errors();
  std::vector<int> tokens;
  for (std::size_t at = log.find(kMark); at != std::string::npos; at = log.find(kMark, at + 1)) {
    tokens.push_back(std::stoi(log.substr(at + kMark.size(), 8)));
  }
  return tokens;
}

fs::path DaemonTest::add_model(const std::string& name, const ScriptedModel& model) const {
  fs::path path = models_ / (name + ".gguf");
  model.write(path);
  return path;
}

// The bare system calls change one thread, where the library's would change them all.
Peer DaemonTest::connect_as(uid_t user, const std::vector<gid_t>& groups) const {
  for (fs::path path = socket_; path != home_.path().parent_path(); path = path.parent_path()) {
    fs::permissions(path, fs::perms::all, fs::perm_options::add);
  }
  auto connecting = std::async(std::launch::async, [&] {
    if (syscall(SYS_setgroups, groups.size(), groups.data()) != 0 || syscall(SYS_setresgid, user, user, user) != 0 ||
        syscall(SYS_setresuid, user, user, user) != 0) {
      throw std::runtime_error("cannot become another user");
    }
    return connect();
  });
  connecting.wait();
  prctl(PR_SET_DUMPABLE, 1);  // a change of user clears this, and the leak checker needs it
  return connecting.get();
}

void DaemonTest::limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) const {
  rlimit limits{};
  ASSERT_EQ(prlimit(daemon_->pid(), resource, nullptr, &limits), 0);
  limits.rlim_cur = std::min(value, limits.rlim_max);
  ASSERT_EQ(prlimit(daemon_->pid(), resource, &limits, nullptr), 0);
}

Json DaemonTest::entry(const std::string& model) {
  const Json status = call("status");
  for (const Json& each : status["models"].as_array()) {
    if (each["name"] == Json(model)) return each;
  }
  return {};
}

void DaemonTest::await_entry(const std::string& model, const Json::Object& fields) {
  eventually(Json(fields).dump(), [&] { return static_cast<bool>(has_fields(entry(model), fields)); });
}

void DaemonTest::await_status(const Json::Object& fields) {
  eventually(Json(fields).dump(), [&] { return static_cast<bool>(has_fields(call("status"), fields)); });
}

void DaemonTest::await_scheduled(int count) {
  eventually(fmt::format("{} requests are scheduled", count), [&] { return scheduled_in(call("status")) == count; });
}

Json DaemonTest::expect_golden(const fs::path& reference) {
  SCOPED_TRACE(reference.filename());
  const Json golden = Json::parse(read_file(reference));
  const std::string model = fs::path(reference).replace_extension(".gguf");
  Json result = call("score", {{"model", model}, {"tokens", golden["tokens"]}, {"logits", true}});
  const Json::Array& rows = golden["logits"].as_array();
  EXPECT_EQ(result["logits"].as_array().size(), rows.size());
  double worst = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const Json::Array& wanted = rows[row].as_array();
    const Json::Array& got = result["logits"].as_array().at(row).as_array();
    EXPECT_EQ(got.size(), wanted.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      worst = std::max(worst, std::abs(got[i].as_number() - wanted.at(i).as_number()));
    }
  }
  EXPECT_LE(worst, golden["tolerance"].as_number());
  return result;
}

void DaemonTest::expect_goldens() {
  int count = 0;
  for (const fs::path& file : fs::directory_iterator(golden_path(""))) {
    if (file.extension() != ".json") continue;
    expect_golden(file);
    ++count;
  }
  EXPECT_GE(count, 8);
}

}  // namespace powerinfer::testing
