#include "gateway/message.hpp"

#include <boost/beast/http/status.hpp>
#include <ostream>

namespace powerinfer::gateway {
namespace {

int status_of(std::string_view kind) {
  const auto is = [&](auto... kinds) { return (... || (kind == kind_name(kinds))); };
  using enum ErrorKind;
  if (is(kParseError, kInvalidRequest, kInvalidParams, kContextOverflow, kUnsupportedModel)) return 400;
  if (is(kForbidden)) return 403;
  if (is(kModelNotFound, kUnknownMethod)) return 404;
  if (is(kTooLarge)) return 413;
  return is(kBusy, kOutOfMemory, kShuttingDown) ? 503 : 500;
}

std::string_view error_type(const Refusal& refusal, Dialect dialect) {
  if (dialect == Dialect::kLlama) {
    if (refusal.kind == kind_name(ErrorKind::kContextOverflow)) return "exceed_context_size_error";
    if (refusal.status == 404) return "not_found_error";
    if (refusal.status == 503) return "unavailable_error";
  }
  if (refusal.status == 401) return "authentication_error";
  if (refusal.status == 403) return "permission_error";
  return refusal.status < 500 ? "invalid_request_error" : "server_error";
}

Json error_code(const Refusal& refusal, Dialect dialect) {
  if (dialect == Dialect::kLlama) return refusal.status;
  return refusal.kind == kind_name(ErrorKind::kContextOverflow) ? "context_length_exceeded" : refusal.kind;
}

}  // namespace

Refusal::Refusal(std::string_view error_kind, const std::string& message)
    : Refusal(status_of(error_kind), error_kind, message) {}

Refusal Refusal::current() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const std::exception&) {
    const Error error = current_error();
    return {kind_name(error.kind()), error.what()};
  }
}

std::string error_body(const Refusal& refusal, Dialect dialect) {
  Json::Object error{{"message", refusal.what()},
                     {"type", error_type(refusal, dialect)},
                     {"param", Json()},
                     {"code", error_code(refusal, dialect)},
                     {"kind", refusal.kind}};
  return Json().set("error", std::move(error)).dump();
}

// What is repeated from the request has passed the parser, and so has no line break.
std::string head_bytes(const ResponseHead& head, const HttpRequest& request) {
  const auto reason = boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(head.status));
  std::string bytes = fmt::format("HTTP/1.1 {} {}\r\n", head.status, std::string_view(reason.data(), reason.size()));
  const auto add = [&](std::string_view name, const auto& value) { bytes += fmt::format("{}: {}\r\n", name, value); };
  add("Server", "powerinferd");
  add("Content-Type", head.content_type);
  add("X-Content-Type-Options", "nosniff");
  add("Cache-Control", "no-store");
  add("Connection", head.closes ? "close" : "keep-alive");
  if (head.length) add("Content-Length", *head.length);
  if (!head.length && !request.is_old_version) add("Transfer-Encoding", "chunked");
  if (!head.length) add("X-Accel-Buffering", "no");
  if (head.status == 401) add("WWW-Authenticate", "Bearer");
  if (head.status == 405) add("Allow", request.method == "POST" ? "GET, HEAD, OPTIONS" : "POST, OPTIONS");
  if (head.status == 503) add("Retry-After", 1);
  if (head.may_share && request.origin) add("Access-Control-Allow-Origin", *request.origin);
  if (head.may_share && request.method == "OPTIONS") {
    add("Access-Control-Allow-Methods", "GET, POST");
    add("Access-Control-Allow-Headers", request.asked_headers.empty() ? "*" : request.asked_headers);
    add("Access-Control-Allow-Private-Network", "true");
    add("Access-Control-Max-Age", 600);
  }
  return bytes + "\r\n";
}

std::string chunk_bytes(std::string_view part, const HttpRequest& request) {
  return request.is_old_version ? std::string(part) : fmt::format("{:x}\r\n{}\r\n", part.size(), part);
}

std::string event_of(std::string_view data) { return fmt::format("data: {}\n\n", data); }

}  // namespace powerinfer::gateway
