// From a request's `model` to a file.
#include <algorithm>

#include "daemon/serve/client_session.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/services.hpp"
#include "daemon/serve/visible_caches.hpp"
#include "protocol/split_name.hpp"

namespace powerinfer {
namespace {

constexpr std::string_view kFirstModel = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

std::string advice_for(const std::vector<StoredModel>& stored, const Caches& caches) {
  constexpr std::size_t kMostNamed = 10;
  std::vector<std::string> models(stored.size());
  std::ranges::transform(stored, models.begin(), &StoredModel::name);
  for (const CachedModel& model : caches.list()) {
    if (model.is_runnable() && std::ranges::count(models, model.name) == 0) models.push_back(model.name);
  }
  if (models.empty()) return fmt::format("get a first one with `pi pull {}`", kFirstModel);
  std::string names = "name one of: ";
  for (std::size_t i = 0; i < std::min(models.size(), kMostNamed); ++i) names += (i != 0 ? ", " : "") + models[i];
  return models.size() > kMostNamed ? names + ", ... (see `pi list`)" : names;
}

// A cached model is never the default, or another program's download would change what a request means.
ModelName only_model(Services& services, const Credentials& client, const Caches& caches) {
  const std::vector<StoredModel> stored = services.store.list();
  if (stored.size() == 1) return ModelName::of(stored.front());
  if (stored.size() > 1) {
    fail(ErrorKind::kModelNotFound, "there are several models and no default_model is set; {}",
         advice_for(stored, caches));
  }
  const std::vector<ModelStatus> loaded = services.residency.status();
  if (loaded.size() == 1 && loaded.front().path.private_to() == client.private_to())
    return static_cast<const ModelName&>(loaded.front());
  fail(ErrorKind::kModelNotFound, "{} has no model yet; {}", services.store.folder().string(),
       advice_for(stored, caches));
}

// One that is loaded still answers once its file is gone. Not so a cached one, which was not every client's to use.
std::optional<ModelName> stored_model(const Services& services, const std::string& name) {
  if (const auto stored = services.store.find(name)) return ModelName::of(*stored);
  const std::string folder = (services.store.folder() / "").string();
  for (const ModelStatus& loaded : services.residency.status()) {
    if (loaded.name == name && !loaded.path.passed() && loaded.path.string().starts_with(folder))
      return static_cast<const ModelName&>(loaded);
  }
  return std::nullopt;
}

[[noreturn]] void fail_on_unknown_name(const Services& services, const std::string& name, const Caches& caches) {
  const bool looks_like_file = name.ends_with(".gguf") || name.starts_with('.') || name.starts_with('~');
  const bool looks_like_repository = !looks_like_file && name.find('/') != std::string::npos;
  fail(ErrorKind::kModelNotFound, "there is no model '{}'; {}{}", abridged(name),
       looks_like_file         ? "give a file by its absolute path, or "
       : looks_like_repository ? "get it with `pi pull`, or "
                               : "",
       advice_for(services.store.list(), caches));
}

// It does not look at the disk, so a split model that is loaded still answers once its files are removed.
std::filesystem::path first_part(const std::filesystem::path& path) {
  const auto split = SplitName::parse(path.filename().string());
  return split ? path.parent_path() / split->part(1) : path;
}

// Whoever owns the file owns the model.
ModelName passed_model(const std::string& name, const InputPath& path) {
  const std::shared_ptr<const PassedFiles>& files = path.passed();
  if (path.is_missing()) {
    fail(ErrorKind::kInvalidParams, "files lacks {}; give model as one of its paths, or as their folder",
         abridged(path.string()));
  }
  files->require_readable();
  return {name, path, path.is_file() ? platform::owner_of(files->files.at(path.name()).get()) : std::nullopt};
}

ModelName model_passed_earlier(const Services& services, const std::string& name, UserId user) {
  for (const ModelStatus& loaded : services.residency.status()) {
    if (loaded.path.private_to() == user && loaded.path.name() == first_part(name) && loaded.state != "unloading")
      return static_cast<const ModelName&>(loaded);
  }
  fail(ErrorKind::kForbidden,
       "only the daemon's own user may give a bare path; pass the open file too, as pi does, or use a name from `pi "
       "list`");
}

ModelName requested_model(const Request& request, void (CachedModel::*require_fit)() const) {
  const Params& params = request.params;
  Services& services = request.services;
  const std::optional<std::string> given = params.string("model");
  const bool passes_only_others =
      (!params["predictor"].is_null() || !params["output"].is_null() || !params["cached"].is_null()) &&
      !(given && platform::is_absolute(*given));
  const std::optional<InputPath> passed_cache = request.passed_cache();
  if (request.files && !passes_only_others) {
    if (given && is_possible_name(*given)) return passed_model(*given, {first_part(*given), request.files});
    fail(ErrorKind::kInvalidParams, "files goes with model; give that as one of its paths");
  }
  const Credentials& client = request.call->session().client();
  const std::shared_ptr<const Settings> settings = services.settings();
  const auto alias = settings->aliases.find(given.value_or(settings->default_model));
  const bool is_alias = alias != settings->aliases.end();
  const bool is_from_settings = is_alias || !given;
  const std::string name = is_alias ? alias->second : given.value_or(settings->default_model);
  const Caches visible = visible_caches(*settings, client);
  if (!given && name.empty()) return only_model(services, client, visible);
  if (!is_possible_name(name)) {
    fail(ErrorKind::kInvalidParams, "model must be a name or an absolute path, of 1 to {} bytes and without NUL",
         kMaxPathBytes);
  }
  if (platform::is_absolute(name)) {
    if (!is_from_settings && !client.is_trusted()) return model_passed_earlier(services, name, client.user);
    return {name, first_part(name)};
  }
  if (auto stored = stored_model(services, name)) return std::move(*stored);
  if (const auto cached = (is_from_settings ? daemon_caches(*settings) : visible).find(name)) {
    (*cached.*require_fit)();
    for (const std::string& warning : cached->warnings) request.call->warn(warning);
    return {cached->name, cached->path};
  }
  if (passed_cache && !is_from_settings) return passed_model(name, *passed_cache);
  fail_on_unknown_name(services, name, visible);
}

}  // namespace

std::optional<InputPath> Request::passed_cache() const {
  const std::optional<std::string> path = params.string("cached");
  if (!path) return std::nullopt;
  if (!files || !is_possible_name(*path))
    fail(ErrorKind::kInvalidParams, "cached goes with files; give it as one of their paths, or as their folder");
  files->require_readable();
  return services.settings()->search_caches ? std::optional(InputPath(first_part(*path), files)) : std::nullopt;
}

ModelName Request::model() const { return requested_model(*this, &CachedModel::require_runnable); }
ModelName Request::model_named(const std::string& name) const {
  return Request{services, call, Params(Json::Object{{"model", name}})}.model();
}
ModelName Request::source() const { return requested_model(*this, &CachedModel::require_whole); }

}  // namespace powerinfer
