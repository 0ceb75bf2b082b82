#pragma once

#include <chrono>
#include <optional>

namespace powerinfer::client {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// Whether a read of `source` would not block. False once the deadline passes or the descriptor `wake` is readable.
bool await_readable(int source, Deadline deadline = std::nullopt, int wake = -1);

}  // namespace powerinfer::client
