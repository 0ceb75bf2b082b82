#pragma once

#include "caches/cached_model.hpp"

// Ollama's store. manifests/HOST/NAMESPACE/MODEL/TAG lists a model's layers, and each is blobs/sha256-DIGEST.
namespace powerinfer::ollama {

// Named as `ollama list` names them.
std::vector<CachedModel> list(const std::filesystem::path& store);
// `name` is [[HOST/]NAMESPACE/]MODEL[:TAG], in any case.
std::optional<CachedModel> find(const std::filesystem::path& store, std::string_view name);

// With the host, the namespace and the tag that it leaves out.
std::string full_name(std::string_view name);

}  // namespace powerinfer::ollama
