#include "plugins/metal/gpu.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "plugins/common/failure.hpp"
#include "plugins/metal/kernels/arguments.hpp"
#include "plugins/metal/text.hpp"

namespace powerinfer::metal {
namespace {

std::string mebibytes(uint64_t bytes) { return std::to_string(divide_up(bytes, 1 << 20)) + " MiB"; }

// Apple7 brought SIMD-group matrices, and Metal 3 the addresses of buffers.
objc::Owned suitable_device() {
  const objc::Owned devices(objc::runtime::copy_all_devices());
  std::string others;
  for (api::Unsigned i = 0; devices && i < api::count(devices.get()); ++i) {
    const objc::Id device = api::object_at(devices.get(), i);
    if (api::has_unified_memory(device) && api::supports_family(device, api::kFamilyApple7) &&
        api::supports_family(device, api::kFamilyMetal3)) {
      return objc::Owned(objc::retain(device));
    }
    others += (others.empty() ? "" : ", ") + text_of(api::name(device));
  }
  throw Failure(PI_FAILED, "it needs Apple silicon and macOS 13 or later, but Metal finds " +
                               (others.empty() ? "no GPU" : "only " + others) + "; use --backend cpu");
}

void declare_use(objc::Id encoder, const std::vector<objc::Id>& buffers, api::Unsigned usage) {
  if (!buffers.empty()) api::use_resources(encoder, buffers.data(), buffers.size(), usage);
}

}  // namespace

Gpu::Gpu(const pi_device_options& options)
    : host_threads_(options.threads != 0 ? options.threads : std::max(1U, std::thread::hardware_concurrency())),
      reproducible_((options.flags & PI_OPTION_REPRODUCIBLE) != 0),
      timeout_(options.timeout_ms != 0 ? options.timeout_ms : 30'000) {
  if (options.index != 0) throw Failure(PI_FAILED, "the metal plugin has only device 0");
  const objc::Pool pool;
  device_ = suitable_device();
  pipelines_.emplace(device_.get());
  name_ = text_of(api::name(device_.get()));
  max_buffer_bytes_ = api::max_buffer_length(device_.get());
  working_set_bytes_ = api::working_set(device_.get());
  queue_ = objc::Owned(api::new_queue(device_.get()));
  if (!queue_) throw Failure(PI_FAILED, "Metal gave no command queue for " + name_ + "; use --backend cpu");
}

void Gpu::describe(pi_device_info& info) const {
  info.memory_bytes = info.used_bytes = info.peak_bytes = info.allocation_grain = info.handover_bytes = 0;
  // The daemon takes this for its own work, such as converting a model.
  info.threads = host_threads_;
  info.flags = PI_DEVICE_INTEGRATED | (objc::runtime::kIsEmulated ? uint32_t{PI_DEVICE_EMULATED} : 0);
  write_text(info.detail, name_.c_str());
}

void Gpu::require_alive() const {
  if (!hung_) return;
  throw Failure(PI_DEVICE_LOST, "the GPU did not answer for " + std::to_string(timeout_.count()) +
                                    " ms; restart the daemon, with a longer --device-timeout if the step was large");
}

void Gpu::require_one_buffer(std::size_t bytes) const {
  require_alive();
  if (bytes <= max_buffer_bytes_) return;
  throw Failure(PI_OUT_OF_MEMORY, "the model needs " + mebibytes(bytes) + " in one piece, but a buffer of " + name_ +
                                      " holds at most " + mebibytes(max_buffer_bytes_) +
                                      "; use a smaller type or --batch-size, or --backend cpu");
}

Buffer Gpu::allocate(std::size_t bytes) const {
  require_one_buffer(bytes);
  if (bytes == 0) return {};
  const objc::Pool pool;
  objc::Owned object(api::new_buffer(device_.get(), bytes, api::kStorageModeShared));
  if (!object) throw Failure(PI_OUT_OF_MEMORY, "Metal could not allocate " + mebibytes(bytes) + "; unload a model");
  return {std::move(object), bytes};
}

Buffer Gpu::wrap(const std::byte* pages, std::size_t bytes) const {
  require_one_buffer(bytes);
  const objc::Pool pool;
  objc::Owned object(api::new_buffer_without_copy(device_.get(), const_cast<std::byte*>(pages), bytes,
                                                  api::kStorageModeShared, nullptr));
  if (object) return {std::move(object), bytes};
  throw Failure(PI_OUT_OF_MEMORY, "Metal refused to share " + mebibytes(bytes) +
                                      " of the model's file; unload a model, or use --backend cpu");
}

objc::Owned Gpu::start(const Commands& commands) {
  // Nothing may throw while an encoder is open.
  std::vector<objc::Id> states;
  states.reserve(commands.dispatches.size());
  for (const Commands::Dispatch& dispatch : commands.dispatches) states.push_back((*pipelines_)[dispatch.kernel]);

  const objc::Id command_buffer = api::command_buffer(queue_.get());
  // This kind of encoder is serial.
  const objc::Id encoder = command_buffer != nullptr ? api::compute_encoder(command_buffer) : nullptr;
  if (encoder == nullptr) throw Failure(PI_FAILED, "Metal gave no command buffer; try again, or restart the daemon");
  declare_use(encoder, commands.read_buffers, api::kUsageRead);
  declare_use(encoder, commands.written_buffers, api::kUsageRead | api::kUsageWrite);
  for (std::size_t i = 0; i < states.size(); ++i) {
    const auto& [kernel, grid, first_byte, bytes] = commands.dispatches[i];
    api::set_pipeline(encoder, states[i]);
    api::set_bytes(encoder, &commands.arguments[first_byte], bytes, 0);
    api::dispatch(encoder, {grid.x, grid.y, grid.z}, {kThreads, 1, 1});
  }
  api::end_encoding(encoder);
  api::commit(command_buffer);
  return objc::Owned(objc::retain(command_buffer));
}

// Metal's wait has no limit, and polling would cost either a core or latency. So another thread waits, and is left
// behind if the GPU hangs.
void Gpu::await(objc::Id command_buffer) {
  std::promise<void> completion;
  const std::future<void> completed = completion.get_future();
  try {
    std::thread waiter([own = objc::Owned(objc::retain(command_buffer)), promise = std::move(completion)]() mutable {
      const objc::Pool pool;
      api::wait_until_completed(own.get());
      promise.set_value();
    });
    if (completed.wait_for(timeout_) == std::future_status::ready) return waiter.join();
    waiter.detach();
    hung_ = true;
  } catch (const std::exception&) {
    // There is no thread to be had, but the GPU is at work in our buffers.
    api::wait_until_completed(command_buffer);
  }
  require_alive();
}

void Gpu::run(const Commands& commands) {
  require_alive();
  if (commands.dispatches.empty()) return;
  const objc::Pool pool;
  const objc::Owned command_buffer = start(commands);
  await(command_buffer.get());
  if (api::status(command_buffer.get()) == api::kStatusCompleted) return;
  const objc::Id error = api::error(command_buffer.get());
  if (error != nullptr && api::code(error) == api::kErrorOutOfMemory) {
    throw Failure(PI_OUT_OF_MEMORY,
                  "the model and its context need more than the " + mebibytes(working_set_bytes_) +
                      " that macOS lets the GPU use; use a smaller type or context, or --backend cpu");
  }
  // macOS also ends a command buffer that keeps the display waiting.
  throw Failure(PI_FAILED,
                "the GPU failed (" + reason_of(error) + "); try again, or use a smaller --batch-size or --backend cpu");
}

}  // namespace powerinfer::metal
