#include "daemon/residency/residency.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "protocol/error.hpp"

namespace powerinfer {

void Residency::Entry::retire() {
  retired = true;
  if (model != nullptr) model->mark_leaving();
}

const std::string& Residency::device_name(const PlacementStatus& placement) const {
  return (placement.device != nullptr ? *placement.device : backends_.host()).name();
}

ModelStatus Residency::describe(const Entry& entry) const {
  ModelStatus status{static_cast<const ModelName&>(entry)};
  status.state = entry.retired ? "unloading" : "loading";
  status.pinned = entry.pinned;
  status.active_requests = entry.users;
  status.bytes = entry.identity.bytes();
  if (entry.model == nullptr) return status;
  const Whereabouts where = whereabouts(*entry.model);
  if (!entry.retired && where.state != VramCache::State::kUploading && where.state != VramCache::State::kEnteringHost) {
    status.state = where.device != nullptr ? "resident" : "mapped";
  }
  status.placement = static_cast<const PlacementStatus&>(where);
  status.device = device_name(where);
  status.bytes = entry.model->source()->bytes();
  status.kv_bytes = entry.model->engine().pages().request_bytes();
  status.cached_bytes = entry.model->engine().pages().cached_bytes();
  status.quantized_cache = entry.model->dimensions().quantized_cache;
  status.neurons = all_neurons(entry.model->dimensions());
  status.computed_share = entry.model->engine().computed_share();
  status.recall = entry.model->engine().audit().recall();
  status.widened_layers = entry.model->engine().audit().widened_layers();
  return status;
}

// A file that has been removed keeps serving under its path.
bool Residency::serves(const Entry& entry, const ModelName& model, const ModelIdentity& identity) {
  return identity ? entry.identity == identity : entry.path == model.path;
}

Residency::EntryPtr Residency::find(const ModelName& model, const ModelIdentity& identity) const {
  const auto found = std::ranges::find_if(entries_, [&](const EntryPtr& entry) {
    return !entry->retired && serves(*entry, model, identity) && (!entry->model || !entry->model->source()->changed());
  });
  return found != entries_.end() ? *found : nullptr;
}

Residency::EntryPtr Residency::add(const ModelName& model, const ModelIdentity& identity) {
  const auto entry = std::make_shared<Entry>(Entry{model, identity});
  const std::optional<UserId> passer = model.path.private_to();
  entry->pinned = !passer && pins_of_failed_loads_.erase(model.path.name()) != 0;
  for (const EntryPtr& replaced : entries_) {
    if (replaced->path != model.path || replaced->retired) continue;
    // A user can pass any file under a path, so a pin moves only between that user's own files.
    const bool may_move_pin = !passer || (replaced->owner == passer && model.owner == passer);
    entry->pinned = entry->pinned || (replaced->pinned && may_move_pin);
    if (may_move_pin || !replaced->pinned || (replaced->model && replaced->model->source()->changed()))
      replaced->retire();
  }
  return entries_.emplace_back(entry);
}

// For one who is counted among its users.
Residency::Lease Residency::lease_of(const EntryPtr& entry) {
  return {entry->model.get(), [this, entry](Model* /*model*/) {
            {
              const std::lock_guard lock(mutex_);
              --entry->users;
              entry->last_use = Clock::now();
            }
            drop_retired();
          }};
}

void Residency::acquire(const ModelName& model, Waiter<Lease> waiter) {
  const auto identity = ModelIdentity::of(model.path);
  std::unique_lock lock(mutex_);
  if (waiter.cancelled()) throw cancellation();
  EntryPtr entry = find(model, identity);
  const bool is_new = entry == nullptr;
  if (is_new) entry = add(model, identity);
  ++entry->users;
  if (!entry->loading) {
    lock.unlock();
    return waiter.give(lease_of(entry));
  }
  entry->waiters.push_back(std::move(waiter));
  lock.unlock();
  if (is_new) fill(entry);
}

std::shared_ptr<Model> Residency::read(const Entry& entry) {
  const bool has_gpu = !backends_.gpus().empty();
  const std::shared_ptr<const ModelFile> source = open(entry);
  PlacementOptions options = options_(entry);
  Graph graph = source->record(options);
  options.fit_to_context(graph.dimensions.context);
  const Profile profile = has_gpu && source->gguf.sparse ? find_profile(entry.path, graph) : Profile{};
  make_room(source->bytes());
  auto model = std::make_shared<Model>(entry.name, source, std::move(graph), backends_.host(), options, profile, [&] {
    const std::lock_guard lock(mutex_);
    return entry.waiters.empty() || source->bytes() > memory_budget_;
  });
  if (!has_gpu) model->enter_host();
  spdlog::info("loaded {}", entry.name);
  return model;
}

void Residency::fill(const EntryPtr& entry) {
  std::shared_ptr<Model> model;
  std::optional<Error> failure;
  try {
    drop_retired();
    gpus_.refresh();  // a model that this one replaces has lost its pin
    model = read(*entry);
  } catch (const std::exception&) {
    failure = current_error();
  }
  std::unique_lock lock(mutex_);
  std::list<Waiter<Lease>> waiters = std::exchange(entry->waiters, {});
  entry->loading = false;
  if (failure) {
    if (entry->pinned && !entry->retired && !entry->path.private_to()) pins_of_failed_loads_.insert(entry->path.name());
    entries_.remove(entry);
  } else {
    entry->identity = model->source()->identity();
    model->set_pinned(entry->pinned);
    entry->model = std::move(model);
    if (entry->retired) entry->retire();
  }
  lock.unlock();
  for (; !waiters.empty(); waiters.pop_front()) {
    if (failure) {
      waiters.front().failed(*failure);
    } else {
      waiters.front().give(lease_of(entry));
    }
  }
  drop_retired();
  finish_unloads();
}

// Unmapping takes a while, so it happens outside the lock.
void Residency::drop_retired() {
  std::unique_lock lock(mutex_);
  const auto is_due = [](const EntryPtr& entry) { return entry->retired && entry->users == 0 && entry->model; };
  for (auto due = entries_.begin(); (due = std::ranges::find_if(entries_, is_due)) != entries_.end();) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list may change while it is unlocked
    const EntryPtr entry = *due;
    std::shared_ptr<Model> model = std::move(entry->model);
    std::shared_ptr<const ModelFile> opened = std::move(last_opened_);
    lock.unlock();
    opened.reset();
    gpus_.discard(std::move(model), [this, entry] {
      spdlog::info("unloaded {}", entry->name);
      {
        const std::lock_guard dropping(mutex_);
        entries_.remove(entry);
      }
      finish_unloads();
    });
    lock.lock();
  }
}

