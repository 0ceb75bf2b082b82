#include "daemon/serve/server.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <set>

#include "daemon/serve/client_session.hpp"
#include "daemon/serve/limits.hpp"

namespace powerinfer {
namespace {

namespace asio = boost::asio;
using asio::use_awaitable;
using Protocol = asio::local::stream_protocol;
using Socket = Protocol::socket;
using Task = asio::awaitable<void>;
using namespace std::chrono_literals;

// Ends early when the timer is cancelled.
Task sleep_on(asio::steady_timer& timer) {
  boost::system::error_code cancelled;
  co_await timer.async_wait(asio::redirect_error(use_awaitable, cancelled));
}

struct Connection {
  explicit Connection(Socket accepted)
      : socket(std::move(accepted)), changed(socket.get_executor(), asio::steady_timer::time_point::max()) {}

  Socket socket;
  asio::steady_timer changed;  // never expires; cancelling it wakes the reader and the writer
  std::shared_ptr<ClientSession> session;
};
using ConnectionPtr = std::shared_ptr<Connection>;

class Server {
 public:
  Server(Services& services, ListeningSocket& listening)
      : services_(services), listening_(listening), acceptor_(io_, Protocol(), listening.release_descriptor()) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    for (const ConnectionPtr& connection : connections_) connection->session->close();
  }

  void run() {
    signals_.async_wait([this](const boost::system::error_code& /*error*/, int /*signal*/) { stop("it was told to"); });
    asio::co_spawn(io_, accept(), [](const std::exception_ptr& error) {
      if (error) std::rethrow_exception(error);
    });
    watch_idleness();
    io_.run();
  }

 private:
  Task accept() {
    asio::steady_timer pause(io_);
    while (acceptor_.is_open()) {
      boost::system::error_code error;
      Socket socket(io_);
      co_await acceptor_.async_accept(socket, asio::redirect_error(use_awaitable, error));
      if (!acceptor_.is_open()) break;
      if (!error) {
        open(std::move(socket));
        continue;
      }
      // Most likely there is no descriptor left. Clients wait in the backlog until one is freed.
      spdlog::warn("cannot accept a client: {}", error.message());
      pause.expires_after(500ms);
      co_await sleep_on(pause);
    }
  }

  void open(Socket socket) {
    if (connections_.size() >= kMaxConnections) {
      const Error error(ErrorKind::kBusy, fmt::format("the daemon has its {} connections; close one", kMaxConnections));
      boost::system::error_code gone;
      asio::write(socket, asio::buffer(error_line({}, error)), gone);
      return;
    }
    const auto connection = std::make_shared<Connection>(std::move(socket));
    const auto wake = [this, weak = std::weak_ptr(connection)] {
      asio::post(io_, [weak] {
        if (const ConnectionPtr alive = weak.lock()) alive->changed.cancel();
      });
    };
    connection->session =
        std::make_shared<ClientSession>(services_, peer_is_trusted(connection->socket.native_handle()), wake);
    connections_.insert(connection);
    const auto then_close = [this, connection](const std::exception_ptr& /*error*/) { close(connection); };
    asio::co_spawn(io_, read_requests(*connection), then_close);
    asio::co_spawn(io_, write_replies(*connection), then_close);
  }

  Task read_requests(Connection& connection) {
    while (connection.socket.is_open()) {
      if (connection.session->flooded()) {
        co_await sleep_on(connection.changed);
        continue;
      }
      const std::optional<std::size_t> count = receive_bytes(connection.socket.native_handle(), buffer_);
      if (count == 0U) break;
      if (count) {
        connection.session->receive({buffer_.data(), *count});
        co_await asio::post(io_, use_awaitable);
      } else {
        co_await connection.socket.async_wait(Socket::wait_read, use_awaitable);
      }
    }
    if (!connection.socket.is_open()) co_return;
    // The end of input is not departure: the client may still be reading. A hang-up counts as an error condition.
    connection.session->end_input();
    connection.changed.cancel();
    co_await connection.socket.async_wait(Socket::wait_error, use_awaitable);
  }

  static Task write_replies(Connection& connection) {
    while (connection.socket.is_open() && !connection.session->finished()) {
      const std::string bytes = connection.session->take_output();
      if (bytes.empty()) {
        co_await sleep_on(connection.changed);
        continue;
      }
      co_await asio::async_write(connection.socket, asio::buffer(bytes), use_awaitable);
      connection.session->written(bytes.size());
      connection.changed.cancel();
    }
  }

  void close(const ConnectionPtr& connection) {
    if (connections_.erase(connection) == 0) return;
    boost::system::error_code ignored;
    connection->session->close();
    connection->socket.close(ignored);
    connection->changed.cancel();
    if (!connections_.empty()) return;
    if (acceptor_.is_open()) return watch_idleness();
    io_.stop();
  }

  void watch_idleness() {
    if (services_.settings.idle_exit == 0) return;
    deadline_.expires_after(std::chrono::seconds(services_.settings.idle_exit));
    deadline_.async_wait([this](const boost::system::error_code& cancelled) {
      if (cancelled || !connections_.empty()) return;
      if (std::ranges::none_of(services_.residency.status(), &ModelStatus::pinned)) stop("it is idle");
    });
  }

  void stop(std::string_view reason) {
    if (!acceptor_.is_open()) return;
    spdlog::info("stopping, because {}", reason);
    acceptor_.close();
    listening_.withdraw();
    if (connections_.empty()) return io_.stop();
    for (const ConnectionPtr& connection : connections_) {
      connection->session->abort(Error(ErrorKind::kShuttingDown, "the daemon is stopping; try again once it is back"));
    }
    // A client that does not read its last replies cannot keep the daemon.
    deadline_.expires_after(1s);
    deadline_.async_wait([this](const boost::system::error_code& /*error*/) { io_.stop(); });
  }

  Services& services_;
  ListeningSocket& listening_;
  asio::io_context io_{1};
  Protocol::acceptor acceptor_;
  asio::signal_set signals_{io_, SIGINT, SIGTERM};
  asio::steady_timer deadline_{io_};
  std::set<ConnectionPtr> connections_;
  std::array<char, 1 << 16> buffer_{};
};

}  // namespace

void serve(Services& services, ListeningSocket& socket) { Server(services, socket).run(); }

}  // namespace powerinfer
