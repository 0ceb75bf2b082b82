#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "daemon/schedule/job.hpp"
#include "daemon/serve/quota.hpp"

namespace powerinfer {

class ClientSession;
struct Services;

// One request, from its arrival to its answer.
class Call final : public Requester, public std::enable_shared_from_this<Call> {
 public:
  // A null `id` gets no messages.
  Call(Services& services, std::shared_ptr<ClientSession> session, Json id, std::size_t line_bytes);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override = default;

  ClientSession& session() const { return *session_; }
  const Json& id() const { return id_; }
  bool is_excessive() const { return count_.is_excessive() || line_bytes_.is_excessive(); }
  // Its `supersede`. For the transport's thread.
  void set_key(std::string key) { key_ = std::move(key); }
  const std::optional<std::string>& key() const { return key_; }
  // Makes this the answer in place of the error `cancelled`. To be called before another thread has the call.
  void answer_cancellation_with(Json::Object result) { result_if_cancelled_ = std::move(result); }
  // Asking again would carry its work on, so a daemon that stops does not wait for it. For the transport's thread.
  void mark_resumable() { resumable_ = true; }
  bool resumable() const { return resumable_; }
  // A thread takes the call up. Throws `cancelled` if it is too late, and as require_room() does.
  void begin();
  bool begun() const { return begun_; }
  // Adds to the result's warnings. To be called before a job has the call.
  void warn(std::string warning) { warnings_.emplace_back(std::move(warning)); }
  void cancel() { cancelled_ = true; }
  std::function<bool()> cancel_check() const {
    return [this] { return cancelled(); };
  }

  bool cancelled() const override { return cancelled_; }
  bool backlogged() const override;
  void require_room() const override;
  void notify(std::string_view method, Json::Object params) override;
  void reply(Json::Object result) override;
  void reject(const Error& error) override;

 private:
  std::shared_ptr<ClientSession> session_;
  Json id_;
  Quota::Charge count_;
  Quota::Charge line_bytes_;
  std::optional<std::string> key_;
  std::optional<Json::Object> result_if_cancelled_;
  std::vector<std::string> warnings_;
  bool resumable_ = false;
  std::atomic<bool> begun_ = false;
  std::atomic<bool> cancelled_ = false;
};

inline Error shutting_down() { return {ErrorKind::kShuttingDown, "the daemon is stopping; try again once it is back"}; }

Error too_many_requests();

std::string error_line(const Json& id, const Error& error);

}  // namespace powerinfer
