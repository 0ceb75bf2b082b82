#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "client/connection.hpp"

namespace powerinfer::client {

struct ModelFiles;

// The daemon answered with an error.
class DaemonError : public std::runtime_error {
 public:
  DaemonError(const std::string& message, bool context_overflow)
      : std::runtime_error(message), context_overflow_(context_overflow) {}
  bool is_context_overflow() const { return context_overflow_; }

 private:
  bool context_overflow_;
};

// Requests to a daemon, one at a time.
class Session {
 public:
  using Listener = std::function<void(const Json& params)>;

  explicit Session(Connection connection) : connection_(std::move(connection)) {}

  // Returns the result, after printing its warnings. `listener` gets the request's `delta` and `progress`
  // notifications. A trapped Ctrl-C cancels the request and throws Interrupted. A `model` that is a path goes with its
  // open files, since the daemon may not be able to see them. So does a name that the daemon does not know, if this
  // user's caches have it; and `list` gains what they have.
  Json call(std::string_view method, Json params = Json::Object{}, const Listener& listener = {},
            Timeout timeout = std::nullopt);
  void leave_warnings_to_caller() { prints_warnings_ = false; }

 private:
  // Gives the whole message that answers it.
  Json exchange(std::string_view method, Json params, const ModelFiles& files, const Listener& listener,
                Timeout timeout);
  std::int64_t send(std::string_view method, Json params, std::span<const Descriptor> files = {});
  Json receive(std::int64_t id, Timeout timeout);

  Connection connection_;
  std::int64_t last_id_ = 0;
  bool prints_warnings_ = true;
};

}  // namespace powerinfer::client
