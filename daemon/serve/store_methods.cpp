// The methods that read and change the models folder.
#include "daemon/prepare/pull.hpp"
#include "daemon/serve/client_session.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/services.hpp"
#include "daemon/serve/visible_caches.hpp"
#include "daemon/sparsify/sparsify.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::methods {
namespace {

Json::Object name_and_path(const StoredModel& model) { return {{"name", model.name}, {"path", model.path.string()}}; }

Json::Array store_entries(const std::vector<StoredModel>& models) {
  Json::Array entries;
  for (const StoredModel& model : models)
    entries.emplace_back(name_and_path(model))
        .set("bytes", model.bytes)
        .set("owner", model.owner ? Json(*model.owner) : Json());
  return entries;
}

template <class Work>
void run_long_job(const Request& request, const Work& work) {
  Call& call = *request.call;
  Json::Array warnings;
  const auto report = [&](const Progress& progress) {
    if (call.backlogged()) return;
    call.notify(
        "progress",
        {{"stage", progress.stage}, {"done", progress.done}, {"total", progress.total}, {"unit", progress.unit}});
  };
  const int all = std::max(1, static_cast<int>(request.services.backends.host().info().threads));
  const auto most = static_cast<int>(request.params.integer("threads", 0, 1024).value_or(0));
  const JobControl control{.progress = report,
                           .cancelled = call.cancel_check(),
                           .warn = [&](std::string warning) { warnings.emplace_back(std::move(warning)); },
                           .threads = most != 0 ? std::min(most, all) : all,
                           .caller = request.caller()};
  Json::Object result = work(control);
  if (!warnings.empty()) result.emplace_back("warnings", std::move(warnings));
  call.reply(std::move(result));
}

PullRequest hub_request(const Request& request, std::string model) {
  const std::string own_endpoint = environment("HF_ENDPOINT").value_or("");
  PullRequest wanted{.model = std::move(model), .endpoint = request.params.string("endpoint").value_or(own_endpoint)};
  // The daemon's token is not lent to another user, and never goes to a server that a client chose.
  const bool lends_token = request.call->session().client().is_trusted() && wanted.endpoint == own_endpoint;
  const std::string own_token = lends_token ? environment("HF_TOKEN").value_or("") : "";
  wanted.token = request.params.string("token").value_or(own_token);
  return wanted;
}

Caches caches_for(const Request& request) {
  return visible_caches(*request.services.settings(), request.call->session().client());
}

std::optional<InputPath> cached_for_pull(const Request& request, const std::string& name) {
  std::optional<InputPath> passed = request.passed_cache();
  if (request.params.flag("ignore_cache").value_or(false)) return std::nullopt;
  const auto own = caches_for(request).find_in_hugging_face(name);
  if (own && !own->path.empty()) return InputPath(own->path);
  return passed;
}

decltype(SparsifyRequest::predictors) predictors_of(const Request& request) {
  const std::optional<std::string> name = request.params.string("predictor");
  if (!name) return {};
  if (is_repository_name(*name)) return hub_request(request, *name);
  if (!is_possible_name(*name) || !platform::is_absolute(*name)) {
    fail(ErrorKind::kInvalidParams, "predictor must be OWNER/REPO or the absolute path of a folder, not '{}'",
         abridged(*name));
  }
  if (request.files) {
    request.files->require_readable();
  } else if (!request.call->session().client().is_trusted()) {
    fail(ErrorKind::kForbidden,
         "only the daemon's own user may give a bare path; pass the folder's open files too, as pi does");
  }
  return InputPath(*name, request.files);
}

OutputFile passed_output(const Request& request, const std::string& path) {
  request.params.forbid_beside("output", {"name", "max_loss", "text", "predictor"});
  if (!request.files || !request.files->files.contains(path))
    fail(ErrorKind::kInvalidParams, "output must be one of files; create it, and pass it open");
  request.files->require_readable();
  return {path, InputPath(path, request.files).open()};
}

StoredModel remove_from_store(const Request& request, const std::string& name) {
  try {
    return request.services.store.remove(name, request.caller());
  } catch (const Error& error) {
    const auto cached = error.kind() == ErrorKind::kModelNotFound ? caches_for(request).find(name) : std::nullopt;
    if (cached) cached->refuse_removal();
    throw;
  }
}

}  // namespace

void list(const Request& request) {
  const ModelStore& store = request.services.store;
  Json listing = Json::Object{{"models", store_entries(store.list())},
                              {"partial", store_entries(store.partial())},
                              {"folder", store.folder().string()},
                              {"cached", Json::Array()},
                              {"search_caches", request.services.settings()->search_caches}};
  add_to_listing(listing, caches_for(request).list());
  request.call->reply(listing.as_object());
}

void pull(const Request& request) {
  PullRequest wanted = hub_request(request, request.params.required_string("model"));
  wanted.cached = cached_for_pull(request, wanted.model);
  run_long_job(request, [&](const JobControl& control) {
    return name_and_path(pull_model(request.services.store, wanted, control));
  });
}

void prepare(const Request& request) {
  const ModelName source = request.source();
  // Not in one initialiser: if a later member's throws, GCC 12 destroys the base twice.
  SparsifyRequest wanted;
  wanted.source = source.path;
  wanted.source_name = source.name;
  wanted.name = request.params.string("name").value_or("");
  wanted.max_loss = request.params.number("max_loss");
  wanted.text = request.params.string("text");
  wanted.predictors = predictors_of(request);
  if (wanted.max_loss && (*wanted.max_loss <= 0 || *wanted.max_loss > 100)) {
    fail(ErrorKind::kInvalidParams, "max_loss is a percentage above 0 and up to 100, not {}; try 1", *wanted.max_loss);
  }
  if (const auto type = request.params.string("type")) {
    wanted.type = parse_type(*type);
    if (!wanted.type)
      fail(ErrorKind::kInvalidParams, "type must be one of {}, not '{}'", supported_type_names(), abridged(*type));
  }
  run_long_job(request, [&](const JobControl& control) {
    if (const std::optional<std::string> output = request.params.string("output")) {
      export_model(wanted, passed_output(request, *output), control);
      return Json::Object{{"name", Json()}, {"path", *output}};
    }
    ModelStore& store = request.services.store;
    if (!wanted.max_loss && !wanted.text && wanted.predictors.index() == 0)
      return name_and_path(prepare_model(store, wanted, control));
    SparseModel model = sparsify_model(store, wanted, *request.services.backends.open_host(), control);
    Json::Object result = name_and_path(model.stored);
    result.emplace_back("report", std::move(model.report));
    return result;
  });
}

void remove(const Request& request) {
  const std::string name = request.params.required_string("model");
  // It may have been loaded by another path. What a link leads to stays.
  const std::optional<StoredModel> stored = request.services.store.find(name);
  const ModelIdentity identity =
      stored && !platform::is_link(stored->path) ? ModelIdentity::of(stored->path) : ModelIdentity{};
  const StoredModel removed = remove_from_store(request, name);
  request.services.residency.retire(removed.path, stored && stored->path == removed.path ? identity : ModelIdentity{});
  request.call->reply(name_and_path(removed));
}

}  // namespace powerinfer::methods
