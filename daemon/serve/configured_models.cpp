#include "daemon/serve/configured_models.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "daemon/serve/visible_caches.hpp"
#include "daemon/store/split_files.hpp"

namespace powerinfer {
namespace {

namespace fs = std::filesystem;

ModelName find_model(const ModelStore& store, const Settings& settings, const std::string& name) {
  if (platform::is_absolute(name)) {
    std::error_code unreadable;
    if (fs::exists(name, unreadable)) return {name, model_parts(fs::path(name)).front()};
  } else if (const auto stored = store.find(name)) {
    return ModelName::of(*stored);
  } else if (const auto cached = daemon_caches(settings).find(name)) {
    cached->require_runnable();
    return {cached->name, cached->path};
  }
  fail(ErrorKind::kModelNotFound,
       "there is no such model; give a name from `pi list`, or a path that the daemon can read");
}

bool means(const ModelStore& store, const Settings& settings, const std::string& name, const ModelName& model) {
  try {
    const auto identity = FileIdentity::of(model.path);
    return identity && identity == FileIdentity::of(find_model(store, settings, name).path);
  } catch (const std::exception&) {
    return false;  // warn_of_missing_models() says why
  }
}

void load_unasked(Services& services, const ModelName& model, std::optional<bool> pin) {
  const auto complain = [name = model.name](const Error& error) {
    if (error.kind() != ErrorKind::kCancelled) spdlog::error("cannot load {}: {}", name, error.what());
  };
  try {
    services.residency.load(model, pin,
                            {[&services] { return services.stopping.load(); }, complain, [](const ModelStatus&) {}});
  } catch (const std::exception&) {
    complain(current_error());
  }
}

}  // namespace

ModelName configured_model(const ModelStore& store, const Settings& settings, const std::string& name) {
  const auto alias = settings.aliases.find(name);
  try {
    return find_model(store, settings, alias != settings.aliases.end() ? alias->second : name);
  } catch (const Error& error) {
    fail(error.kind(), "the settings name {}, but {}", name, error.what());
  }
}

ModelSettings settings_of(const ModelStore& store, const Settings& settings, const ModelName& model) {
  auto table = std::ranges::find_if(settings.models,
                                    [&](const auto& each) { return means(store, settings, each.first, model); });
  // A model that is loaded still serves once its file is removed.
  if (table == settings.models.end() && !model.path.private_to()) table = settings.models.find(model.name);
  return table != settings.models.end() ? table->second : ModelSettings{};
}

PlacementOptions placement_of(const ModelStore& store, const Settings& settings, const ModelName& model) {
  const ModelSettings own = settings_of(store, settings, model);
  return {.batch_size = static_cast<std::size_t>(own.batch_size.value_or(settings.batch_size)),
          .context = static_cast<std::size_t>(own.context.value_or(settings.context)),
          .reserve_tokens = static_cast<std::size_t>(own.reserve_tokens.value_or(settings.reserve_tokens)),
          .strategy = settings.placement,
          .reproducible = settings.reproducible,
          .most_device_bytes = std::min(own.vram_cap.value_or(UINT64_MAX), model.vram_cap),
          .quantized_cache = own.quantized_cache.value_or(settings.quantized_cache)};
}

void warn_of_missing_models(const ModelStore& store, const Settings& settings) {
  const auto find_for = [&](const std::string& setting, const std::string& name) -> std::optional<ModelName> {
    try {
      return find_model(store, settings, name);
    } catch (const std::exception& error) {
      spdlog::warn("{} names {}, but {}", setting, name, error.what());
      return std::nullopt;
    }
  };
  const std::string& usual = settings.default_model;
  if (!usual.empty() && !settings.aliases.contains(usual)) find_for("default_model", usual);
  for (const auto& [alias, name] : settings.aliases) find_for("the alias " + alias, name);
  for (auto table = settings.models.begin(); table != settings.models.end(); ++table) {
    const std::optional<ModelName> model = find_for("a table under [models]", table->first);
    if (!model) continue;
    const std::string& draft = table->second.draft_model;
    if (!draft.empty() && !settings.aliases.contains(draft)) find_for("draft_model", draft);
    const auto first = std::find_if(settings.models.begin(), table,
                                    [&](const auto& each) { return means(store, settings, each.first, *model); });
    if (first != table)
      spdlog::warn("the table of {} is not used, because that of {} is for the same model; join them", table->first,
                   first->first);
  }
}

void follow_tables(Services& services, const Settings& before, const Settings& now) {
  for (const ModelStatus& model : services.residency.status()) {
    if (model.pinned && settings_of(services.store, before, model).pin && !settings_of(services.store, now, model).pin)
      load_unasked(services, model, false);
  }
  for (const auto& [name, table] : now.models) {
    if (!table.pin && !table.preload) continue;
    try {
      const ModelName model = find_model(services.store, now, name);
      const ModelSettings old = settings_of(services.store, before, model);
      const ModelSettings own = settings_of(services.store, now, model);
      if (own.pin ? !old.pin : own.preload && !old.preload)
        load_unasked(services, model, own.pin ? std::optional(true) : std::nullopt);
    } catch (const std::exception& error) {
      spdlog::error("cannot load {}: {}", name, error.what());
    }
  }
}

void place_pinned_models(Services& services) {
  for (const ModelStatus& model : services.residency.status()) {
    if (model.pinned && model.state != "unloading") load_unasked(services, model, std::nullopt);
  }
}

}  // namespace powerinfer
