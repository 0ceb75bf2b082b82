#pragma once

#include <atomic>

#include "daemon/backend/plugins.hpp"
#include "daemon/residency/residency.hpp"
#include "daemon/schedule/scheduler.hpp"
#include "daemon/serve/limits.hpp"
#include "daemon/serve/settings.hpp"
#include "daemon/serve/workers.hpp"
#include "daemon/store/model_store.hpp"

namespace powerinfer {

// What all clients share. Each part uses only those above it, which is what makes tearing it down safe.
struct Services {
  explicit Services(Settings chosen)
      : settings(std::move(chosen)),
        plugins(settings.plugin_dir, static_cast<unsigned>(settings.threads)),
        device(plugins.choose(settings.backend)),
        store(settings.models_dir),
        residency(device, {static_cast<std::size_t>(settings.batch_size), static_cast<std::size_t>(settings.context)}) {
  }

  const Settings settings;
  std::atomic<std::size_t> connections = 0;
  std::atomic<std::size_t> requests = 0;  // that are still in memory
  std::atomic<std::size_t> request_bytes = 0;
  const Plugins plugins;
  const Device& device;
  ModelStore store;
  Residency residency;
  Scheduler scheduler;
  Workers workers{kMaxWorkers};
  Workers long_jobs{kMaxLongJobs};
};

}  // namespace powerinfer
