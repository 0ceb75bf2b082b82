#pragma once

#include "daemon/serve/services.hpp"
#include "daemon/serve/unix_socket.hpp"

namespace powerinfer {

// Moves bytes between the socket's clients and their sessions, until SIGINT, SIGTERM or the idle timeout.
void serve(Services& services, ListeningSocket& socket);

}  // namespace powerinfer
