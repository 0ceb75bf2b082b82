#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "daemon/schedule/job.hpp"

namespace powerinfer {

// The compute thread. The oldest jobs take turns, a step each, and the others wait without holding any pages.
class Scheduler {
 public:
  static constexpr std::size_t kMaxRunning = 16;

  Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  // Waits for the step under way, and abandons the rest.
  ~Scheduler();

  void submit(std::unique_ptr<Job> job, std::shared_ptr<Requester> requester);
  // To be called after a requester has been cancelled or has caught up.
  void wake();

 private:
  struct Entry {
    std::unique_ptr<Job> job;
    std::shared_ptr<Requester> requester;
    std::uint64_t ticket = 0;  // the lowest goes next
  };

  static bool advance(Entry& entry);
  std::list<Entry>::iterator next();
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;
  std::uint64_t tickets_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace powerinfer
