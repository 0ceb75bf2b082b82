#include "client/own_caches.hpp"

#include "platform/files.hpp"

namespace powerinfer::client {

std::optional<CachedModel> own_cached_model(std::string_view method, const Json& params) {
  const Json& name = params["model"];
  if (!name.is_string() || platform::is_absolute(name.as_string())) return std::nullopt;
  std::optional<CachedModel> model = Caches::of_user().find(name.as_string());
  if (!model) return model;
  if (method == "remove") model->refuse_removal();
  if (method == "prepare") {
    model->require_whole();
  } else {
    model->require_runnable();
  }
  return model;
}

ModelFiles offer_to_pull(Json& params) {
  if (!params["model"].is_string() || params["ignore_cache"] == Json(true)) return {};
  const auto model = Caches::of_user().find_in_hugging_face(params["model"].as_string());
  ModelFiles files = model && !model->path.empty() ? open_present_files(model->path) : ModelFiles();
  if (!files.paths.empty()) params.set("cached", model->path.string());
  return files;
}

}  // namespace powerinfer::client
