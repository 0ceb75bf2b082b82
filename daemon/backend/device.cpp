#include "daemon/backend/device.hpp"

#include "protocol/error.hpp"

namespace powerinfer {

template <class Function, class... Args>
void Device::call(Function function, Args... args) const {
  pi_text error;
  error.text[0] = '\0';
  const pi_status status = function(args..., &error);
  if (status == PI_OK) return;
  error.text[sizeof error.text - 1] = '\0';
  const ErrorKind kind = status == PI_UNSUPPORTED     ? ErrorKind::kUnsupportedModel
                         : status == PI_OUT_OF_MEMORY ? ErrorKind::kOutOfMemory
                                                      : ErrorKind::kBackendFailed;
  throw Error(kind, error.text[0] != '\0' ? error.text : fmt::format("the {} plugin failed without a reason", name()));
}

template <class Object, class Function, class... Args>
PluginHandle<Object> Device::create(Function function, void (*free)(Object*), Args... args) const {
  Object* object = nullptr;
  call(function, args..., &object);
  return {object, free};
}

Device::Device(std::shared_ptr<const void> library, const pi_backend& table, unsigned threads)
    : library_(std::move(library)), table_(table), device_(nullptr, table.device_close) {
  const pi_device_options options{.struct_size = sizeof options, .threads = threads};
  device_ = create(table_.device_open, table_.device_close, &options);
}

pi_device_info Device::info() const {
  pi_device_info info{.struct_size = sizeof info};
  table_.device_info(device_.get(), &info);
  info.detail.text[sizeof info.detail.text - 1] = '\0';
  return info;
}

double Device::measure_bandwidth() const {
  double bytes_per_second = 0;
  call(table_.device_bandwidth, device_.get(), &bytes_per_second);
  return bytes_per_second;
}

PluginHandle<pi_weights> Device::load_weights(std::span<const pi_tensor> tensors) const {
  return create(table_.weights_load, table_.weights_free, device_.get(), tensors.data(),
                static_cast<std::uint32_t>(tensors.size()));
}

PluginHandle<pi_cache> Device::create_cache(const pi_cache_spec& spec) const {
  return create(table_.cache_create, table_.cache_free, device_.get(), &spec);
}

void Device::commit_page(pi_cache& cache, std::uint32_t page) const { call(table_.cache_commit, &cache, page); }

PluginHandle<pi_program> Device::create_program(pi_weights& weights, pi_cache& cache,
                                                const pi_program_spec& spec) const {
  return create(table_.program_create, table_.program_free, &weights, &cache, &spec);
}

void Device::submit(pi_program& program, const pi_batch& batch) const { call(table_.submit, &program, &batch); }

pi_work Device::wait(pi_program& program) const {
  pi_work work{.struct_size = sizeof work};
  call(table_.wait, &program, &work);
  return work;
}

}  // namespace powerinfer
