#include "gateway/translation.hpp"

#include <algorithm>
#include <filesystem>

#include "platform/files.hpp"

namespace powerinfer::gateway {

Json Incoming::params_with_model(Json given) const {
  Json params = Json::Object{};
  if (given.is_null() && request.model_in_query) given = *request.model_in_query;
  if (fixed == nullptr && given.is_string() && platform::is_absolute(given.as_string())) {
    fail(ErrorKind::kForbidden,
         "over HTTP, model is a name from /v1/models, never a path; put the file in the models folder, or give it an "
         "alias");
  }
  if (fixed != nullptr || given != Json("")) set_given(params, "model", fixed != nullptr ? fixed->model : given);
  return params;
}

// The daemon's name for a model may be a path from the settings.
Json Incoming::model_name(const Json& params, const Json& result) const {
  if (fixed != nullptr) return fixed->alias;
  if (params["model"].is_string()) return params["model"];
  const Json& name = result[result["model"].is_string() ? "model" : "name"];
  if (!name.is_string()) return "";
  const std::filesystem::path path(name.as_string());
  return platform::is_absolute(path) ? path.filename().string() : name;
}

void add_warnings(Json& response, Json::Array own, const Json::Array& results) {
  for (const Json& result : results) {
    for (const Json& warning : list_in(result["warnings"])) {
      if (std::ranges::count(own, warning) == 0) own.push_back(warning);
    }
  }
  if (!own.empty()) response.set("warnings", std::move(own));
}

std::vector<const Json*> completions_in(const Json::Array& results) {
  std::vector<const Json*> completions;
  for (const Json& result : results) {
    if (result["choices"].is_null()) completions.push_back(&result);
    for (const Json& choice : list_in(result["choices"])) completions.push_back(&choice);
  }
  return completions;
}

std::int64_t total_usage(const Json::Array& results, std::string_view key) {
  std::int64_t total = 0;
  for (const Json& result : results) {
    if (const Json& count = result["usage"][key]; !count.is_null()) total += count.as_integer();
  }
  return total;
}

}  // namespace powerinfer::gateway
