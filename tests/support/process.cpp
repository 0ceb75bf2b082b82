#include "tests/support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "protocol/locations.hpp"

namespace powerinfer::testing {
namespace {

void require_call(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

struct SpawnActions {
  SpawnActions() { posix_spawn_file_actions_init(&list); }
  ~SpawnActions() { posix_spawn_file_actions_destroy(&list); }
  posix_spawn_file_actions_t list{};
};

Descriptor open_pseudo_terminal() {
  Descriptor master(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  require_call(master && grantpt(master.get()) == 0 && unlockpt(master.get()) == 0, "posix_openpt");
  const winsize size{.ws_row = 24, .ws_col = 80};
  require_call(ioctl(master.get(), TIOCSWINSZ, &size) == 0, "TIOCSWINSZ");
  return master;
}

std::vector<std::string> environment_entries(Environment variables) {
  for (const char* name : {"PATH", "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"}) {
    if (const auto value = environment(name)) variables.emplace(name, *value);
  }
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.emplace_back(name).append("=").append(value);
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

// A session of its own makes the first terminal that the program opens its controlling one.
pid_t spawn_in_new_session(const Launch& launch, SpawnActions& actions) {
  if (!launch.folder.empty()) posix_spawn_file_actions_addchdir_np(&actions.list, launch.folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> arguments = launch.arguments;
  arguments.insert(arguments.begin(), launch.program);
  std::vector<std::string> variables = environment_entries(launch.environment);
  pid_t pid = -1;
  const int error = posix_spawnp(&pid, launch.program.c_str(), &actions.list, &attributes,
                                 null_terminated(arguments).data(), null_terminated(variables).data());
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + launch.program.string());
  return pid;
}

}  // namespace

struct Process::Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    require_call(pipe2(ends.data(), O_CLOEXEC) == 0, "pipe2");
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }
  Descriptor reader;
  Descriptor writer;
};

// Reads one stream on a thread of its own.
class Process::Capture {
 public:
  explicit Capture(Descriptor source) : thread_([this, owned = std::move(source)] { collect(owned.get()); }) {}
  ~Capture() { stop(); }

  void stop() {
    stop_.writer = Descriptor();
    if (thread_.joinable()) thread_.join();
  }

  bool await(std::string_view wanted, std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return ended_ || text_.find(wanted, searched_) != std::string::npos; });
    const std::size_t found = text_.find(wanted, searched_);
    if (found == std::string::npos) return false;
    searched_ = found + wanted.size();
    return true;
  }

  bool await_end(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [&] { return ended_; });
  }

  std::string text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }

 private:
  void collect(int source) {
    std::array<char, 16384> block{};
    for (bool more = true; more;) {
      std::array<pollfd, 2> watched{{{source, POLLIN, 0}, {stop_.reader.get(), POLLIN, 0}}};
      if (poll(watched.data(), watched.size(), -1) < 0) continue;
      const ssize_t count = watched[1].revents != 0 ? 0 : read(source, block.data(), block.size());
      more = count > 0;
      const std::lock_guard lock(mutex_);
      if (more) text_.append(block.data(), count);
      ended_ = !more;
      changed_.notify_all();
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::string text_;
  std::size_t searched_ = 0;
  bool ended_ = false;
  Pipe stop_;
  std::thread thread_;
};

Environment isolated_environment(const std::filesystem::path& folder) {
  return {{"HOME", folder},
          {"XDG_RUNTIME_DIR", folder / "run"},
          {"XDG_STATE_HOME", folder / "state"},
          {"XDG_DATA_HOME", folder / "data"},
          {"XDG_CONFIG_HOME", folder / "config"},
          {"XDG_CACHE_HOME", folder / "cache"},
          {"OLLAMA_MODELS", folder / "ollama"},
          {"POWERINFER_SYSTEM_SOCKET", folder / "system.sock"},
          {"TERM", "xterm"}};
}

Process::Process(const Launch& launch) {
  std::signal(SIGPIPE, SIG_IGN);  // A program that stops reading must not end the test.
  SpawnActions actions;
  Pipe input;
  Pipe output;
  Pipe errors;
  if (launch.input == Input::kTerminal) {
    input.writer = open_pseudo_terminal();
    output.reader = Descriptor(fcntl(input.writer.get(), F_DUPFD_CLOEXEC, 0));
    posix_spawn_file_actions_addopen(&actions.list, STDIN_FILENO, ptsname(input.writer.get()), O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions.list, STDIN_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions.list, STDIN_FILENO, STDERR_FILENO);
  } else {
    if (launch.input == Input::kNone) input.reader = Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC));
    posix_spawn_file_actions_adddup2(&actions.list, input.reader.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions.list, output.writer.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions.list, errors.writer.get(), STDERR_FILENO);
  }
  pid_ = spawn_in_new_session(launch, actions);
  input_ = std::move(input.writer);
  output_ = std::make_unique<Capture>(std::move(output.reader));
  errors_ = std::make_unique<Capture>(std::move(errors.reader));
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Process::write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(input_.get(), text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(count);
  }
  return true;
}

void Process::close_input() { input_ = Descriptor(); }
void Process::close_output() { output_->stop(); }

void Process::signal(int number) {
  if (!status_) kill(pid_, number);
}

bool Process::await_output(std::string_view text, std::chrono::milliseconds timeout) {
  return output_->await(text, timeout);
}

bool Process::await_errors(std::string_view text, std::chrono::milliseconds timeout) {
  return errors_->await(text, timeout);
}

std::optional<int> Process::wait(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  if (!output_->await_end(deadline) || !errors_->await_end(deadline)) return std::nullopt;
  while (!status_) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  return status_;
}

std::string Process::output() const { return output_->text(); }
std::string Process::errors() const { return errors_->text(); }

Outcome run_program(Launch launch, std::optional<std::string_view> input) {
  if (input) launch.input = Input::kPipe;
  Process process(launch);
  if (input) process.write(*input);
  process.close_input();
  const std::optional<int> status = process.wait();
  if (!status) throw std::runtime_error(launch.program.string() + " did not end; it said: " + process.errors());
  return {*status, process.output(), process.errors()};
}

}  // namespace powerinfer::testing
