#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <thread>

#include "plugins/cpu/device.hpp"
#include "plugins/cpu/matrix.hpp"
#include "plugins/cpu/memory.hpp"

namespace powerinfer::cpu {

// Interleaved copies of the matrices that are read whole. A copy gives the bits of its original, so a large
// model starts on the originals, and a thread makes the copies once the first token is out, or if nobody asks for one.
class Copies {
 public:
  // Gives a `copy` to those matrices that memory allows. They outlive it.
  explicit Copies(std::span<Matrix> matrices);
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;
  ~Copies();

  // A step begins, or one has given results.
  void hold_off() { advance(Stage::kHeldOff); }
  void start() { advance(Stage::kStarted); }
  void finish(ThreadPool& pool);

 private:
  enum class Stage { kLoaded, kHeldOff, kStarted, kStopped };

  struct Entry {
    Entry(const Matrix& original, std::size_t place) : matrix(original), offset(place) {}

    const Matrix& matrix;
    std::size_t offset;
    std::atomic<const std::uint8_t*> ready = nullptr;
  };

  void advance(Stage stage);
  void work_in_background();
  void copy_unclaimed();

  Memory memory_;
  std::deque<Entry> entries_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<Stage> stage_ = Stage::kLoaded;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace powerinfer::cpu
