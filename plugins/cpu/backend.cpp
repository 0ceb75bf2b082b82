// The plugin's C interface.
#include <powerinfer_backend.h>

#include "plugins/common/failure.hpp"
#include "plugins/common/machine.hpp"
#include "plugins/cpu/isa.hpp"
#include "plugins/cpu/program.hpp"

namespace cpu = powerinfer::cpu;

struct pi_device {
  cpu::Device device;
};
struct pi_weights {
  cpu::Weights weights;
};
struct pi_cache {
  cpu::Cache cache;
};
struct pi_program {
  cpu::Program program;
  const pi_batch* submitted = nullptr;
};

namespace {

using powerinfer::guarded;

pi_status device_open(const pi_device_options* options, pi_device** device, pi_text* error) {
  return guarded(error, [&] {
    const std::size_t threads =
        options->threads != 0 ? options->threads : powerinfer::usable_cores(powerinfer::allowed_processors());
    *device = new pi_device{{cpu::choose_kernels(), cpu::choose_lone_streams(), cpu::ThreadPool(threads)}};
  });
}

void device_info(const pi_device* handle, pi_device_info* info) {
  info->memory_bytes = info->used_bytes = info->peak_bytes = info->allocation_grain = info->handover_bytes = 0;
  info->flags = 0;
  info->threads = static_cast<std::uint32_t>(handle->device.pool.threads());
  powerinfer::write_text(info->detail, handle->device.kernels.name);
}

pi_status device_bandwidth(pi_device* handle, double* bytes_per_second, pi_text* error) {
  return guarded(error, [&] { *bytes_per_second = handle->device.measure_bandwidth(); });
}

pi_status weights_load(pi_device* handle, const pi_weights* base, const pi_tensor* tensors, std::uint32_t count,
                       pi_weights** weights, pi_text* error) {
  return guarded(error, [&] {
    *weights = new pi_weights{{handle->device, base != nullptr ? &base->weights : nullptr, {tensors, count}}};
  });
}

pi_status cache_create(pi_device* /*device*/, const pi_cache_spec* spec, pi_cache** cache, pi_text* error) {
  return guarded(error, [&] { *cache = new pi_cache{cpu::Cache(*spec)}; });
}

pi_status cache_commit(pi_cache* handle, std::uint32_t page, pi_text* error) {
  return guarded(error, [&] { handle->cache.commit(page); });
}

void cache_release(pi_cache* handle, std::uint32_t page) { handle->cache.release(page); }

pi_status cache_copy(pi_cache* handle, std::uint32_t from, std::uint32_t to, pi_text* /*error*/) {
  handle->cache.copy(from, to);
  return PI_OK;
}

pi_status cache_read(pi_cache* handle, std::uint32_t page, std::uint32_t layer, std::uint16_t* halves,
                     pi_text* /*error*/) {
  handle->cache.read(page, layer, halves);
  return PI_OK;
}

pi_status cache_write(pi_cache* handle, std::uint32_t page, std::uint32_t layer, const std::uint16_t* halves,
                      pi_text* /*error*/) {
  handle->cache.write(page, layer, halves);
  return PI_OK;
}

pi_status program_create(pi_weights* weights, pi_cache* cache, const pi_program_spec* spec, pi_program** program,
                         pi_text* error) {
  return guarded(error, [&] {
    *program = new pi_program{{weights->weights, cache != nullptr ? &cache->cache : nullptr, *spec}};
  });
}

pi_status program_activations(pi_program* handle, std::uint32_t* counts, pi_text* /*error*/) {
  handle->program.move_activations_to(counts);
  return PI_OK;
}

// The waiting thread leads the pool. A thread of our own would only compete with it for a core.
pi_status submit(pi_program* handle, const pi_batch* batch, pi_text* /*error*/) {
  handle->submitted = batch;
  return PI_OK;
}

pi_status wait_for_step(pi_program* handle, pi_work* work, pi_text* error) {
  return guarded(error, [&] { handle->program.run(*handle->submitted, *work); });
}

template <class Handle>
void destroy(Handle* handle) {
  delete handle;
}

constexpr pi_backend kBackend{
    .struct_size = sizeof(pi_backend),
    .abi_major = PI_ABI_MAJOR,
    .abi_minor = PI_ABI_MINOR,
    .name = "cpu",
    .device_open = device_open,
    .device_close = destroy<pi_device>,
    .device_info = device_info,
    .device_bandwidth = device_bandwidth,
    .weights_load = weights_load,
    .weights_free = destroy<pi_weights>,
    .cache_create = cache_create,
    .cache_commit = cache_commit,
    .cache_release = cache_release,
    .cache_copy = cache_copy,
    .cache_read = cache_read,
    .cache_write = cache_write,
    .cache_free = destroy<pi_cache>,
    .program_create = program_create,
    .program_activations = program_activations,
    .program_free = destroy<pi_program>,
    .submit = submit,
    .wait = wait_for_step,
};

}  // namespace

const pi_backend* powerinfer_backend() { return &kBackend; }
