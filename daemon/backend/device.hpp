#pragma once

#include <powerinfer_backend.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace powerinfer {

template <class Object>
using PluginHandle = std::unique_ptr<Object, void (*)(Object*)>;

// A plugin's device. Each method is the plugin function of that purpose, with failures thrown as Errors.
class Device {
 public:
  // `library` keeps the table's code loaded.
  Device(std::shared_ptr<const void> library, const pi_backend& table, unsigned threads);

  std::string_view name() const { return table_.name; }
  pi_device_info info() const;
  double measure_bandwidth() const;

  PluginHandle<pi_weights> load_weights(std::span<const pi_tensor> tensors) const;
  PluginHandle<pi_cache> create_cache(const pi_cache_spec& spec) const;
  void commit_page(pi_cache& cache, std::uint32_t page) const;
  void release_page(pi_cache& cache, std::uint32_t page) const { table_.cache_release(&cache, page); }
  PluginHandle<pi_program> create_program(pi_weights& weights, pi_cache& cache, const pi_program_spec& spec) const;

  void submit(pi_program& program, const pi_batch& batch) const;
  pi_work wait(pi_program& program) const;

 private:
  template <class Function, class... Args>
  void call(Function function, Args... args) const;
  template <class Object, class Function, class... Args>
  PluginHandle<Object> create(Function function, void (*free)(Object*), Args... args) const;

  std::shared_ptr<const void> library_;
  const pi_backend& table_;
  PluginHandle<pi_device> device_;
};

}  // namespace powerinfer
