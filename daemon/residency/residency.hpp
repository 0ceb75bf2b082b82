#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "daemon/residency/gpu_pool.hpp"
#include "daemon/store/model_store.hpp"

namespace powerinfer {

struct ModelName {
  std::string name;
  InputPath path;
  Owner owner;
  std::uint64_t vram_cap = UINT64_MAX;  // that the request which loads it asks for

  static ModelName of(const StoredModel& stored) { return {stored.name, stored.path, stored.owner}; }
};

struct ModelStatus : ModelName {
  std::string_view state;
  bool pinned = false;
  std::size_t active_requests = 0;
  std::uint64_t bytes = 0;
  std::uint64_t kv_bytes = 0;
  std::uint64_t cached_bytes = 0;
  std::optional<bool> quantized_cache;  // once it is loaded
  std::uint64_t neurons = 0;
  std::optional<double> computed_share;
  std::optional<double> recall;
  std::uint32_t widened_layers = 0;
  PlacementStatus placement;
  std::string device;  // empty unless it is loaded
};

struct MemoryOptions {
  std::optional<std::uint64_t> budget;        // none for four fifths of the machine's or the cgroup's
  std::optional<std::uint64_t> prefix_cache;  // none for a quarter of the budget
};

// Of the host. Pages count in full, wherever they are.
struct MemoryStatus {
  std::uint64_t budget_bytes = 0;
  std::uint64_t prefix_cache_bytes = 0;  // the most that cached_bytes may be
  std::uint64_t model_bytes = 0;
  std::uint64_t firm_bytes = 0;  // of those, in models that are pinned or in use
  std::uint64_t kv_bytes = 0;
  std::uint64_t cached_bytes = 0;

  std::uint64_t room_for_pages() const;
};

// The loaded models: one copy of each file, whatever it is called and however many use it. Any thread may call. Only
// the first to ask for a model reads its file; no other call waits.
class Residency {
 public:
  // Counts as one active request, and keeps the model loaded. To step it takes a turn, from gpus().
  using Lease = std::shared_ptr<Model>;

  // Asked at each load. A `context` of 0 is the model's own.
  using OptionsOf = std::function<PlacementOptions(const ModelName&)>;

  Residency(const Backends& backends, OptionsOf options, GpuOptions gpu_options)
      : backends_(backends), options_(std::move(options)), gpus_(backends, gpu_options) {
    set_memory_options({});
  }

  void acquire(const ModelName& model, Waiter<Lease> waiter);
  // Also puts it where it will run. `pin` is left as it is if not given.
  void load(const ModelName& model, std::optional<bool> pin, const Waiter<ModelStatus>& waiter);
  // Lists a model that was loaded before a restart, and gives the work of loading it. Only a pinned one is uploaded.
  std::function<void()> restore(const ModelName& model, bool pinned);
  // Requests under way end first. Later ones load the model anew. It takes the right to unpin one that is pinned.
  void unload(const ModelName& model, const Caller& caller, Waiter<ModelStatus> waiter);
  // Unloads what was loaded by this path or from these files, once it is idle.
  void retire(const std::filesystem::path& path, const ModelIdentity& identity);
  // For work that needs no weights: it loads no model.
  std::shared_ptr<const ModelFile> open(const ModelName& model);
  // Answers the waiters that have been cancelled.
  void drop_cancelled();

  void set_memory_options(const MemoryOptions& options);
  MemoryStatus memory() const;
  // Drops idle models and cached texts, the least recently used first, until so many more bytes fit the budget. The
  // caller holds no model.
  void make_room(std::uint64_t more_bytes);
  // With all that a reply should be warned of.
  Whereabouts whereabouts(Model& model) const;

  GpuPool& gpus() { return gpus_; }
  const GpuPool& gpus() const { return gpus_; }
  const std::string& device_name(const PlacementStatus& placement) const;
  std::vector<ModelStatus> status() const;

 private:
  using Clock = PrefixCache::Clock;

  struct Entry : ModelName {
    ModelIdentity identity;
    std::shared_ptr<Model> model;  // null while it is loaded or dropped
    std::list<Waiter<Lease>> waiters;
    std::size_t users = 0;  // leases and waiters
    Clock::time_point last_use;
    bool loading = true;
    bool pinned = false;
    bool retired = false;

    void retire();
  };
  using EntryPtr = std::shared_ptr<Entry>;
  struct Unloading {
    std::vector<EntryPtr> entries;
    ModelStatus status;
    Waiter<ModelStatus> waiter;
  };

  ModelStatus describe(const Entry& entry) const;
  static bool serves(const Entry& entry, const ModelName& model, const ModelIdentity& identity);
  EntryPtr find(const ModelName& model, const ModelIdentity& identity) const;
  EntryPtr add(const ModelName& model, const ModelIdentity& identity);
  Lease lease_of(const EntryPtr& entry);
  std::shared_ptr<Model> read(const Entry& entry);
  void fill(const EntryPtr& entry);
  ModelStatus set_pin(Model& model, std::optional<bool> pin);
  void drop_retired();
  void finish_unloads();
  // Returns whether to look again.
  bool evict_oldest(bool may_be_model);

  const Backends& backends_;
  const OptionsOf options_;
  std::atomic<std::uint64_t> memory_budget_ = 0;
  std::atomic<std::uint64_t> cache_budget_ = 0;
  mutable std::mutex mutex_;
  std::list<EntryPtr> entries_;
  std::list<Unloading> unloadings_;
  std::set<std::filesystem::path> pins_of_failed_loads_;  // as of a file that was being overwritten
  std::shared_ptr<const ModelFile> last_opened_;
  GpuPool gpus_;
};

}  // namespace powerinfer
