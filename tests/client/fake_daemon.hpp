#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/connection.hpp"

namespace powerinfer::testing {

// One request, and the ways to answer it.
struct Call {
  client::Connection& connection;
  Json id;
  Json params;

  void notify(std::string_view method, Json fields) const;
  void delta(std::string_view text) const;
  void result(Json value) const;
  void error(std::string_view kind, std::string_view message) const;
};

// Listens on a socket and answers as the test's scripts say. A method without a script gets no answer.
class FakeDaemon {
 public:
  using Script = std::function<void(const Call&)>;

  explicit FakeDaemon(const std::filesystem::path& socket);
  FakeDaemon(const FakeDaemon&) = delete;
  FakeDaemon& operator=(const FakeDaemon&) = delete;
  ~FakeDaemon();

  // Clients that connect before this wait, so a test can write its scripts first.
  void serve();
  void on(const std::string& method, Script script);
  void reply(const std::string& method, std::string_view json);
  // Answers `generate` with these pieces, streamed if the request asks for that.
  void say(const std::vector<std::string>& pieces, const std::string& finish_reason = "stop");

  // Every request so far, whole.
  std::vector<Json> requests() const;
  // The parameters of the method's request number `index`, once it has come. Throws if it never does.
  Json await_params(std::string_view method, std::size_t index = 0) const;
  bool await_departures(int count) const;

 private:
  void accept_clients();
  void serve_client(client::Connection connection);

  Descriptor listener_;
  Descriptor stop_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::map<std::string, Script> scripts_;
  std::vector<Json> requests_;
  int departures_ = 0;
  std::thread acceptor_;
};

}  // namespace powerinfer::testing
