#include "caches/hub_snapshot.hpp"

#include <algorithm>
#include <set>

#include "caches/looking.hpp"
#include "platform/files.hpp"

namespace powerinfer::hub_cache {

namespace fs = std::filesystem;

Snapshot::Snapshot(std::string repository, fs::path folder, const std::string& main_revision)
    : repository_(std::move(repository)),
      folder_(std::move(folder)),
      is_outdated_(!main_revision.empty() && folder_.filename().string() != main_revision) {
  collect("", 0);
}

void Snapshot::collect(const std::string& prefix, int depth) {
  constexpr int kMaxDepth = 8;
  for (const std::string& name : names_in_folder(folder_ / prefix)) {
    const std::string relative = prefix + name;
    const fs::path path = folder_ / relative;
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      sizes_.emplace(relative, size_of_file(path));
    } else if (depth < kMaxDepth && !platform::is_link(path)) {
      collect(relative + "/", depth + 1);
    }
  }
}

CachedModel Snapshot::model_at(fs::path path) const {
  CachedModel model{repository_, CachedModel::Source::kHuggingFace, std::move(path.make_preferred())};
  if (is_outdated_) {
    model.warnings.push_back(
        fmt::format("{} is taken from the revision {:.7}, since the cache's main revision lacks it", repository_,
                    folder_.filename().string()));
  }
  return model;
}

void Snapshot::add_file(CachedModel& model, const std::string& file) const {
  const auto found = sizes_.find(file);
  if (found != sizes_.end() && found->second) {
    model.bytes += *found->second;
  } else if (!model.problem) {
    model.problem.emplace(
        ErrorKind::kBadModel,
        fmt::format("the Hugging Face cache {0} {1:.200} of {2}; `hf download {2} {1:.200}` gets it",
                    found == sizes_.end() ? "lacks" : "has lost the blob behind", Json(file).dump(), repository_));
  }
}

NamedOffers Snapshot::gguf_models() const {
  std::vector<HubFile> files;
  files.reserve(sizes_.size());
  for (const auto& [path, size] : sizes_) files.push_back({path, size.value_or(0)});
  NamedOffers offers = offers_among(files);
  std::erase_if(offers, [](const NamedOffer& offer) { return !offer.is_model(); });
  return offers;
}

CachedModel Snapshot::describe(const NamedOffer& offer) const {
  CachedModel model = model_at(folder_ / offer.first);
  for (const HubFile& part : offer.parts) add_file(model, part.path);
  if (const std::string missing = offer.missing_part(); !missing.empty()) add_file(model, missing);
  return model;
}

std::vector<std::string> Snapshot::shards_of(const std::string& index) const {
  try {
    const Json json = object_in_file(folder_ / index);
    if (!json["weight_map"].is_object()) fail(ErrorKind::kBadModel, "it has no weight_map");
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : json["weight_map"].as_object()) shards.insert(shard.as_string());
    return {shards.begin(), shards.end()};
  } catch (const Error& error) {
    fail(ErrorKind::kBadModel, "cannot use {}: {}; run `hf download --force-download {} {}`",
         (folder_ / index).string(), error.what(), repository_, index);
  }
}

std::optional<CachedModel> Snapshot::checkpoint() const {
  const auto weights =
      std::ranges::find_if(kWeightsFiles, [&](std::string_view name) { return sizes_.contains(std::string(name)); });
  if (weights == kWeightsFiles.end() || !sizes_.contains("config.json")) return std::nullopt;
  CachedModel model = model_at(folder_);
  model.is_checkpoint = true;
  add_file(model, "config.json");
  add_file(model, std::string(*weights));
  if (!is_shard_index(*weights) || model.problem) return model;
  try {
    for (const std::string& shard : shards_of(std::string(*weights))) add_file(model, shard);
  } catch (const Error& error) {
    model.problem = error;
  }
  return model;
}

bool Snapshot::may_generate_text() const {
  try {
    const Json config = object_in_file(folder_ / "config.json");
    if (!config["architectures"].is_array()) return true;
    return std::ranges::any_of(config["architectures"].as_array(), [&](const Json& item) {
      const std::string& name = item.as_string();
      return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") ||
             (name.ends_with("ForConditionalGeneration") && config["text_config"].is_object());
    });
  } catch (const Error&) {
    return true;  // converting it says what is wrong
  }
}

}  // namespace powerinfer::hub_cache
