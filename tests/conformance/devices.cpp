#include "tests/conformance/devices.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "tests/support/files.hpp"

namespace powerinfer::testing {
namespace {

std::vector<Target>& all_targets() {
  static std::vector<Target> targets;
  return targets;
}

void add_instruction_set(const std::string& isa, const char* plugin = "lib/powerinfer/cpu.so") {
  all_targets().push_back({.name = isa, .plugin = build_path(plugin), .environment = {{"POWERINFER_CPU_ISA", isa}}});
}

}  // namespace

void* Target::symbol(const char* exported) const {
  void* library = dlopen(std::filesystem::absolute(plugin).c_str(), RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, exported) : nullptr;
  if (address == nullptr) fail(ErrorKind::kBackendFailed, "{}", dlerror());
  return address;
}

std::unique_ptr<Device> Target::open(pi_device_options options) const {
  const pi_backend* table = reinterpret_cast<decltype(&powerinfer_backend)>(symbol("powerinfer_backend"))();
  if (table == nullptr || table->abi_major != PI_ABI_MAJOR) {
    fail(ErrorKind::kBackendFailed, "{} was not built for plugin ABI {}", plugin.string(), int{PI_ABI_MAJOR});
  }
  for (const auto& [variable, value] : environment) setenv(variable.c_str(), value.c_str(), 1);
  options.index = index;
  return std::make_unique<Device>(nullptr, *table, options);
}

void test_built_plugins() {
  constexpr const char* kThroughSimde = "tests/plugins/emulated_avx512.so";
  add_instruction_set("portable");
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    add_instruction_set("avx2");
    // Every CPU with VNNI also has F, BW, DQ and VL.
    add_instruction_set("avx512", __builtin_cpu_supports("avx512vnni") ? "lib/powerinfer/cpu.so" : kThroughSimde);
  } else {
    fmt::print("Neither avx2 nor avx512 is tested: this CPU lacks AVX2, which the emulation needs too.\n");
  }
#else
  add_instruction_set("avx512", kThroughSimde);
#endif
#ifdef HAS_EMULATED_PLUGIN
  for (const std::string warp : {"32", "64"}) {
    all_targets().push_back({.name = "warp" + warp,
                             .plugin = build_path("lib/powerinfer/emulated.so"),
                             .environment = {{"POWERINFER_EMULATED_WARP", warp}},
                             .flags = PI_DEVICE_OWN_MEMORY | PI_DEVICE_EMULATED});
  }
#endif
}

void test_only(const std::filesystem::path& plugin, std::uint32_t index) {
  Target target{.plugin = plugin, .index = index};
  const auto device = target.open({});
  target.name = device->name();
  std::ranges::replace_if(
      target.name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  target.flags = device->info().flags;
  all_targets().push_back(target);
}

std::vector<Target> targets_with(std::uint32_t flags, std::uint32_t without) {
  std::vector<Target> targets = all_targets();
  std::erase_if(targets, [&](const Target& target) { return (target.flags & (flags | without)) != flags; });
  return targets;
}

void OnEachDevice::TearDown() {
  for (const auto& [options, device] : devices_) EXPECT_EQ(device->info().used_bytes, 0) << "leaked";
}

const Device& OnEachDevice::device(pi_device_options options) {
  const std::tuple key{options.threads, options.timeout_ms, options.flags};
  if (!devices_.contains(key)) devices_.emplace(key, GetParam().open(options));
  return *devices_.at(key);
}

}  // namespace powerinfer::testing
