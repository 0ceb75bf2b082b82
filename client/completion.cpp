#include "client/completion.hpp"

#include <sstream>
#include <thread>

#include "client/cells.hpp"
#include "client/session.hpp"
#include "platform/files.hpp"
#include "platform/local_socket.hpp"
#include "platform/process.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client {
namespace {

std::optional<Connection> connect_if_running(const std::filesystem::path& socket) {
  std::error_code ignored;
  return platform::daemon_seems_to_run(socket) ? Connection::try_open(socket, ignored) : std::nullopt;
}

std::string named_socket(std::span<char* const> words) {
  std::string socket = environment("POWERINFER_SOCKET").value_or("");
  for (std::size_t i = 0; i + 1 < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--socket") socket = words[i + 1];
    if (word.starts_with("--socket=")) socket = word.substr(word.find('=') + 1);
  }
  return socket;
}

std::vector<std::string> models_of_daemon(Connection connection) {
  Session session(std::move(connection));
  session.leave_warnings_to_caller();
  const Json store = session.call("list", Json::Object{}, {}, std::chrono::seconds(2));
  std::vector<std::string> names;
  for (const Json& model : items_of(store["models"])) names.push_back(model["name"].as_string());
  for (const Json& model : items_of(store["cached"])) {
    if (model["problem"].is_null()) names.push_back(model["name"].as_string());
  }
  return names;
}

// Only powerinferd knows the user's settings and the store's layout. Asked so, it prints the names and exits.
std::vector<std::string> models_on_disk() {
  const Descriptor output = platform::open_memory_file();
  if (!output) return {};
  const std::filesystem::path program = program_folder() / platform::program_file_name("powerinferd");
  platform::Child child({.program = program,
                         .arguments = {program.string(), "--complete", "--default-model", ""},
                         .output = output.get(),
                         .errors = platform::standard_errors()});
  while (!child.poll()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const std::string text = platform::read_whole(output.get());
  std::istringstream lines(text.substr(text.find('\n') + 1));
  std::vector<std::string> names;
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

}  // namespace

std::vector<std::string> models_to_complete(std::span<char* const> words) try {
  const std::string named = named_socket(words);
  auto connection = connect_if_running(named.empty() ? user_socket_path() : std::filesystem::path(named));
  if (!connection && named.empty()) connection = connect_if_running(system_socket_path());
  if (connection) return models_of_daemon(std::move(*connection));
  return named.empty() ? models_on_disk() : std::vector<std::string>{};
} catch (const std::exception&) {
  return {};  // An error would only garble the line that is being typed.
}

}  // namespace powerinfer::client
