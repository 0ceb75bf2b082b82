#pragma once

#include <functional>

#include "gateway/fields.hpp"
#include "platform/descriptor.hpp"

namespace powerinfer::gateway {

// The one model of a server that stands in for llama.cpp's, whatever a request calls it.
struct FixedModel {
  std::string alias;
  Json model;  // as the daemon takes it; null for its default
  std::vector<std::string> paths;
  std::vector<Descriptor> descriptors;  // of those
  std::string cached;                   // one of those, if `model` is a name from a cache
  std::optional<std::int64_t> context;
  std::optional<std::int64_t> threads;
  std::optional<std::int64_t> most_tokens;
  Json::Object defaults;  // for the fields of a request to generate
};

struct SocketCall {
  std::string_view method;
  Json params = Json::Object{};
  bool names_model = true;
};

// An HTTP request as calls of the socket's methods, and the way back from their answers.
struct Translation {
  std::vector<SocketCall> calls;
  // Given the results in order, the body; or of a stream, its last events.
  std::function<std::string(Json::Array& results)> finish;
  // Only for a stream: the events for a delta of one call.
  std::function<std::string(std::size_t call, const Json& delta)> relay;
  std::string_view content_type = "application/json";
};

// What a route is given.
struct Incoming {
  // From `model`, in the body or the query. Throws forbidden for a path.
  Json params_with_model(Json given) const;
  // What replies call it. `result` may be null.
  Json model_name(const Json& params, const Json& result) const;

  const HttpRequest& request;
  const FixedModel* fixed;
};

// Adds the request's own warnings and the results', each once.
void add_warnings(Json& response, Json::Array own, const Json::Array& results);
// The completions of each result, in order.
std::vector<const Json*> completions_in(const Json::Array& results);
std::int64_t total_usage(const Json::Array& results, std::string_view key);

}  // namespace powerinfer::gateway
