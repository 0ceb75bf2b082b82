#include <fmt/core.h>

#include <charconv>

#include "tests/conformance/devices.hpp"
#include "tests/conformance/samples.hpp"

namespace {

constexpr const char* kUsage =
    "usage: conformance_test [--plugin=PATH [--device=INDEX]] [--brief] [GoogleTest's flags]";

void choose_targets(std::span<char*> arguments) {
  std::string plugin;
  std::uint32_t index = 0;
  for (const std::string_view argument : arguments) {
    const std::string_view value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--plugin=") && !value.empty()) {
      plugin = value;
    } else if (argument.starts_with("--device=")) {
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), index);
      if (error != std::errc() || end != value.data() + value.size()) throw std::runtime_error(kUsage);
    } else if (argument == "--brief") {
      powerinfer::testing::sweeps_are_brief = true;
    } else if (!argument.starts_with("--gtest_")) {
      throw std::runtime_error(kUsage);
    }
  }
  if (plugin.empty()) return powerinfer::testing::test_built_plugins();
  powerinfer::testing::test_only(plugin, index);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    // GoogleTest makes its cases as it starts.
    choose_targets({argv + 1, argv + argc});
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
