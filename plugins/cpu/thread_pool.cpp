#include "plugins/cpu/thread_pool.hpp"

#include <algorithm>
#include <chrono>

#include "plugins/common/waiting.hpp"

namespace powerinfer::cpu {
namespace {

// Longer than sampling takes, so that decoding wakes nobody.
constexpr auto kSpinTime = std::chrono::milliseconds(2);

// Spins briefly, and after that lets any other thread have the core. Returns whether it did that.
bool back_off(std::size_t attempts) {
  constexpr std::size_t kQuickAttempts = 256;
  if (attempts >= kQuickAttempts) {
    std::this_thread::yield();
    return true;
  }
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  return false;
}

}  // namespace

ThreadPool::ThreadPool(std::size_t threads) : working_(threads), threads_(threads) {
  try {
    while (workers_.size() + 1 < threads)
      workers_.emplace_back([this, number = workers_.size() + 1] { serve(number); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  limit(0);
  ++alarms_;
  wake_all(alarms_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::limit(std::size_t threads) {
  const auto wanted = static_cast<std::uint32_t>(threads != 0 ? std::min(threads, threads_) : threads_);
  if (working_ != wanted && working_.exchange(wanted) < wanted) wake_all(working_);
}

void ThreadPool::share(const Job& job) {
  job_ = job;
  unfinished_.store(job.count, std::memory_order_relaxed);
  unclaimed_ = job.count;
  if (sleepers_ != 0) {
    ++alarms_;
    wake_all(alarms_);
  }
  work_on_job(0);
  for (std::size_t attempts = 0; unfinished_.load(std::memory_order_acquire) != 0; ++attempts) back_off(attempts);
}

bool ThreadPool::work_on_job(std::size_t thread) {
  bool worked = false;
  for (std::size_t left = unclaimed_.load(std::memory_order_relaxed); left != 0;) {
    const std::size_t claim = std::max<std::size_t>(1, left / (2 * threads_));
    if (!unclaimed_.compare_exchange_weak(left, left - claim, std::memory_order_acquire, std::memory_order_relaxed)) {
      continue;
    }
    job_.call(job_.state, job_.count - left, job_.count - left + claim, thread);
    unfinished_.fetch_sub(claim, std::memory_order_release);
    left = unclaimed_.load(std::memory_order_relaxed);
    worked = true;
  }
  return worked;
}

void ThreadPool::serve(std::size_t number) {
  using Clock = std::chrono::steady_clock;
  while (!stopping_) {
    if (const std::uint32_t working = working_; number >= working) {
      sleep_while(working_, working);
      continue;
    }
    const Clock::time_point deadline = Clock::now() + kSpinTime;
    for (std::size_t attempts = 0; !work_on_job(number); ++attempts) {
      if (!back_off(attempts) || Clock::now() < deadline) continue;
      const std::uint32_t alarms = alarms_;
      ++sleepers_;
      if (unclaimed_ == 0 && !stopping_) sleep_while(alarms_, alarms);
      --sleepers_;
      break;
    }
  }
}

}  // namespace powerinfer::cpu
