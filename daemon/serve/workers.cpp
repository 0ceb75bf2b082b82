#include "daemon/serve/workers.hpp"

#include <system_error>

#include "protocol/error.hpp"

namespace powerinfer {

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  try {
    if (tasks_.size() >= idle_ && threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    if (threads_.empty()) fail(ErrorKind::kBusy, "cannot start a thread: {}; raise the daemon's limits", error.what());
  }
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Workers::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    ++idle_;
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    --idle_;
    if (stopping_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace powerinfer
