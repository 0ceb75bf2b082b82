#pragma once

#include "caches/caches.hpp"
#include "client/model_files.hpp"

// The models in this user's caches. The daemon may run as another user, or with another environment, and not see them.
namespace powerinfer::client {

// The one that a request's `model` names, if any. Throws if `method` cannot use it.
std::optional<CachedModel> own_cached_model(std::string_view method, const Json& params);

// Opens whatever the cache has of the model that a `pull` asks for, and names it in `params`.
ModelFiles offer_to_pull(Json& params);

}  // namespace powerinfer::client
