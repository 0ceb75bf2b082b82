#pragma once

#include "caches/cached_model.hpp"

// The Hugging Face cache. Each repository is a folder models--OWNER--REPO, with blobs/, snapshots/REVISION/ and refs/.
namespace powerinfer::hub_cache {

std::vector<CachedModel> list(const std::filesystem::path& cache);
// `name` is OWNER/REPO[:WHICH], as for `pull`, in any case.
std::optional<CachedModel> find(const std::filesystem::path& cache, std::string_view name);

}  // namespace powerinfer::hub_cache