void Residency::finish_unloads() {
  std::list<Unloading> ended;
  std::unique_lock lock(mutex_);
  const auto is_gone = [this](const EntryPtr& entry) { return std::ranges::find(entries_, entry) == entries_.end(); };
  for (auto next = unloadings_.begin(); next != unloadings_.end();) {
    const auto each = next++;
    if (each->waiter.cancelled() || std::ranges::all_of(each->entries, is_gone))
      ended.splice(ended.end(), unloadings_, each);
  }
  lock.unlock();
  for (const Unloading& unloading : ended) {
    if (unloading.waiter.cancelled()) {
      unloading.waiter.failed(cancellation());
    } else {
      unloading.waiter.give(unloading.status);
    }
  }
}

void Residency::drop_cancelled() {
  std::list<Waiter<Lease>> cancelled;
  std::unique_lock lock(mutex_);
  for (const EntryPtr& entry : entries_) {
    for (auto next = entry->waiters.begin(); next != entry->waiters.end();) {
      const auto each = next++;
      if (!each->cancelled()) continue;
      cancelled.splice(cancelled.end(), entry->waiters, each);
      --entry->users;
    }
  }
  lock.unlock();
  for (const Waiter<Lease>& waiter : cancelled) waiter.failed(cancellation());
  finish_unloads();
  gpus_.drop_cancelled();
}

// The caller has a lease, which the status leaves out.
ModelStatus Residency::set_pin(Model& model, std::optional<bool> pin) {
  const std::lock_guard lock(mutex_);
  Entry& entry = **std::ranges::find_if(entries_, [&](const EntryPtr& each) { return each->model.get() == &model; });
  entry.pinned = pin.value_or(entry.pinned);
  model.set_pinned(entry.pinned);
  ModelStatus status = describe(entry);
  --status.active_requests;
  return status;
}

