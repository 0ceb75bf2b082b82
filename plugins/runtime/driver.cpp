// The driver of both CUDA and ROCm, whose runtimes are near twins. Only its finding no device has ever run.
#include "plugins/gpu/driver.hpp"

#include <memory>
#include <mutex>
#include <set>

#include "plugins/common/failure.hpp"
#include "plugins/runtime/launch.hpp"

#include POWERINFER_RUNTIME_HEADER

namespace powerinfer::gpu {

struct driver::Graph {
  PI_RUNTIME(Graph_t) recorded = nullptr;
  PI_RUNTIME(GraphExec_t) runnable = nullptr;
};

namespace {

using Error = PI_RUNTIME(Error_t);

// Both hand out memory in large pages.
constexpr std::uint64_t kAllocationGrain = 2 << 20;
// An estimate, not a measurement: about 15 microseconds for a message and its answer, at 35 GB/s.
constexpr std::uint64_t kHandoverBytes = 512 << 10;

// A stream and an event are the runtime's own handles.
auto native(driver::Stream* stream) { return reinterpret_cast<PI_RUNTIME(Stream_t)>(stream); }
auto native(driver::Event* event) { return reinterpret_cast<PI_RUNTIME(Event_t)>(event); }

// The runtime also keeps an error for the thread, where a later call could take it for its own.
bool failed(Error error) noexcept {
  if (error == PI_RUNTIME(Success)) return false;
  std::ignore = PI_RUNTIME(GetLastError)();
  return true;
}

void check(Error error, const char* action) {
  if (!failed(error)) return;
  const std::string cause = std::string(runtime::kProduct) + " could not " + action + ": " +
                            PI_RUNTIME(GetErrorString)(error) + " (error " + std::to_string(error) + ")";
  if (error == PI_RUNTIME(ErrorMemoryAllocation))
    throw Failure(PI_OUT_OF_MEMORY, cause + "; unload a model or lower --vram-budget");
  throw Failure(runtime::lasts(error) ? PI_DEVICE_LOST : PI_FAILED, cause);
}

runtime::Card card_of(std::uint32_t device) {
  runtime::Card card{};
  check(PI_RUNTIME(GetDeviceProperties)(&card, static_cast<int>(device)), "describe the GPU");
  return card;
}

std::string describe(const runtime::Card& card) { return card.name + (" (" + runtime::architecture(card) + ")"); }

void select(std::uint32_t device) { check(PI_RUNTIME(SetDevice)(static_cast<int>(device)), "use the GPU"); }

// Refuses a card now, with the remedy, rather than at its first launch.
void select_if_fit(std::uint32_t device) {
  const runtime::Card card = card_of(device);
  if (const std::string why = runtime::why_unfit(card); !why.empty())
    throw Failure(PI_FAILED, describe(card) + " " + why);
  select(device);
  PI_RUNTIME(FuncAttributes) attributes{};
  const Error error = PI_RUNTIME(FuncGetAttributes)(&attributes, runtime::empty_kernel());
  if (error == PI_RUNTIME(ErrorMemoryAllocation) || runtime::lasts(error)) check(error, "load the kernels");
  if (failed(error))
    throw Failure(PI_FAILED, describe(card) +
                                 " cannot run this plugin's code, which is for " POWERINFER_ARCHITECTURES ": " +
                                 PI_RUNTIME(GetErrorString)(error) + "; " + runtime::how_to_build_for(card));
}

}  // namespace

void runtime::launch(driver::Stream* stream, const void* function, Grid grid, unsigned threads, const void* argument) {
  void* arguments[] = {const_cast<void*>(argument)};
  check(PI_RUNTIME(LaunchKernel)(function, dim3(grid.x, grid.y, grid.z), dim3(threads), arguments, 0, native(stream)),
        "launch a kernel");
}

namespace driver {

const char* const kName = runtime::kPluginName;

std::uint32_t device_count() {
  int count = 0;
  Error error = PI_RUNTIME(GetDeviceCount)(&count);
  if (error == PI_RUNTIME(Success) && count == 0) error = PI_RUNTIME(ErrorNoDevice);
  if (failed(error)) throw Failure(PI_FAILED, runtime::why_no_device(error));
  return count;
}

Properties properties(std::uint32_t device) {
  const runtime::Card card = card_of(device);
  return {.description = describe(card),
          .memory_bytes = card.totalGlobalMem,
          .allocation_grain = kAllocationGrain,
          .handover_bytes = kHandoverBytes,
          .flags = PI_DEVICE_OWN_MEMORY | (card.integrated != 0 ? std::uint32_t{PI_DEVICE_INTEGRATED} : 0),
          .warp_size = static_cast<std::uint32_t>(card.warpSize),
          .multiprocessors = static_cast<std::uint32_t>(card.multiProcessorCount)};
}

void use_device(std::uint32_t device) {
  static std::mutex mutex;
  static std::set<std::uint32_t> fit;
  std::unique_lock lock(mutex);
  const bool known = fit.contains(device);
  lock.unlock();
  if (known) return select(device);
  select_if_fit(device);
  lock.lock();
  fit.insert(device);
}

std::uint64_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(PI_RUNTIME(MemGetInfo)(&free, &total), "measure the free memory");
  return free;
}

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  if (bytes > 0) check(PI_RUNTIME(Malloc)(&memory, bytes), ("allocate " + std::to_string(bytes) + " bytes").c_str());
  return memory;
}

