#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "daemon/schedule/job.hpp"

namespace powerinfer {

class ClientSession;
struct Services;

// One request, from its arrival to its answer.
class Call final : public Requester {
 public:
  // A null `id` gets no messages.
  Call(Services& services, std::shared_ptr<ClientSession> session, Json id, std::size_t line_bytes);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override;

  ClientSession& session() const { return *session_; }
  const Json& id() const { return id_; }
  void cancel() { cancelled_ = true; }
  std::function<bool()> cancel_check() const {
    return [this] { return cancelled(); };
  }

  bool cancelled() const override { return cancelled_; }
  bool backlogged() const override;
  void notify(std::string_view method, Json::Object params) override;
  void reply(Json::Object result) override;
  void reject(const Error& error) override;

 private:
  Services& services_;
  std::shared_ptr<ClientSession> session_;
  Json id_;
  std::size_t line_bytes_;
  std::atomic<bool> cancelled_ = false;
};

std::string error_line(const Json& id, const Error& error);

}  // namespace powerinfer
