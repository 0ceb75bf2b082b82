#pragma once

#include <powerinfer_backend.h>

#include <atomic>
#include <chrono>
#include <optional>

#include "plugins/metal/commands.hpp"
#include "plugins/metal/pipelines.hpp"

namespace powerinfer::metal {

// An MTLDevice and a queue. Any thread may use it.
class Gpu {
 public:
  explicit Gpu(const pi_device_options& options);

  void describe(pi_device_info& info) const;
  bool is_reproducible() const { return reproducible_; }
  std::size_t max_buffer_bytes() const { return max_buffer_bytes_; }
  uint64_t working_set_bytes() const { return working_set_bytes_; }
  // Throws if it has hung.
  void require_alive() const;

  // Empty for 0 bytes.
  Buffer allocate(std::size_t bytes) const;
  // Whole pages of one mapping, which outlives the buffer. Kernels may only read it.
  Buffer wrap(const std::byte* pages, std::size_t bytes) const;
  // As one command buffer, to its end.
  void run(const Commands& commands);

 private:
  void require_one_buffer(std::size_t bytes) const;
  objc::Owned start(const Commands& commands);
  void await(objc::Id command_buffer);

  objc::Owned device_;
  objc::Owned queue_;
  std::string name_;
  std::size_t max_buffer_bytes_;
  uint64_t working_set_bytes_;
  uint32_t host_threads_;
  bool reproducible_;
  std::chrono::milliseconds timeout_;
  std::atomic<bool> hung_ = false;
  std::optional<Pipelines> pipelines_;
};

}  // namespace powerinfer::metal
