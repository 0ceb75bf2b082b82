#include "client/discovery.hpp"

#include <grp.h>
#include <sys/stat.h>

#include "client/launcher.hpp"
#include "client/options.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client {
namespace {

// The group of the socket or, where a folder hides it, of that folder.
std::string guarding_group(std::filesystem::path path) {
  struct stat status {};
  while (stat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  const group* entry = getgrgid(status.st_gid);
  return entry != nullptr ? entry->gr_name : std::to_string(status.st_gid);
}

[[noreturn]] void explain_refusal(const Endpoint& endpoint, std::error_code error) {
  const std::string& socket = endpoint.socket.native();
  if (error == std::errc::filename_too_long) {
    fail(ErrorKind::kInvalidParams, "the socket's path {} is too long for a Unix socket; {}", socket,
         endpoint.owner == Endpoint::Owner::kUser ? "set XDG_RUNTIME_DIR to a shorter folder" : "use a shorter one");
  }
  if (error != std::errc::permission_denied) {
    fail(ErrorKind::kInvalidParams, "cannot connect to {}: {}", socket, error.message());
  }
  if (endpoint.owner == Endpoint::Owner::kUser) {
    fail(ErrorKind::kForbidden, "you may not use {}; check that XDG_RUNTIME_DIR and HOME are your own", socket);
  }
  fail(ErrorKind::kForbidden,
       "you may not use the daemon at {0}; join the group {1} with `sudo usermod -aG {1} $USER`, then log in again",
       socket, guarding_group(endpoint.socket));
}

Endpoint probe_socket(const std::filesystem::path& socket, Endpoint::Owner owner) {
  Endpoint endpoint{absolute_path(socket), owner};
  std::error_code error;
  // A relative path may fit a socket's address where the absolute one does not.
  endpoint.connection = Connection::try_open(socket, error);
  const bool is_absent = error == std::errc::no_such_file_or_directory || error == std::errc::connection_refused ||
                         error == std::errc::not_a_directory;
  if (error && !is_absent) explain_refusal(endpoint, error);
  return endpoint;
}

}  // namespace

Endpoint find_daemon(const std::string& flag) {
  const std::string named = !flag.empty() ? flag : environment("POWERINFER_SOCKET").value_or("");
  if (!named.empty()) return probe_socket(named, Endpoint::Owner::kNamed);
  Endpoint user = probe_socket(user_socket_path(), Endpoint::Owner::kUser);
  if (user.connection) return user;
  Endpoint system = probe_socket(system_socket_path(), Endpoint::Owner::kSystem);
  return std::move(system.connection ? system : user);
}

void require_daemon(Endpoint& endpoint) {
  if (endpoint.connection) return;
  if (endpoint.owner != Endpoint::Owner::kUser) {
    fail(ErrorKind::kInvalidParams,
         "no daemon listens on {}; start `powerinferd --socket` with that path, or leave out --socket and "
         "POWERINFER_SOCKET to have one started for you",
         endpoint.socket.native());
  }
  endpoint.connection = start_daemon(endpoint.socket);
}

Session open_session(const std::string& flag) {
  Endpoint endpoint = find_daemon(flag);
  require_daemon(endpoint);
  return Session(std::move(*endpoint.connection));
}

}  // namespace powerinfer::client
