#include "tests/client/fake_daemon.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "client/wait.hpp"
#include "tests/support/process.hpp"

namespace powerinfer::testing {

void Call::notify(std::string_view method, Json fields) const {
  connection.send(Json::Object{{"jsonrpc", "2.0"}, {"method", method}, {"params", fields.set("id", id)}});
}

void Call::delta(std::string_view text) const { notify("delta", Json::Object{{"text", text}}); }

void Call::result(Json value) const {
  connection.send(Json::Object{{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(value)}});
}

void Call::error(std::string_view kind, std::string_view message) const {
  const Json body = Json::Object{{"code", -32000}, {"message", message}, {"data", Json::Object{{"kind", kind}}}};
  connection.send(Json::Object{{"jsonrpc", "2.0"}, {"id", id}, {"error", body}});
}

FakeDaemon::FakeDaemon(const std::filesystem::path& socket)
    : listener_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), stop_(eventfd(0, EFD_CLOEXEC)) {
  std::filesystem::create_directories(socket.parent_path());
  std::filesystem::remove(socket);
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.native().copy(address.sun_path, sizeof address.sun_path - 1);
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on " + socket.string());
  }
}

FakeDaemon::~FakeDaemon() {
  eventfd_write(stop_.get(), 1);
  if (acceptor_.joinable()) acceptor_.join();
}

void FakeDaemon::serve() {
  acceptor_ = std::thread([this] { accept_clients(); });
}

void FakeDaemon::on(const std::string& method, Script script) {
  const std::lock_guard lock(mutex_);
  scripts_[method] = std::move(script);
}

void FakeDaemon::reply(const std::string& method, std::string_view json) {
  on(method, [value = Json::parse(json)](const Call& call) { call.result(value); });
}

void FakeDaemon::say(const std::vector<std::string>& pieces, const std::string& finish_reason) {
  on("generate", [=](const Call& call) {
    std::string text;
    for (const std::string& piece : pieces) {
      if (call.params["stream"] == Json(true)) call.delta(piece);
      text += piece;
    }
    call.result(Json::Object{{"text", text}, {"finish_reason", finish_reason}});
  });
}

std::vector<Json> FakeDaemon::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

Json FakeDaemon::await_params(std::string_view method, std::size_t index) const {
  std::vector<Json> found;
  const auto has_come = [&] {
    found.clear();
    for (const Json& request : requests_) {
      if (request["method"] == Json(method)) found.push_back(request["params"]);
    }
    return index < found.size();
  };
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatience, has_come)) throw std::runtime_error("no request for " + std::string(method));
  return found[index];
}

bool FakeDaemon::await_departures(int count) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kPatience, [&] { return departures_ >= count; });
}

void FakeDaemon::accept_clients() {
  std::vector<std::jthread> clients;
  while (client::await_readable(listener_.get(), std::nullopt, stop_.get())) {
    Descriptor stream(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    clients.emplace_back(&FakeDaemon::serve_client, this, client::Connection(std::move(stream)));
  }
}

void FakeDaemon::serve_client(client::Connection connection) {
  while (const auto request = connection.receive(std::nullopt, stop_.get())) {
    std::unique_lock lock(mutex_);
    requests_.push_back(*request);
    const Script script = scripts_[(*request)["method"].as_string()];
    changed_.notify_all();
    lock.unlock();
    if (script) script({connection, (*request)["id"], (*request)["params"]});
  }
  const std::lock_guard lock(mutex_);
  ++departures_;
  changed_.notify_all();
}

}  // namespace powerinfer::testing
