#include "caches/hub_cache.hpp"

#include <algorithm>

#include "caches/hub_snapshot.hpp"
#include "caches/looking.hpp"
#include "platform/files.hpp"
#include "protocol/ascii.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::hub_cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderStart = "models--";

std::vector<std::string> repository_folders(const fs::path& cache) {
  std::vector<std::string> folders = names_in_folder(cache);
  std::erase_if(folders, [](const std::string& name) { return !name.starts_with(kFolderStart); });
  return folders;
}

// The hub allows no `--` within a name. Old repositories have no owner.
std::string repository_in(const std::string& folder) {
  std::string name = folder.substr(kFolderStart.size());
  if (const std::size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
  return name;
}

std::string main_revision_of(const fs::path& repository) {
  try {
    return std::string(without_blanks(without_byte_order_mark(text_of_small_file(repository / "refs" / "main"))));
  } catch (const Error&) {
    return "";  // it was downloaded by another branch, or by a commit
  }
}

// That of main, and then the others from the newest.
std::vector<Snapshot> snapshots_of(const fs::path& folder, const std::string& repository) {
  const std::string main_revision = main_revision_of(folder);
  std::vector<std::pair<std::int64_t, std::string>> dated;
  for (const std::string& revision : names_in_folder(folder / "snapshots")) {
    if (const auto status = platform::status_at(folder / "snapshots" / revision))
      dated.emplace_back(revision == main_revision ? INT64_MAX : status->modified_ns, revision);
  }
  std::sort(dated.rbegin(), dated.rend());
  std::vector<Snapshot> snapshots;
  snapshots.reserve(dated.size());
  for (const auto& [time, revision] : dated)
    snapshots.emplace_back(repository, folder / "snapshots" / revision, main_revision);
  return snapshots;
}

// A snapshot has only what was asked for while its revision was current, so each model comes from the first that has
// it whole.
class Repository {
 public:
  Repository(const fs::path& cache, const std::string& folder) : name_(repository_in(folder)), folder_(cache / folder) {
    for (const Snapshot& snapshot : snapshots_of(folder_, name_)) add(snapshot);
    for (const NamedOffer& offer : offers_) models_.at(offer.first).name += suffix_for(offer);
  }

  std::vector<CachedModel> list() const {
    std::vector<CachedModel> models;
    models.reserve(models_.size());
    for (const auto& [first, model] : models_) models.push_back(model);
    if (models.empty() && may_generate_text_) {
      if (auto other = checkpoint_ ? checkpoint_ : unfinished()) models.push_back(std::move(*other));
    }
    return models;
  }

  std::optional<CachedModel> find(const std::string& which) const {
    const bool is_type = is_type_label(plain_label(which));
    const NamedOffers chosen = which.empty() ? usual_offers() : offers_matching(offers_, which, is_type);
    if (chosen.size() == 1) return models_.at(chosen.front().first);
    if (chosen.size() > 1) return ambiguous(which, chosen);
    if (!checkpoint_) return models_.empty() ? unfinished() : std::nullopt;
    if (which.empty()) return checkpoint_;
    if (!is_type) return std::nullopt;
    CachedModel model = *checkpoint_;
    model.problem.emplace(ErrorKind::kBadModel,
                          fmt::format("the Hugging Face cache has {0} as a checkpoint, and not as {1}; `pi pull "
                                      "{0}:{1}` gets that",
                                      name_, which));
    return model;
  }

 private:
  static bool is_better(const CachedModel& later, const CachedModel& earlier) {
    return earlier.problem && !later.problem;
  }

  void add(const Snapshot& snapshot) {
    for (NamedOffer& offer : snapshot.gguf_models()) {
      const CachedModel model = snapshot.describe(offer);
      const auto [place, is_new] = models_.try_emplace(offer.first, model);
      if (is_better(model, place->second)) place->second = model;
      if (is_new) offers_.push_back(std::move(offer));
    }
    if (auto found = snapshot.checkpoint(); found && (!checkpoint_ || is_better(*found, *checkpoint_)))
      checkpoint_ = std::move(found);
    may_generate_text_ = may_generate_text_ && snapshot.may_generate_text();
  }

  // The shortest :WHICH that means no other file.
  std::string suffix_for(const NamedOffer& offer) const {
    if (offer.label.empty() && offers_.size() == 1) return "";
    for (const std::string& which : {ascii_upper(offer.label), offer.stem}) {
      const NamedOffers meant = which.empty() ? NamedOffers() : offers_matching(offers_, which, true);
      if (meant.size() == 1 && meant.front().first == offer.first) return ":" + which;
    }
    return ":" + offer.parts.front().path;
  }

  // What `pull` would choose among the files that are whole, or else all of them.
  NamedOffers usual_offers() const {
    NamedOffers whole = offers_;
    std::erase_if(whole, [&](const NamedOffer& offer) { return models_.at(offer.first).problem.has_value(); });
    const NamedOffers& offers = whole.empty() ? offers_ : whole;
    const NamedOffers ranked = default_offers(offers);
    return ranked.empty() ? offers : NamedOffers{ranked.front()};
  }

  CachedModel ambiguous(const std::string& which, const NamedOffers& offers) const {
    std::vector<std::string> choices;
    choices.reserve(offers.size());
    for (const NamedOffer& offer : offers) choices.push_back(models_.at(offer.first).name);
    return ambiguous_model(which.empty() ? name_ : name_ + ":" + which, choices);
  }

  // A file gets its name in a snapshot only once it is whole.
  std::optional<CachedModel> unfinished() const {
    std::optional<CachedModel> model;
    for (const std::string& blob : names_in_folder(folder_ / "blobs")) {
      if (!blob.ends_with(".incomplete") && !blob.ends_with(".downloadInProgress")) continue;
      if (!model) model = CachedModel{name_};
      model->bytes += size_of_file(folder_ / "blobs" / blob).value_or(0);
    }
    if (model) {
      model->problem.emplace(
          ErrorKind::kBadModel,
          fmt::format("the download of {} into the Hugging Face cache has not finished; finish it, or use `pi pull`",
                      name_));
    }
    return model;
  }

  std::string name_;
  fs::path folder_;
  NamedOffers offers_;
  std::map<std::string, CachedModel> models_;  // by each offer's first file
  std::optional<CachedModel> checkpoint_;
  bool may_generate_text_ = true;
};

}  // namespace

std::vector<CachedModel> list(const fs::path& cache) {
  std::vector<CachedModel> models;
  for (const std::string& folder : repository_folders(cache)) {
    for (CachedModel& model : Repository(cache, folder).list()) models.push_back(std::move(model));
  }
  return models;
}

std::optional<CachedModel> find(const fs::path& cache, std::string_view name) {
  const std::vector<std::string> folders = repository_folders(cache);
  std::vector<std::string> repositories(folders.size());
  std::ranges::transform(folders, repositories.begin(), repository_in);
  const std::size_t colon = name.find(':');
  const auto index = find_ignoring_case(repositories, name.substr(0, colon));
  if (!index || name.ends_with(':')) return std::nullopt;
  return Repository(cache, folders[*index])
      .find(colon == std::string_view::npos ? "" : std::string(name.substr(colon + 1)));
}

}  // namespace powerinfer::hub_cache