// Freeing fails only where the device has, which its next call reports.
void release(void* memory) noexcept {
  if (memory != nullptr) failed(PI_RUNTIME(Free)(memory));
}

void* allocate_pinned(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  check(runtime::allocate_pinned(&memory, bytes), ("pin " + std::to_string(bytes) + " bytes of host memory").c_str());
  void* on_device = nullptr;
  if (!failed(PI_RUNTIME(HostGetDevicePointer)(&on_device, memory, 0)) && on_device == memory) return memory;
  release_pinned(memory);
  throw Failure(PI_FAILED, "this GPU does not reach host memory at the host's addresses; use the CPU");
}

void release_pinned(void* memory) noexcept {
  if (memory != nullptr) failed(runtime::release_pinned(memory));
}

Stream* create_stream() {
  PI_RUNTIME(Stream_t) stream = nullptr;
  check(PI_RUNTIME(StreamCreateWithFlags)(&stream, PI_RUNTIME(StreamNonBlocking)), "make a stream");
  return reinterpret_cast<Stream*>(stream);
}

void destroy(Stream* stream) noexcept {
  if (stream != nullptr) failed(PI_RUNTIME(StreamDestroy)(native(stream)));
}

// A graph may not hold an empty copy or clear.
void upload(Stream* stream, void* device, const void* pinned, std::size_t bytes) {
  if (bytes == 0) return;
  check(PI_RUNTIME(MemcpyAsync)(device, pinned, bytes, PI_RUNTIME(MemcpyHostToDevice), native(stream)),
        "copy to the GPU");
}

void download(Stream* stream, void* pinned, const void* device, std::size_t bytes) {
  if (bytes == 0) return;
  check(PI_RUNTIME(MemcpyAsync)(pinned, device, bytes, PI_RUNTIME(MemcpyDeviceToHost), native(stream)),
        "copy from the GPU");
}

void copy_within(Stream* stream, void* to, const void* from, std::size_t bytes) {
  check(PI_RUNTIME(MemcpyAsync)(to, from, bytes, PI_RUNTIME(MemcpyDeviceToDevice), native(stream)), "copy on the GPU");
}

void clear(Stream* stream, void* device, std::size_t bytes) {
  if (bytes > 0) check(PI_RUNTIME(MemsetAsync)(device, 0, bytes, native(stream)), "clear memory");
}

Event* create_event() {
  PI_RUNTIME(Event_t) event = nullptr;
  check(PI_RUNTIME(EventCreateWithFlags)(&event, PI_RUNTIME(EventDisableTiming)), "make an event");
  return reinterpret_cast<Event*>(event);
}

void destroy(Event* event) noexcept {
  if (event != nullptr) failed(PI_RUNTIME(EventDestroy)(native(event)));
}

void record(Stream* stream, Event* event) {
  check(PI_RUNTIME(EventRecord)(native(event), native(stream)), "record an event");
}

bool has_happened(Event* event) {
  const Error error = PI_RUNTIME(EventQuery)(native(event));
  if (error == PI_RUNTIME(ErrorNotReady)) return false;
  check(error, "finish its work");
  return true;
}

// In this mode other threads may go on allocating, as a model that is loading does.
void begin_capture(Stream* stream) {
  check(PI_RUNTIME(StreamBeginCapture)(native(stream), PI_RUNTIME(StreamCaptureModeThreadLocal)), "begin a graph");
}

Graph* end_capture(Stream* stream) {
  Graph parts;
  check(PI_RUNTIME(StreamEndCapture)(native(stream), &parts.recorded), "record a graph");
  std::unique_ptr<Graph, void (*)(Graph*)> graph(new Graph(parts), destroy);
  check(PI_RUNTIME(GraphInstantiateWithFlags)(&graph->runnable, graph->recorded, 0), "prepare a graph");
  return graph.release();
}

void destroy(Graph* graph) noexcept {
  if (graph == nullptr) return;
  if (graph->runnable != nullptr) failed(PI_RUNTIME(GraphExecDestroy)(graph->runnable));
  failed(PI_RUNTIME(GraphDestroy)(graph->recorded));
  delete graph;
}

void launch(Stream* stream, Graph* graph) {
  check(PI_RUNTIME(GraphLaunch)(graph->runnable, native(stream)), "launch a graph");
}

}  // namespace driver
}  // namespace powerinfer::gpu
