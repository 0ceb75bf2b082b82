#pragma once

#include <filesystem>

#include "client/connection.hpp"

namespace powerinfer::client {

// Where a daemon that pi started writes its log.
std::filesystem::path daemon_log_path();

// Starts powerinferd on `socket`, detached from this process, and connects to it or to the one that got there first.
Connection start_daemon(const std::filesystem::path& socket);

}  // namespace powerinfer::client
