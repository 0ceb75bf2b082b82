#include "daemon/serve/stored_names.hpp"

#include "daemon/serve/settings.hpp"
#include "daemon/serve/visible_caches.hpp"
#include "daemon/store/model_store.hpp"

namespace powerinfer {

std::vector<std::string> stored_names() {
  const char* const program = "powerinferd";
  const Settings settings = std::get<Settings>(read_settings(1, &program, std::nullopt));
  std::vector<std::string> names;
  for (const StoredModel& model : ModelStore(settings.models_dir).list()) names.push_back(model.name);
  for (const CachedModel& model : daemon_caches(settings).list()) {
    if (!model.problem) names.push_back(model.name);
  }
  return names;
}

}  // namespace powerinfer
