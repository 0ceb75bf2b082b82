// MTLDevice, and what it makes.
#include "plugins/metal/source.hpp"
#include "tests/metal/shim/folder.hpp"
#include "tests/metal/shim/resources.hpp"

namespace powerinfer::metal {
namespace shim {
namespace {

struct Device : Object {
  api::Unsigned max_buffer_bytes = order("max-buffer-bytes").value_or(std::uint64_t{8} << 30);
};

struct Library : Object {};

struct Function : Object {
  explicit Function(Kernel own) : kernel(own) {}
  Kernel kernel;
};

void define_properties(Methods& all) {
  define<Device>(all, api::name, [](Device&) { return autoreleased(new String("a shim on the CPU")); });
  define<Device>(all, api::has_unified_memory, [](Device&) { return true; });
  define<Device>(all, api::supports_family, [](Device&, api::Integer family) {
    return order("lacks-family") != static_cast<std::uint64_t>(family);
  });
  define<Device>(all, api::max_buffer_length, [](Device& self) { return self.max_buffer_bytes; });
  define<Device>(all, api::working_set, [](Device&) { return 16 << 20; });
  define<Device>(all, api::new_queue, [](Device&) { return new Queue; });
}

void define_buffers(Methods& all) {
  static constexpr auto can_make = [](const Device& device, api::Unsigned bytes, api::Unsigned options) {
    require(bytes != 0 && bytes <= device.max_buffer_bytes, "a buffer is empty, or longer than maxBufferLength");
    require(options == api::kStorageModeShared, "a buffer is not shared");
    return !order("no-buffers");
  };
  define<Device>(all, api::new_buffer, [](Device& self, api::Unsigned bytes, api::Unsigned options) {
    return can_make(self, bytes, options) ? new SharedBuffer(bytes) : nullptr;
  });
  define<Device>(all, api::new_buffer_without_copy,
                 [](Device& self, void* pages, api::Unsigned bytes, api::Unsigned options, Id /*deallocator*/) {
                   return can_make(self, bytes, options) ? new SharedBuffer(pages, bytes) : nullptr;
                 });
  define<SharedBuffer>(all, api::contents, [](SharedBuffer& self) { return self.contents(); });
  define<SharedBuffer>(all, api::gpu_address,
                       [](SharedBuffer& self) { return reinterpret_cast<std::uintptr_t>(self.seen_by_kernels()); });
}

Id compile(Id source, const CompileOptions& options, Id* error) {
  require(as<String>(source).text == kKernelSource, "the source is not the one that was compiled as C++");
  require(!options.fast_math && options.language_version >= api::kLanguageVersion3, "the compiler's options are wrong");
  record("compiled", 1);
  // Metal gives warnings as an error too.
  const std::optional<std::uint64_t> failures = order("compiler-errors");
  std::string text = "warning: this is harmless\n";
  for (std::uint64_t i = 1; i <= failures.value_or(0); ++i) text += "error: number " + std::to_string(i) + "\n";
  *error = autoreleased(new Error(failures ? 3 : 4, text));
  return failures ? nullptr : new Library;
}

void define_compiler(Methods& all) {
  define<CompileOptions>(all, api::set_fast_math, [](CompileOptions& self, bool on) { self.fast_math = on; });
  define<CompileOptions>(all, api::set_language_version,
                         [](CompileOptions& self, api::Unsigned version) { self.language_version = version; });
  define<Device>(all, api::new_library, [](Device&, Id source, Id options, Id* error) {
    return compile(source, as<CompileOptions>(options), error);
  });
  define<Library>(all, api::new_function, [](Library&, Id name) {
    const auto found = kernels().find(as<String>(name).text);
    return found != kernels().end() ? new Function(found->second) : nullptr;
  });
  define<Device>(all, api::new_pipeline,
                 [](Device&, Id function, Id* /*error*/) { return new Pipeline(as<Function>(function).kernel); });
  define<Pipeline>(all, api::execution_width, [](Pipeline&) { return order("lanes").value_or(32); });
  define<Pipeline>(all, api::max_threads, [](Pipeline&) { return 1024; });
}

}  // namespace

void define_device_methods(Methods& methods) {
  define_properties(methods);
  define_buffers(methods);
  define_compiler(methods);
}

}  // namespace shim

objc::Id objc::runtime::copy_all_devices() {
  auto* devices = new shim::Array;
  devices->items.emplace_back(new shim::Device);
  return devices;
}

}  // namespace powerinfer::metal
