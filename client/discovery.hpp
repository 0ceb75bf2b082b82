#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "client/session.hpp"

namespace powerinfer::client {

struct Endpoint {
  enum class Owner { kNamed, kUser, kSystem };

  std::filesystem::path socket;
  Owner owner;
  std::optional<Connection> connection;  // Nothing if no daemon listens there.
};

// The socket named by `flag` or the environment; else the user's or the system's, whichever has a daemon; else the
// user's. Throws for a socket that is there but cannot be used.
Endpoint find_daemon(const std::string& flag);

// Makes sure of endpoint.connection. Only a daemon of the user's own is ever started.
void require_daemon(Endpoint& endpoint);

Session open_session(const std::string& flag);

}  // namespace powerinfer::client
