#include "daemon/serve/call.hpp"

#include <spdlog/spdlog.h>

#include "daemon/serve/client_session.hpp"
#include "daemon/serve/services.hpp"
#include "protocol/sizes.hpp"
#include "protocol/warnings.hpp"

namespace powerinfer {
namespace {

std::string message_line(std::string_view key, Json value, std::string_view body_key, Json::Object body) {
  Json::Object message{{"jsonrpc", "2.0"}};
  message.emplace_back(key, std::move(value));
  message.emplace_back(body_key, std::move(body));
  return Json(std::move(message)).dump() + '\n';
}

}  // namespace

Error too_many_requests() {
  return {ErrorKind::kBusy,
          fmt::format("the daemon holds at most {} unfinished requests, of {} together; try again later", kMaxRequests,
                      format_bytes(kMaxRequestBytes))};
}

std::string error_line(const Json& id, const Error& error) {
  return message_line("id", id, "error",
                      {{"code", json_rpc_code(error.kind())},
                       {"message", error.what()},
                       {"data", Json::Object{{"kind", kind_name(error.kind())}}}});
}

Call::Call(Services& services, std::shared_ptr<ClientSession> session, Json id, std::size_t line_bytes)
    : session_(std::move(session)),
      id_(std::move(id)),
      count_(services.requests, session_->user(), 1),
      line_bytes_(services.request_bytes, session_->user(), line_bytes) {}

void Call::begin() {
  begun_ = true;
  if (cancelled_) throw cancellation();
  require_room();
}

void Call::require_room() const {
  if (!session_->overflowing()) return;
  fail(ErrorKind::kBusy, "the daemon holds at most {} of replies that have not been read; read yours, and try again",
       format_bytes(kMaxUnreadBytes));
}

bool Call::backlogged() const { return session_->backlogged(); }

void Call::notify(std::string_view method, Json::Object params) {
  if (id_.is_null()) return;
  params.emplace(params.begin(), "id", id_);
  session_->send(*this, message_line("method", method, "params", std::move(params)));
}

void Call::reply(Json::Object result) {
  append_warnings(result, warnings_);
  session_->finish(*this, id_.is_null() ? "" : message_line("id", id_, "result", std::move(result)));
}

void Call::reject(const Error& error) {
  if (error.kind() == ErrorKind::kCancelled && result_if_cancelled_) return reply(*result_if_cancelled_);
  // Other messages may quote a prompt.
  if (error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kBackendFailed)
    spdlog::error("{}", error.what());
  session_->finish(*this, id_.is_null() ? "" : error_line(id_, error));
}

}  // namespace powerinfer
