#pragma once

#include <powerinfer_backend.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "protocol/error.hpp"

namespace powerinfer {

template <class Object>
using PluginHandle = std::unique_ptr<Object, void (*)(Object*)>;

// The plugin's PI_AGAIN: once the step has had its wait, it may be submitted again.
struct StepGivenUp : Error {
  explicit StepGivenUp(const std::string& message) : Error(ErrorKind::kBackendFailed, message) {}
};

// A plugin's device. Each method is the plugin function of that purpose, with failures thrown as Errors.
class Device {
 public:
  // `library` keeps the table's code loaded. The options' struct_size is filled in.
  Device(std::shared_ptr<const void> library, const pi_backend& table, pi_device_options options);

  // Such as "cpu" or "cuda:0".
  const std::string& name() const { return name_; }
  pi_device_info info() const;
  bool is_integrated() const { return (info().flags & PI_DEVICE_INTEGRATED) != 0; }
  // Why it is of no further use, once a call has said so. Any thread may ask.
  std::optional<std::string> loss() const;
  bool lost() const { return lost_; }
  double measure_bandwidth() const;
  std::uint64_t measure_free_memory() const;

  PluginHandle<pi_weights> load_weights(std::span<const pi_tensor> tensors, const pi_weights* base = nullptr) const;

  PluginHandle<pi_cache> create_cache(const pi_cache_spec& spec) const;
  void commit_page(pi_cache& cache, std::uint32_t page) const;
  void release_page(pi_cache& cache, std::uint32_t page) const { table_.cache_release(&cache, page); }
  void copy_page(pi_cache& cache, std::uint32_t from, std::uint32_t to) const;
  void read_page(pi_cache& cache, std::uint32_t page, std::uint32_t layer, std::uint16_t* halves) const;
  void write_page(pi_cache& cache, std::uint32_t page, std::uint32_t layer, const std::uint16_t* halves) const;

  PluginHandle<pi_program> create_program(pi_weights& weights, pi_cache* cache, const pi_program_spec& spec) const;
  std::uint64_t memory_of(const pi_program& program) const { return table_.program_memory(&program); }
  void add_activations(pi_program& program, std::uint32_t* counts) const;

  // Each of these four may throw StepGivenUp.
  void submit(pi_program& program, const pi_batch& batch) const;
  void take_message(pi_program& program, std::uint32_t message, float* rows) const;
  void give_message(pi_program& program, std::uint32_t message, const float* rows) const;
  pi_work wait(pi_program& program) const;

 private:
  template <class Function, class... Args>
  void call(Function function, Args... args) const;
  template <class Object, class Function, class... Args>
  PluginHandle<Object> create(Function function, void (*free)(Object*), Args... args) const;

  std::shared_ptr<const void> library_;
  const pi_backend& table_;
  std::string name_;
  mutable std::once_flag losing_;
  mutable std::string loss_;
  mutable std::atomic<bool> lost_ = false;
  PluginHandle<pi_device> device_;
};

}  // namespace powerinfer