// A pin waits its turn like any request, or it would take the room of those ahead. An unpin counts at once.
void Residency::load(const ModelName& model, std::optional<bool> pin, const Waiter<ModelStatus>& waiter) {
  const auto placed = [this, pin, waiter](Turn turn) {
    ModelStatus status = set_pin(*turn, pin);
    turn.reset();
    waiter.give(std::move(status));
  };
  acquire(model, waiter.then<Lease>([this, pin, next = waiter.then<Turn>(placed)](Lease lease) {
    if (!pin.value_or(true)) set_pin(*lease, pin);
    gpus_.admit(std::move(lease), next);
  }));
}

std::function<void()> Residency::restore(const ModelName& model, bool pinned) {
  const auto complain = [name = model.name](const Error& error) {
    spdlog::warn("cannot load {} again: {}", name, error.what());
  };
  const Waiter<Turn> nobody{[] { return false; }, complain, [](const Turn& /*turn*/) {}};
  const auto identity = ModelIdentity::of(model.path);
  const std::lock_guard lock(mutex_);
  const EntryPtr entry = add(model, identity);
  entry->pinned = pinned;
  ++entry->users;
  entry->waiters.push_back(nobody.then<Lease>([this, pinned, nobody](Lease lease) {
    if (pinned) gpus_.admit(std::move(lease), nobody);
  }));
  return [this, entry] { fill(entry); };
}

void Residency::unload(const ModelName& model, const Caller& caller, Waiter<ModelStatus> waiter) {
  const auto identity = ModelIdentity::of(model.path);
  Unloading unloading{.status = {model, "unloaded"}, .waiter = std::move(waiter)};
  unloading.status.bytes = identity.bytes();
  std::unique_lock lock(mutex_);
  for (const EntryPtr& entry : entries_) {
    if (entry->path != model.path && !serves(*entry, model, identity)) continue;
    const Owner owner = entry->identity == identity ? model.owner : entry->owner;
    if (entry->pinned) caller.require_right(model.name, owner, "unload it while it is pinned");
    unloading.entries.push_back(entry);
  }
  if (!model.path.private_to() && caller.may_change(model.owner)) pins_of_failed_loads_.erase(model.path.name());
  for (const EntryPtr& entry : unloading.entries) {
    entry->retire();
    unloading.status.neurons = describe(*entry).neurons;
  }
  if (unloading.entries.empty() && !identity) {
    fail(ErrorKind::kModelNotFound, "{} is neither loaded nor a file; `pi ps` lists what is loaded", model.name);
  }
  unloadings_.push_back(std::move(unloading));
  lock.unlock();
  drop_retired();
  gpus_.refresh();
  finish_unloads();
}

void Residency::retire(const std::filesystem::path& path, const ModelIdentity& identity) {
  std::shared_ptr<const ModelFile> opened;
  {
    const std::lock_guard lock(mutex_);
    opened = std::move(last_opened_);
    pins_of_failed_loads_.erase(path);
    for (const EntryPtr& entry : entries_) {
      if (entry->path == InputPath(path) || (identity && entry->identity == identity)) entry->retire();
    }
  }
  drop_retired();
  gpus_.refresh();
}

std::shared_ptr<const ModelFile> Residency::open(const ModelName& model) {
  const auto identity = ModelIdentity::of(model.path);
  std::unique_lock lock(mutex_);
  if (const EntryPtr entry = find(model, identity); entry && entry->model) return entry->model->source();
  if (last_opened_ && last_opened_->identity() == identity && !last_opened_->changed()) return last_opened_;
  lock.unlock();
  auto opened = std::make_shared<const ModelFile>(model.path);
  lock.lock();
  const auto previous = std::exchange(last_opened_, opened);
  lock.unlock();
  return opened;
}

std::vector<ModelStatus> Residency::status() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelStatus> models;
  for (const EntryPtr& entry : entries_) models.push_back(describe(*entry));
  return models;
}

}  // namespace powerinfer
