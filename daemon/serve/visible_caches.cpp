#include "daemon/serve/visible_caches.hpp"

namespace powerinfer {
namespace {

Caches with_named_folders(Caches caches, const Settings& settings) {
  if (!settings.huggingface_cache.empty())
    caches.hugging_face.insert(caches.hugging_face.begin(), settings.huggingface_cache);
  if (!settings.ollama_store.empty()) caches.ollama.insert(caches.ollama.begin(), settings.ollama_store);
  return caches;
}

}  // namespace

Caches daemon_caches(const Settings& settings) {
  return with_named_folders(settings.search_caches ? Caches::of_user() : Caches(), settings);
}

Caches visible_caches(const Settings& settings, const Credentials& client) {
  // HTTP can pass no file, and is served only where the daemon's owner has asked for it.
  const bool sees_all = client.is_trusted() || client.user == Credentials::kHttpUser;
  return sees_all ? daemon_caches(settings) : with_named_folders({}, settings);
}

}  // namespace powerinfer
