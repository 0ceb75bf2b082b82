#include "daemon/residency/residency.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "protocol/error.hpp"

namespace powerinfer {

void Residency::Entry::retire() {
  retired = true;
  if (model != nullptr) model->mark_leaving();
}

ModelStatus Residency::describe(const Entry& entry) {
  ModelStatus status{{entry.name, entry.path}};
  status.state = entry.retired ? "unloading" : entry.model != nullptr ? "mapped" : "loading";
  status.pinned = entry.pinned;
  status.active_requests = entry.users;
  status.bytes = entry.identity.value_or(FileIdentity{}).size;
  if (entry.model == nullptr) return status;
  status.bytes = entry.model->source()->bytes();
  status.kv_bytes = entry.model->engine().pages().bytes_in_use();
  status.neurons = std::uint64_t{entry.model->dimensions().layers} * entry.model->dimensions().neurons;
  status.computed_share = entry.model->engine().computed_share();
  return status;
}

// A file that has been removed keeps serving under its path.
bool Residency::serves(const Entry& entry, const ModelName& model, const std::optional<FileIdentity>& identity) {
  return identity ? entry.identity == identity : entry.path == model.path;
}

Residency::EntryPtr Residency::find(const ModelName& model, const std::optional<FileIdentity>& identity) const {
  const auto found = std::ranges::find_if(entries_, [&](const EntryPtr& entry) {
    return !entry->retired && serves(*entry, model, identity) && (!entry->model || !entry->model->source()->changed());
  });
  return found != entries_.end() ? *found : nullptr;
}

void Residency::await(std::unique_lock<std::mutex>& lock, const Cancelled& cancelled,
                      const std::function<bool()>& done) {
  constexpr auto kCancelCheck = std::chrono::milliseconds(20);
  while (!changed_.wait_for(lock, kCancelCheck, done)) {
    if (cancelled()) throw cancellation();
  }
}

// The caller has become one of the entry's users, unless this throws.
Residency::EntryPtr Residency::enter(const ModelName& model, const Cancelled& cancelled) {
  const auto identity = FileIdentity::of(model.path);
  std::unique_lock lock(mutex_);
  EntryPtr entry = find(model, identity);
  const bool is_new = entry == nullptr;
  if (is_new) {
    entry = std::make_shared<Entry>(Entry{model, identity});
    for (const EntryPtr& replaced : entries_) {
      if (replaced->path != model.path || replaced->retired) continue;
      entry->pinned = replaced->pinned;
      replaced->retire();
    }
    entries_.push_back(entry);
  }
  ++entry->users;
  lock.unlock();
  try {
    if (is_new) fill(*entry, cancelled);
    std::unique_lock waiting(mutex_);
    await(waiting, cancelled, [&] { return entry->model != nullptr || entry->failure; });
    if (entry->failure) std::rethrow_exception(entry->failure);
  } catch (...) {
    leave(*entry);
    throw;
  }
  return entry;
}

void Residency::fill(Entry& entry, const Cancelled& cancelled) {
  std::unique_ptr<Model> model;
  std::exception_ptr failure;
  try {
    drop_retired();
    model = std::make_unique<Model>(open(entry), device_, options_, cancelled);
    spdlog::info("loaded {}", entry.name);
  } catch (...) {
    model.reset();
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  if (model != nullptr) entry.identity = model->source()->first_part().identity();
  entry.model = std::move(model);
  entry.failure = failure;
  if (entry.retired || failure) entry.retire();
  changed_.notify_all();
}

void Residency::leave(Entry& entry) {
  {
    const std::lock_guard lock(mutex_);
    --entry.users;
  }
  drop_retired();
}

// Unmapping takes a while, so it happens outside the lock.
void Residency::drop_retired() {
  std::unique_lock lock(mutex_);
  const auto is_due = [](const EntryPtr& entry) { return entry->retired && entry->users == 0; };
  for (auto due = entries_.begin(); (due = std::ranges::find_if(entries_, is_due)) != entries_.end();) {
    const EntryPtr entry = *due;
    entries_.erase(due);
    std::unique_ptr<Model> model = std::move(entry->model);
    std::shared_ptr<const ModelFile> opened = std::move(last_opened_);
    lock.unlock();
    if (model != nullptr) spdlog::info("unloaded {}", entry->name);
    model.reset();
    opened.reset();
    lock.lock();
    entry->dropped = true;
    changed_.notify_all();
  }
}

Residency::Lease Residency::acquire(const ModelName& model, const Cancelled& cancelled) {
  const EntryPtr entry = enter(model, cancelled);
  return {entry->model.get(), [this, entry](Model* /*model*/) { leave(*entry); }};
}

ModelStatus Residency::load(const ModelName& model, std::optional<bool> pin, const Cancelled& cancelled) {
  const EntryPtr entry = enter(model, cancelled);
  std::unique_lock lock(mutex_);
  entry->pinned = pin.value_or(entry->pinned);
  --entry->users;
  ModelStatus status = describe(*entry);
  lock.unlock();
  drop_retired();
  return status;
}

ModelStatus Residency::unload(const ModelName& model, const Cancelled& cancelled) {
  const auto identity = FileIdentity::of(model.path);
  ModelStatus status{model};
  std::vector<EntryPtr> leaving;
  std::unique_lock lock(mutex_);
  for (const EntryPtr& entry : entries_) {
    if (entry->path != model.path && !serves(*entry, model, identity)) continue;
    entry->retire();
    status.neurons = describe(*entry).neurons;
    leaving.push_back(entry);
  }
  lock.unlock();
  if (leaving.empty() && !identity) {
    fail(ErrorKind::kModelNotFound, "{} is neither loaded nor a file; `pi ps` lists what is loaded", model.name);
  }
  drop_retired();
  lock.lock();
  await(lock, cancelled, [&] { return std::ranges::all_of(leaving, &Entry::dropped); });
  status.state = "unloaded";
  status.bytes = identity.value_or(FileIdentity{}).size;
  return status;
}

void Residency::retire(const std::filesystem::path& path) {
  std::shared_ptr<const ModelFile> opened;
  {
    const std::lock_guard lock(mutex_);
    opened = std::move(last_opened_);
    for (const EntryPtr& entry : entries_) {
      if (entry->path == path) entry->retire();
    }
  }
  drop_retired();
}

std::shared_ptr<const ModelFile> Residency::open(const ModelName& model) {
  const auto identity = FileIdentity::of(model.path);
  std::unique_lock lock(mutex_);
  if (const EntryPtr entry = find(model, identity); entry && entry->model) return entry->model->source();
  if (last_opened_ && last_opened_->first_part().identity() == identity && !last_opened_->changed())
    return last_opened_;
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
  for (const EntryPtr& entry : entries_) {
    if (!entry->failure) models.push_back(describe(*entry));
  }
  return models;
}

}  // namespace powerinfer
