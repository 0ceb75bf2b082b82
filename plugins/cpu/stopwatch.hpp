#pragma once

#include <powerinfer_backend.h>

#include <chrono>

namespace powerinfer::cpu {

// Adds the time and the bytes of its own lifetime to two fields of an operation's cost, unless that is null.
template <std::uint64_t pi_op_cost::*Nanoseconds, std::uint64_t pi_op_cost::*Bytes>
class Stopwatch {
 public:
  Stopwatch(pi_op_cost* cost, const pi_work& work)
      : cost_(cost),
        work_(work),
        bytes_(work.bytes_read),
        start_(cost != nullptr ? Clock::now() : Clock::time_point()) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (cost_ == nullptr) return;
    cost_->*Nanoseconds += std::chrono::nanoseconds(Clock::now() - start_).count();
    cost_->*Bytes += work_.bytes_read - bytes_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  pi_op_cost* cost_;
  const pi_work& work_;
  std::uint64_t bytes_;
  Clock::time_point start_;
};

using OpStopwatch = Stopwatch<&pi_op_cost::nanoseconds, &pi_op_cost::bytes_read>;
using DownStopwatch = Stopwatch<&pi_op_cost::down_nanoseconds, &pi_op_cost::down_bytes_read>;

}  // namespace powerinfer::cpu
