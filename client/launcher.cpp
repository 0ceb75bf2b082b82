#include "client/launcher.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "client/state.hpp"
#include "client/wait.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"
#include "protocol/wire.hpp"

namespace powerinfer::client {
namespace {

constexpr const char* kIdleSeconds = "900";
constexpr std::chrono::seconds kStartLimit{60};

std::filesystem::path find_daemon_program() {
  std::istringstream search_path(environment("PATH").value_or(""));
  std::string folder = program_folder();
  do {
    const auto program = std::filesystem::path(folder) / "powerinferd";
    std::error_code ignored;
    if (!folder.empty() && std::filesystem::is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0) {
      return std::filesystem::absolute(program);
    }
  } while (std::getline(search_path, folder, ':'));
  fail(ErrorKind::kInvalidParams, "no daemon runs, and powerinferd is neither in {} nor on PATH; install it beside pi",
       program_folder().native());
}

class DaemonLog {
 public:
  DaemonLog() {
    constexpr std::uintmax_t kMostKeptBytes = 1 << 20;
    require_state_folder();
    std::error_code error;
    if (const auto bytes = std::filesystem::file_size(path_, error); !error && bytes > kMostKeptBytes) {
      std::filesystem::rename(path_, path_ + ".old", error);
    }
    file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    if (!file_) fail(ErrorKind::kStorageFailed, "cannot write the daemon's log {}: {}", path_, errno_text());
    start_ = lseek(file_.get(), 0, SEEK_END);
  }

  int descriptor() const { return file_.get(); }

  // The last lines that were written since it was opened, as the end of a message.
  std::string quote_end() const {
    std::string text(2000, '\0');
    const off_t from = std::max(start_, lseek(file_.get(), 0, SEEK_END) - static_cast<off_t>(text.size()));
    text.resize(std::max<ssize_t>(0, pread(file_.get(), text.data(), text.size(), from)));
    text.erase(text.find_last_not_of('\n') + 1);
    if (text.empty()) return fmt::format("it wrote nothing to {}", path_);
    if (from > start_) text.erase(0, text.find('\n') + 1);
    return fmt::format("its log, {}, ends:\n{}", path_, text);
  }

 private:
  std::string path_ = daemon_log_path();
  Descriptor file_;
  off_t start_ = 0;
};

// The daemon will run in /, where a relative path would mean something else.
void make_inherited_paths_absolute() {
  for (const char* name : {"POWERINFER_MODELS", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"}) {
    if (const auto value = environment(name)) setenv(name, std::filesystem::absolute(*value).c_str(), 1);
  }
}

// It keeps nothing of ours: a pipe that it held open would make `pi ask | cat` wait for it to leave.
pid_t spawn_detached(const std::filesystem::path& program, const std::filesystem::path& socket, int log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&actions, "/");

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  const std::array<const char*, 6> arguments{program.c_str(), "--socket", socket.c_str(), "--idle-exit", kIdleSeconds};
  pid_t pid = -1;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, const_cast<char**>(arguments.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + program.string());
  return pid;
}

// Whether the daemon has left because another holds the socket. Throws if it has left for any other reason.
bool lost_race(pid_t daemon, const DaemonLog& log) {
  int status = 0;
  if (waitpid(daemon, &status, WNOHANG) != daemon) return false;
  if (WIFEXITED(status) && WEXITSTATUS(status) == kExitAlreadyRunning) return true;
  const std::string how =
      WIFEXITED(status) ? fmt::format("exit status {}", WEXITSTATUS(status)) : strsignal(WTERMSIG(status));
  fail(ErrorKind::kBackendFailed, "powerinferd ended as it started ({}); {}", how, log.quote_end());
}

}  // namespace

std::filesystem::path daemon_log_path() { return user_state_folder() / "powerinferd.log"; }

Connection start_daemon(const std::filesystem::path& socket) {
  // The winner of a race may be a daemon that is just leaving, so a loser is started again after a while.
  constexpr std::chrono::milliseconds kWaitForWinner{500};
  const std::filesystem::path program = find_daemon_program();
  const DaemonLog log;
  make_inherited_paths_absolute();
  std::signal(SIGCHLD, SIG_DFL);  // Were it inherited as ignored, the daemon's exit status would be lost.

  const Clock::time_point deadline = Clock::now() + kStartLimit;
  Clock::time_point next_start = Clock::now();
  pid_t daemon = 0;
  while (Clock::now() < deadline) {
    if (daemon == 0 && Clock::now() >= next_start) daemon = spawn_detached(program, socket, log.descriptor());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::error_code ignored;
    if (auto connection = Connection::try_open(socket, ignored)) return std::move(*connection);
    if (daemon != 0 && lost_race(daemon, log)) {
      daemon = 0;
      next_start = Clock::now() + kWaitForWinner;
    }
  }
  fail(ErrorKind::kBusy, "powerinferd did not listen on {} within {} seconds; {}", socket.native(), kStartLimit.count(),
       log.quote_end());
}

}  // namespace powerinfer::client
