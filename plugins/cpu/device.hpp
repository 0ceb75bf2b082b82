#pragma once

#include "plugins/cpu/kernels/kernels.hpp"
#include "plugins/cpu/thread_pool.hpp"

namespace powerinfer::cpu {

struct Device {
  const Kernels& kernels;
  bool prefers_lone_streams;
  ThreadPool pool;

  // The best rate, in bytes a second, at which all threads together read memory that no cache holds.
  double measure_bandwidth();
};

}  // namespace powerinfer::cpu
