#pragma once

#include <map>

#include "caches/cached_model.hpp"
#include "caches/repository_files.hpp"

namespace powerinfer::hub_cache {

// What has been downloaded of one revision of a repository. Its files are links to the repository's blobs or, where
// there are no links, the files themselves.
class Snapshot {
 public:
  // `main_revision` is empty if it is not known.
  Snapshot(std::string repository, std::filesystem::path folder, const std::string& main_revision);

  NamedOffers gguf_models() const;
  // It has the repository's name.
  CachedModel describe(const NamedOffer& offer) const;
  // Nothing without config.json and some weights.
  std::optional<CachedModel> checkpoint() const;
  // False if config.json tells of another kind of model, as it does in most of a cache.
  bool may_generate_text() const;

 private:
  void collect(const std::string& prefix, int depth);
  CachedModel model_at(std::filesystem::path path) const;
  std::vector<std::string> shards_of(const std::string& index) const;
  // Adds the file's bytes, or else notes the problem.
  void add_file(CachedModel& model, const std::string& file) const;

  std::string repository_;
  std::filesystem::path folder_;
  bool is_outdated_;
  std::map<std::string, std::optional<std::uint64_t>> sizes_;  // none for a link that leads nowhere
};

}  // namespace powerinfer::hub_cache
