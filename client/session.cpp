#include "client/session.hpp"

#include "client/cells.hpp"
#include "client/console.hpp"
#include "client/interrupt.hpp"
#include "client/own_caches.hpp"
#include "platform/files.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"
#include "protocol/warnings.hpp"
#include "protocol/wire.hpp"

namespace powerinfer::client {
namespace {

[[noreturn]] void throw_daemon_error(const Json& error, const ModelFiles& files) {
  if (files.problem && error["data"]["kind"] == Json(kind_name(ErrorKind::kForbidden))) throw Error(*files.problem);
  throw DaemonError(error["message"].is_string() ? error["message"].as_string() : error.dump(),
                    error["data"]["kind"] == Json(kind_name(ErrorKind::kContextOverflow)));
}

bool is_unknown_model(const Json& answer) {
  return answer["error"]["data"]["kind"] == Json(kind_name(ErrorKind::kModelNotFound));
}

// A path that cannot be opened goes alone, since its model may still be loaded.
ModelFiles files_for(std::string_view method, const Json& params) {
  const auto path_in = [](const Json& name) {
    return name.is_string() && platform::is_absolute(name.as_string()) ? name.as_string() : "";
  };
  if (method == "remove") return {};
  return open_model_files(path_in(params[params["cached"].is_null() ? "model" : "cached"]),
                          path_in(params["predictor"]), path_in(params["output"]));
}

}  // namespace

Json Session::call(std::string_view method, Json params, const Listener& listener, Timeout timeout) {
  ModelFiles files = method == "pull" ? offer_to_pull(params) : files_for(method, params);
  Json answer = exchange(method, params, files, listener, timeout);
  const auto cached = is_unknown_model(answer) && method != "pull" ? own_cached_model(method, params) : std::nullopt;
  if (cached) {
    files = files_for(method, params.set("cached", cached->path.string()));
    if (files.problem) throw Error(*files.problem);
    answer = exchange(method, params, files, listener, timeout);
  }
  if (answer["error"].is_object()) throw_daemon_error(answer["error"], files);
  Json result = answer.take("result");
  if (cached && !cached->warnings.empty()) {
    Json::Object members = result.as_object();
    append_warnings(members, cached->warnings);
    result = std::move(members);
  }
  if (method == "list" && result["search_caches"] == Json(true)) add_to_listing(result, Caches::of_user().list());
  for (const Json& warning : items_of(result["warnings"])) {
    if (prints_warnings_) warn_once(text_cell(warning));
  }
  return result;
}

Json Session::exchange(std::string_view method, Json params, const ModelFiles& files, const Listener& listener,
                       Timeout timeout) {
  if (!files.paths.empty()) params.set("files", Json::array_of(files.paths));
  const std::int64_t id = send(method, std::move(params), files.descriptors);
  while (true) {
    Json message = receive(id, timeout);
    // The daemon cannot give the id of a line that it could not read.
    if (message["id"] == Json(id) || (message["error"].is_object() && message["id"].is_null())) return message;
    const bool is_known = message["method"] == Json("delta") || message["method"] == Json("progress");
    if (listener && is_known && message["params"]["id"] == Json(id)) listener(message["params"]);
  }
}

std::int64_t Session::send(std::string_view method, Json params, std::span<const Descriptor> files) {
  Json request = Json::Object{{"jsonrpc", "2.0"}, {"id", ++last_id_}, {"method", method}};
  const std::string line = request.set("params", std::move(params)).dump() + '\n';
  if (line.size() > kMaxLineBytes) {
    fail(ErrorKind::kTooLarge, "the request takes {} bytes as JSON, and the most is {}; give less text", line.size(),
         format_bytes(kMaxLineBytes));
  }
  // If the daemon has hung up, receive() still finds the reason that it gave.
  connection_.send_line(line, files);
  return last_id_;
}

Json Session::receive(std::int64_t id, Timeout timeout) {
  std::optional<Json> message;
  try {
    message = connection_.receive(timeout, interrupt_descriptor());
  } catch (const Error& error) {
    fail(error.kind(), "the program on this socket is not powerinferd: its reply is {}", error.what());
  }
  if (message) return std::move(*message);
  if (take_interrupt()) {
    send("cancel", Json::Object{{"id", id}});
    throw Interrupted();
  }
  if (connection_.closed()) {
    fail(ErrorKind::kShuttingDown, "the daemon closed the connection before it answered; `pi doctor` may say why");
  }
  fail(ErrorKind::kBusy, "the daemon accepts connections but does not answer; restart it");
}

}  // namespace powerinfer::client
