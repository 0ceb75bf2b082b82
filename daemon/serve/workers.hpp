#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace powerinfer {

// Threads for work that blocks, started as they are needed. Tasks past their number wait in order.
class Workers {
 public:
  explicit Workers(std::size_t most_threads) : most_threads_(most_threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // Waits for the running tasks, and drops the others.
  ~Workers();

  // The task must not throw.
  void post(std::function<void()> task);

 private:
  void serve();

  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace powerinfer
