#include "gateway/exchange.hpp"

#include "protocol/sizes.hpp"
#include "protocol/wire.hpp"

namespace powerinfer::gateway {

void Exchange::admit(const Access& access, bool is_local) {
  access.check_page(request_);
  may_share_ = true;
  // A browser sends no key with its preflight.
  if (request_.method == "OPTIONS") return;
  route_ = &route_of(request_);
  if (route_->needs_key) access.check_key(request_, is_local);
}

std::vector<Exchange::Line> Exchange::begin() {
  if (route_ == nullptr) {
    respond(200, "text/plain", "");
    return {};
  }
  translation_ = route_->translate({request_, fixed_});
  std::vector<Line> lines;
  for (SocketCall& call : std::exchange(translation_.calls, {})) {
    const bool needs_files = call.names_model && fixed_ != nullptr && !fixed_->paths.empty();
    if (needs_files) call.params.set("files", Json::array_of(fixed_->paths));
    if (needs_files && !fixed_->cached.empty()) call.params.set("cached", fixed_->cached);
    Json message = Json::Object{{"id", lines.size()}, {"method", call.method}};
    lines.push_back({message.set("params", std::move(call.params)).dump() + '\n', needs_files});
    if (lines.back().bytes.size() > kMaxLineBytes)
      fail(ErrorKind::kTooLarge, "the request takes more than {}; send less at a time", format_bytes(kMaxLineBytes));
  }
  results_.resize(unanswered_ = lines.size());
  return lines;
}

void Exchange::receive(std::string_view from_daemon) {
  while (!from_daemon.empty() && !is_done_) {
    const std::size_t end = from_daemon.find('\n');
    line_ += from_daemon.substr(0, end);
    if (end == std::string_view::npos) return;
    from_daemon.remove_prefix(end + 1);
    take_message(Json::parse(std::exchange(line_, {})));
  }
}

void Exchange::take_message(Json message) {
  if (const Json& error = message["error"]; !error.is_null())
    throw Refusal(error["data"]["kind"].as_string(), error["message"].as_string());
  if (message["method"] == Json("delta"))
    return stream(translation_.relay(message["params"]["id"].as_integer(), message["params"]), false);
  if (message["result"].is_null()) return;
  results_.at(message["id"].as_integer()) = message.take("result");
  if (--unanswered_ != 0) return;
  const std::string body = translation_.finish(results_);
  if (translation_.relay) return stream(body, true);
  respond(200, translation_.content_type, body);
}

void Exchange::refuse(const Refusal& refusal) {
  const std::string body = error_body(refusal, dialect_of(request_));
  if (is_streaming_) return stream(event_of(body), true);
  respond(refusal.status, "application/json", body);
}

void Exchange::respond(int status, std::string_view content_type, std::string_view body) {
  output_ += head_bytes({status, content_type, body.size(), may_share_, closes()}, request_);
  if (request_.method != "HEAD") output_ += body;
  is_done_ = true;
}

// The head waits for the first event, so that a request that is refused has the status to show it.
void Exchange::stream(std::string_view events, bool are_last) {
  if (events.empty()) return;
  if (request_.is_old_version) close_afterwards();
  if (!std::exchange(is_streaming_, true))
    output_ += head_bytes({200, "text/event-stream", std::nullopt, may_share_, closes()}, request_);
  output_ += chunk_bytes(events, request_);
  if (are_last) output_ += chunk_bytes("", request_);
  is_done_ = are_last;
}

}  // namespace powerinfer::gateway
