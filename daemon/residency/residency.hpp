#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>

#include "daemon/residency/model.hpp"

namespace powerinfer {

struct ModelName {
  std::string name;
  std::filesystem::path path;
};

struct ModelStatus : ModelName {
  std::string_view state;
  bool pinned = false;
  std::size_t active_requests = 0;
  std::uint64_t bytes = 0;
  std::uint64_t kv_bytes = 0;
  std::uint64_t neurons = 0;
  std::optional<double> computed_share;
};

// The loaded models: one copy of each file, whatever it is called and however many use it. Any thread may call.
class Residency {
 public:
  // Counts as one active request, and keeps the model loaded.
  using Lease = std::shared_ptr<Model>;
  using Cancelled = std::function<bool()>;

  Residency(const Device& device, ModelOptions options) : device_(device), options_(options) {}

  // Loads the model, or waits for whoever is loading it.
  Lease acquire(const ModelName& model, const Cancelled& cancelled);
  // `pin` is left as it is if not given.
  ModelStatus load(const ModelName& model, std::optional<bool> pin, const Cancelled& cancelled);
  // Waits for the requests under way. Later ones load the model anew.
  ModelStatus unload(const ModelName& model, const Cancelled& cancelled);
  // Unloads it once it is idle, without waiting.
  void retire(const std::filesystem::path& path);
  // For work that needs no weights: it loads no model.
  std::shared_ptr<const ModelFile> open(const ModelName& model);

  // Never waits for a load or a step.
  std::vector<ModelStatus> status() const;

 private:
  struct Entry : ModelName {
    std::optional<FileIdentity> identity;
    std::unique_ptr<Model> model;  // null while loading
    std::exception_ptr failure;
    std::size_t users = 0;
    bool pinned = false;
    bool retired = false;
    bool dropped = false;

    void retire();
  };
  using EntryPtr = std::shared_ptr<Entry>;

  static ModelStatus describe(const Entry& entry);
  static bool serves(const Entry& entry, const ModelName& model, const std::optional<FileIdentity>& identity);
  EntryPtr find(const ModelName& model, const std::optional<FileIdentity>& identity) const;
  EntryPtr enter(const ModelName& model, const Cancelled& cancelled);
  void fill(Entry& entry, const Cancelled& cancelled);
  void leave(Entry& entry);
  void drop_retired();
  void await(std::unique_lock<std::mutex>& lock, const Cancelled& cancelled, const std::function<bool()>& done);

  const Device& device_;
  ModelOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<EntryPtr> entries_;
  std::shared_ptr<const ModelFile> last_opened_;
};

}  // namespace powerinfer
