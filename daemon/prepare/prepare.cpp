#include "daemon/prepare/prepare.hpp"

#include "daemon/prepare/checkpoint.hpp"
#include "daemon/prepare/encode_model.hpp"
#include "daemon/prepare/job_steps.hpp"
#include "daemon/store/output_file.hpp"
#include "daemon/store/profile_folder.hpp"
#include "protocol/error.hpp"
#include "protocol/split_name.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

namespace {

std::string name_of_source(const PrepareRequest& request) {
  if (!request.source_name.empty() && stays_below(request.source_name)) {
    const std::size_t colon = request.source_name.rfind(':');
    const std::string tag = colon != std::string::npos ? request.source_name.substr(colon + 1) : "";
    const bool is_ours = parse_type(tag) || tag == "sparse" || tag.ends_with("-sparse");
    return request.source_name.substr(0, is_ours ? colon : std::string::npos);
  }
  fs::path path = fs::absolute(request.source.name()).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (const auto split = SplitName::parse(path.filename().string())) return split->stem;
  return (path.extension() == ".gguf" ? path.stem() : path.filename()).string();
}

void require_free_name(const ModelStore& store, const std::string& name) {
  if (!store.find(name)) return;
  fail(ErrorKind::kInvalidParams, "there is already a model named {}; remove it with `pi rm`, or choose another --name",
       name);
}

SourceModel open_source(const PrepareRequest& request, const JobControl& control) {
  SourceModel model = request.source.is_folder() ? open_checkpoint(request.source, name_of_source(request), control)
                                                 : open_gguf_source(request.source);
  require_known_architecture(model.metadata.string("general.architecture").value_or(""), request.source.string());
  return model;
}

void require_unfitted(const SourceModel& model, const PrepareRequest& request) {
  if (!model.prepared) return;
  fail(ErrorKind::kInvalidParams, "{} was made sparse for the type that it has; add --max-loss to fit it anew",
       request.source.string());
}

void copy_profile(const InputPath& source, ModelDraft& draft, const JobControl& control) {
  const InputPath folder = profile_folder(source);
  if (!folder.is_folder()) return;
  for (const InputPath& file : folder.files()) {
    const std::string name = file.name().filename().string();
    if (!name.ends_with(".pt") || portable_file_name(name) != name) continue;
    stop_if_cancelled(control);
    const MappedFile original(file);
    OutputFile copy(draft.add_file("activation/" + name));
    copy.append(original.bytes());
    copy.sync();
    original.require_unchanged();
  }
}

}  // namespace

PrepareJob open_prepare_job(ModelStore& store, const PrepareRequest& request, std::string_view tag,
                            const JobControl& control) {
  const std::string name = request.name.empty() ? fmt::format("{}:{}", name_of_source(request), tag) : request.name;
  require_valid_model_name(name);
  require_free_name(store, name);
  PrepareJob job{open_source(request, control)};
  job.draft = wait_for_draft(store, name, control);
  require_free_name(store, name);
  return job;
}

StoredModel prepare_model(ModelStore& store, const PrepareRequest& request, const JobControl& control) {
  const TensorType type = request.type.value_or(kDefaultWeightType);
  PrepareJob job = open_prepare_job(store, request, type_name(type), control);
  require_unfitted(job.model, request);
  const bool sparse = job.model.sparse;
  encode_model(std::move(job.model), type, *job.draft, control);
  if (sparse) copy_profile(request.source, *job.draft, control);
  return job.draft->publish();
}

void export_model(const PrepareRequest& request, OutputFile file, const JobControl& control) {
  SourceModel model = open_source(request, control);
  require_unfitted(model, request);
  encode_model(std::move(model), request.type.value_or(kDefaultWeightType), std::move(file), control);
}

}  // namespace powerinfer
