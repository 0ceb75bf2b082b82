#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace powerinfer::cpu {

// Threads that spin through a step and sleep between requests. They claim work instead of being dealt it, so a thread
// that the system has not scheduled holds nobody up.
class ThreadPool {
 public:
  // The thread that calls run() counts as one.
  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::size_t threads() const { return threads_; }
  // From now on only so many work, and the others sleep. 0 is all.
  void limit(std::size_t threads);

  // Calls task(begin, end) on ranges that together cover [0, count): long ones first, so that memory streams, and short
  // ones last, so that the threads finish together. The task must not throw. It may take a third argument, the
  // number of its thread.
  template <class Task>
  void run(std::size_t count, const Task& task) {
    if (count == 0) return;
    if (count == 1 || working_.load(std::memory_order_relaxed) == 1) return call<Task>(&task, 0, count, 0);
    share({&task, count, call<Task>});
  }

 private:
  struct Job {
    const void* state;
    std::size_t count;
    void (*call)(const void* state, std::size_t begin, std::size_t end, std::size_t thread);
  };

  template <class Task>
  static void call(const void* state, std::size_t begin, std::size_t end, std::size_t thread) {
    const Task& task = *static_cast<const Task*>(state);
    if constexpr (requires { task(begin, end, thread); }) {
      task(begin, end, thread);
    } else {
      task(begin, end);
    }
  }

  void share(const Job& job);
  bool work_on_job(std::size_t thread);
  void serve(std::size_t number);
  void stop();

  // A thread reads job_ only while it holds a claim, and share() does not return before every claim is finished.
  alignas(64) std::atomic<std::size_t> unclaimed_ = 0;
  std::atomic<std::size_t> unfinished_ = 0;
  Job job_{};
  alignas(64) std::atomic<std::uint32_t> sleepers_ = 0;
  std::atomic<std::uint32_t> alarms_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::uint32_t> working_;
  std::size_t threads_;
  std::vector<std::thread> workers_;
};

}  // namespace powerinfer::cpu
