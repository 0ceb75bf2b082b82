#include "daemon/residency/gpu_pool.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <tuple>

#include "protocol/sizes.hpp"

namespace powerinfer {
namespace {

using Clock = std::chrono::steady_clock;

std::string why_no_room(const Device& device, const VramCache& cache, const GpuOptions& options, const Model& model) {
  std::string cause = "that is all the memory that is free, so close other programs that use the GPU";
  if (cache.budget() == options.budget) cause = "that is the budget, so raise vram_budget";
  if (cache.pinned_bytes() != 0) {
    cause = fmt::format("pinned models hold {} of the budget of {}, so unpin one or set model_vram_cap",
                        format_bytes(cache.pinned_bytes()), format_bytes(cache.budget()));
  }
  if (cache.offer() == cache.cap_bytes() && cache.offer() < cache.budget())
    cause = "that is the cap, so raise model_vram_cap";
  if (model.most_device_bytes() < cache.offer()) cause = "that is its own cap, so raise its vram_cap";
  return fmt::format("the model runs on the CPU, because no part of its {} fits in the {} that it can have on {}; {}",
                     format_bytes(model.source()->bytes()),
                     format_bytes(std::min(cache.offer(), model.most_device_bytes())), device.name(), cause);
}

}  // namespace

GpuPool::GpuPool(const Backends& backends, GpuOptions options) : backends_(backends), options_(options) {
  for (const Device* device : backends.gpus()) gpus_.push_back({*device, VramCache(options.cap, options.idle_timeout)});
  Lock lock(mutex_);
  measure_all(lock);
  for (Gpu& gpu : gpus_) gpu.mover = std::thread([this, &gpu] { move_models(gpu); });
}

// The margin is for what the driver takes later, such as kernels and graphs, and for the desktop.
std::uint64_t GpuPool::measure_budget(const Device& device) const {
  constexpr std::uint64_t kMostMargin = std::uint64_t{512} << 20;
  const pi_device_info before = device.info();
  const std::uint64_t free = device.measure_free_memory();
  // Another model may be placed anew meanwhile, and its bytes must not count twice.
  const std::uint64_t ours = free + std::min(before.used_bytes, device.info().used_bytes);
  const std::uint64_t usable = ours - std::min({ours, kMostMargin, before.memory_bytes / 16});
  const std::lock_guard lock(mutex_);
  // The host needs an integrated GPU's memory too, not least for the mapped file.
  return std::min(usable, options_.budget.value_or(device.is_integrated() ? usable / 2 : usable));
}

void GpuPool::measure_all(Lock& lock) {
  for (Gpu& gpu : gpus_) {
    std::uint64_t budget = 0;
    lock.unlock();
    try {
      if (!gpu.device.lost()) budget = measure_budget(gpu.device);
    } catch (const Error& error) {
      spdlog::warn("cannot measure the free memory of {}: {}", gpu.device.name(), error.what());
    }
    lock.lock();
    gpu.cache.set_budget(budget);
  }
}

bool GpuPool::may_move(const Model& model) const {
  const auto seat = seats_.find(model.id());
  if (seat == seats_.end()) return true;
  const VramCache::State state = seat->second.gpu->cache.state(model.id());
  return state == VramCache::State::kMapped || state == VramCache::State::kOnHost;
}

// A few free bytes beside pinned models are worth less than a GPU whose models can leave.
GpuPool::Gpu& GpuPool::roomiest() {
  const auto rank = [this](const Gpu& gpu) {
    const std::uint64_t offer = gpu.cache.offer();
    const bool is_cramped =
        std::ranges::any_of(gpus_, [&](const Gpu& other) { return other.cache.offer() / 4 > offer; });
    return std::tuple(!gpu.device.lost(), offer != 0, !gpu.device.is_integrated(), !is_cramped, gpu.cache.room(),
                      offer);
  };
  return *std::ranges::max_element(gpus_, {}, rank);
}

void GpuPool::admit(std::shared_ptr<Model> model, Waiter<Turn> waiter) {
  if (gpus_.empty()) return waiter.give(std::move(model));
  Lock lock(mutex_);
  if (gpus_.size() > 1 && may_move(*model)) measure_all(lock);
  if (stopping_ || waiter.cancelled()) {
    lock.unlock();
    model.reset();
    waiter.ready = nullptr;
    return waiter.failed(cancellation());
  }
  if (may_move(*model)) {
    Seat& seat = seats_.try_emplace(model->id(), Seat{model.get()}).first->second;
    Gpu& best = roomiest();
    if (seat.gpu == nullptr || (seat.gpu != &best && seat.gpu->cache.forget(model->id()))) seat.gpu = &best;
  }
  VramCache& cache = seats_.at(model->id()).gpu->cache;
  if (cache.could_have_more(model->id())) cache.expel(model->id());
  cache.request(++requests_, model->id());
  applicants_.emplace(requests_, Applicant{std::move(model), std::move(waiter)});
  settle(lock);
}

void GpuPool::discard(std::shared_ptr<Model> model, std::function<void()> done) {
  Lock lock(mutex_);
  if (const auto seat = seats_.find(model->id()); seat != seats_.end()) {
    seat->second.discarded = std::move(model);
    seat->second.on_discarded = std::move(done);
    return settle(lock);
  }
  lock.unlock();
  model.reset();
  done();
}

bool GpuPool::set_options(const GpuOptions& options) {
  Lock lock(mutex_);
  const bool moves_models = options.budget != options_.budget || options.cap != options_.cap;
  options_ = options;
  for (Gpu& gpu : gpus_) {
    gpu.cache.set_cap(options.cap);
    gpu.cache.set_idle_timeout(options.idle_timeout);
  }
  for (const auto& [id, seat] : seats_) {
    if (moves_models) seat.gpu->cache.expel(id);
  }
  settle(lock);
  return moves_models;
}

void GpuPool::measure() {
  Lock lock(mutex_);
  measure_all(lock);
  settle(lock);
}

void GpuPool::refresh() {
  Lock lock(mutex_);
  settle(lock);
}

void GpuPool::drop_cancelled() {
  Lock lock(mutex_);
  Answers answers;
  for (auto next = applicants_.begin(); next != applicants_.end();) {
    const auto each = next++;
    if (!each->second.waiter.cancelled()) continue;
    seats_.at(each->second.model->id()).gpu->cache.finish(each->first, Clock::now());
    answers.push_back(refusal(each->first, cancellation()));
  }
  settle(lock, std::move(answers));
}

// As with a job, a client that has its answer finds the model free.
std::function<void()> GpuPool::refusal(Id request, const Error& error) {
  return [applicant = std::move(applicants_.extract(request).mapped()), error]() mutable {
    const auto failed = std::move(applicant.waiter.failed);
    applicant = {};
    failed(error);
  };
}

std::function<void()> GpuPool::admission(Gpu& gpu, Id request) {
  return [this, &gpu, request, applicant = std::move(applicants_.extract(request).mapped())]() mutable {
    Model* model = applicant.model.get();
    applicant.waiter.give(Turn(model, [this, &gpu, request, lease = std::move(applicant.model)](Model*) mutable {
      Lock lock(mutex_);
      gpu.cache.finish(request, Clock::now());
      settle(lock);
      lease.reset();
    }));
  };
}

// Follows every event. It unlocks, and then gives these answers and those that the caches decide on.
void GpuPool::settle(Lock& lock, Answers answers) {
  const Clock::time_point now = Clock::now();
  for (auto next = seats_.begin(); next != seats_.end();) {
    const auto each = next++;
    Seat& seat = each->second;
    seat.gpu->cache.pin(each->first, seat.model->pinned(), now);
    if (seat.discarded == nullptr || !seat.gpu->cache.forget(each->first)) continue;
    answers.emplace_back([gone = std::move(seat)]() mutable {
      gone.discarded.reset();
      gone.on_discarded();
    });
    seats_.erase(each);
  }
  for (Gpu& gpu : gpus_) {
    if (stopping_) break;
    if (gpu.device.lost() && !std::exchange(gpu.known_lost, true)) {
      spdlog::error("{} is lost, so its models move to the CPU: {}", gpu.device.name(), *gpu.device.loss());
      gpu.cache.lose_device();
      if (!std::exchange(any_lost_, true) && loss_listener_) loss_listener_();
    }
    const VramCache::Decisions decisions = gpu.cache.decide(now);
    gpu.orders.insert(gpu.orders.end(), decisions.orders.begin(), decisions.orders.end());
    for (const VramCache::Start& start : decisions.starts) answers.push_back(admission(gpu, start.request));
  }
  mark_awaited_models();
  changed_.notify_all();
  lock.unlock();
  for (std::function<void()>& answer : answers) std::exchange(answer, nullptr)();
}

// After a loss, the restart awaits them all.
void GpuPool::mark_awaited_models() {
  std::set<Id> in_the_way;
  for (const Gpu& gpu : gpus_) {
    for (const VramCache::Wait& wait : gpu.cache.waits())
      in_the_way.insert(wait.blocked_by.begin(), wait.blocked_by.end());
  }
  for (const auto& [id, seat] : seats_) seat.model->set_in_the_way(any_lost_ || in_the_way.contains(id));
}

void GpuPool::move_models(Gpu& gpu) {
  for (Lock lock(mutex_); !stopping_;) {
    const std::optional<Clock::time_point> timeout = gpu.cache.next_timeout();
    if (gpu.orders.empty() && !timeout) {
      changed_.wait(lock);
    } else if (gpu.orders.empty() && *timeout > Clock::now()) {
      changed_.wait_until(lock, *timeout);
    } else {
      settle(lock, gpu.orders.empty() ? Answers() : carry_out_next(lock, gpu));
      lock.lock();
    }
  }
}

GpuPool::Answers GpuPool::carry_out_next(Lock& lock, Gpu& gpu) {
  const VramCache::Order order = gpu.orders.front();
  gpu.orders.pop_front();
  Seat& seat = seats_.at(order.model);
  Answers answers;
  try {
    if (order.task == VramCache::Task::kQuote) {
      quote(lock, gpu, seat);
    } else {
      move(lock, gpu, seat, order);
    }
  } catch (const std::exception&) {
    const Error error = current_error();
    if (!lock.owns_lock()) lock.lock();
    for (const Id request : gpu.cache.failed(order.model)) answers.push_back(refusal(request, error));
  }
  return answers;
}

// An order that comes up after the device was lost leaves the device alone, so that its requests do not fail.
void GpuPool::quote(Lock& lock, Gpu& gpu, Seat& seat) {
  const Model& model = *seat.model;
  if (gpu.device.lost()) return gpu.cache.quoted(model.id(), gpu.cache.offer(), 0);
  lock.unlock();
  const std::uint64_t budget = measure_budget(gpu.device);
  lock.lock();
  gpu.cache.set_budget(budget);
  const std::uint64_t offer = gpu.cache.offer();
  lock.unlock();
  const std::uint64_t bytes = model.wanted_bytes(gpu.device, std::min(offer, model.most_device_bytes()));
  lock.lock();
  gpu.cache.quoted(model.id(), offer, bytes);
  if (bytes == 0 && model.most_device_bytes() != 0) seat.warning = why_no_room(gpu.device, gpu.cache, options_, model);
}

void GpuPool::move(Lock& lock, Gpu& gpu, Seat& seat, const VramCache::Order& order) {
  Model& model = *seat.model;
  const bool uploads = order.task == VramCache::Task::kUpload;
  if (order.task != VramCache::Task::kEnterHost) seat.warning.clear();
  if (uploads && gpu.cache.budget() < options_.budget) {
    seat.warning = fmt::format(
        "the vram_budget of {} was cut to {}, which is what {} has free; lower it, or close other programs that use "
        "the GPU",
        format_bytes(*options_.budget), format_bytes(gpu.cache.budget()), gpu.device.name());
  }
  lock.unlock();
  if (order.task == VramCache::Task::kEvict) {
    model.leave_device();
    spdlog::info("evicted {} from {}", model.name(), gpu.device.name());
  } else if (uploads && !gpu.device.lost()) {
    model.enter({&gpu.device, order.bytes,
                 [this, &gpu, id = order.model, most = model.most_device_bytes()](std::uint64_t bytes) {
                   Lock resizing(mutex_);
                   const std::uint64_t held = gpu.cache.resize(id, std::min(bytes, most));
                   settle(resizing);
                   return held;
                 }});
    spdlog::info("placed {} on {}, in {}", model.name(), gpu.device.name(), format_bytes(order.bytes));
  } else {
    model.enter_host();
  }
  lock.lock();
  gpu.cache.moved(order.model, Clock::now());
}

void GpuPool::stop() {
  Lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  for (Gpu& gpu : gpus_) {
    if (gpu.mover.joinable()) gpu.mover.join();
  }
  lock.lock();
  const std::map<Id, Applicant> abandoned = std::exchange(applicants_, {});
  lock.unlock();
}

void GpuPool::on_loss(std::function<void()> listener) {
  const std::lock_guard lock(mutex_);
  loss_listener_ = std::move(listener);
  if (any_lost_ && loss_listener_) loss_listener_();
}

Whereabouts GpuPool::whereabouts(const Model& model) const {
  const std::lock_guard lock(mutex_);
  Whereabouts where{model.placement()};
  std::string warning = backends_.warning();
  if (const auto seat = seats_.find(model.id()); seat != seats_.end()) {
    const Gpu& gpu = *seat->second.gpu;
    where.state = gpu.cache.state(model.id());
    warning = seat->second.warning;
    if (gpu.device.lost() && where.device == nullptr) {
      warning =
          fmt::format("the model runs on the CPU, because {} was lost ({}); the daemon gets it back once it is idle",
                      gpu.device.name(), *gpu.device.loss());
    }
  }
  if (!warning.empty()) where.warnings.insert(where.warnings.begin(), warning);
  return where;
}

std::uint64_t GpuPool::budget(const Device& device) const {
  const std::lock_guard lock(mutex_);
  const auto gpu = std::ranges::find_if(gpus_, [&](const Gpu& each) { return &each.device == &device; });
  return gpu != gpus_.end() ? gpu->cache.budget() : 0;
}

std::vector<WaitStatus> GpuPool::waits() const {
  const std::lock_guard lock(mutex_);
  std::vector<WaitStatus> all;
  if (stopping_) return all;
  for (const Gpu& gpu : gpus_) {
    for (const VramCache::Wait& wait : gpu.cache.waits()) {
      WaitStatus& status =
          all.emplace_back(WaitStatus{seats_.at(wait.model).model->name(), gpu.device.name(), wait.bytes});
      for (const Id other : wait.blocked_by) status.blocked_by.push_back(seats_.at(other).model->name());
    }
  }
  return all;
}

}  // namespace powerinfer
