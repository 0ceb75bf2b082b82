#include "daemon/schedule/scheduler.hpp"

namespace powerinfer {

Scheduler::Scheduler() : thread_([this] { run(); }) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Scheduler::submit(std::unique_ptr<Job> job, std::shared_ptr<Requester> requester) {
  const std::lock_guard lock(mutex_);
  entries_.push_back({std::move(job), std::move(requester), ++tickets_});
  changed_.notify_one();
}

void Scheduler::wake() {
  const std::lock_guard lock(mutex_);
  changed_.notify_one();
}

std::list<Scheduler::Entry>::iterator Scheduler::next() {
  auto chosen = entries_.end();
  std::size_t running = 0;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->requester->cancelled()) return entry;
    if (running == kMaxRunning || (entry->job->waits_for_reader() && entry->requester->backlogged())) continue;
    ++running;
    if (chosen == entries_.end() || entry->ticket < chosen->ticket) chosen = entry;
  }
  return chosen;
}

// A job is destroyed before its answer goes out, so a client that has the answer finds the pages and the model free.
bool Scheduler::advance(Entry& entry) {
  try {
    if (entry.requester->cancelled()) {
      entry.job->cancel(*entry.requester);
    } else if (!entry.job->step(*entry.requester)) {
      return false;
    }
    Json::Object result = entry.job->result();
    entry.job.reset();
    entry.requester->reply(std::move(result));
  } catch (const std::exception&) {
    entry.job.reset();
    entry.requester->reject(current_error());
  }
  entry.requester.reset();
  return true;
}

void Scheduler::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    changed_.wait(lock, [this] { return stopping_ || !entries_.empty(); });
    const auto entry = next();
    if (stopping_) return;
    if (entry == entries_.end()) {
      // All are paused. Nothing wakes us when one stops waiting for its reader.
      changed_.wait_for(lock, std::chrono::milliseconds(100));
      continue;
    }
    lock.unlock();
    const bool finished = advance(*entry);
    lock.lock();
    entry->ticket = ++tickets_;
    if (finished) entries_.erase(entry);
  }
}

}  // namespace powerinfer
