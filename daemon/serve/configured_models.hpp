#pragma once

#include "daemon/serve/services.hpp"

// The models that the settings name. All of this looks at the disk.
namespace powerinfer {

// A name from the settings, which may be any path. Throws model_not_found.
ModelName configured_model(const ModelStore& store, const Settings& settings, const std::string& name);

// From the model's table, whichever of the model's names heads it.
ModelSettings settings_of(const ModelStore& store, const Settings& settings, const ModelName& model);
PlacementOptions placement_of(const ModelStore& store, const Settings& settings, const ModelName& model);

// Logs each name that leads nowhere. It is no error, since the model may be pulled later.
void warn_of_missing_models(const ModelStore& store, const Settings& settings);

// Loads, pins and unpins what `now` asks for and `before` did not.
void follow_tables(Services& services, const Settings& before, const Settings& now);
// Puts the pinned models back on their GPUs.
void place_pinned_models(Services& services);

}  // namespace powerinfer
