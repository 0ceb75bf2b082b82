#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <vector>

#include "daemon/backend/device.hpp"
#include "tests/engine/reference/matrices.hpp"

namespace powerinfer::testing {

// A device that the tests run on.
struct Target {
  std::string name;
  std::filesystem::path plugin;
  std::uint32_t index = 0;
  std::map<std::string, std::string> environment;
  std::uint32_t flags = 0;  // of pi_device_flag

  // Loads the plugin for good: a lost device may leave a thread behind in it.
  void* symbol(const char* exported) const;
  std::unique_ptr<Device> open(pi_device_options options) const;
  friend std::ostream& operator<<(std::ostream& out, const Target& target) { return out << target.name; }
};

// The CPU plugin on each instruction set, and the emulated device at both warp sizes.
void test_built_plugins();
void test_only(const std::filesystem::path& plugin, std::uint32_t index);
std::vector<Target> targets_with(std::uint32_t flags, std::uint32_t without = 0);

// After each test, none of its devices may hold any memory.
class OnEachDevice : public ::testing::TestWithParam<Target> {
 protected:
  void TearDown() override;
  const Device& device(pi_device_options options = {.threads = 3});

  Random random_{1};

 private:
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>, std::unique_ptr<Device>> devices_;
};

#define RUN_ON_DEVICES_WITH(Suite, ...)                                             \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(targets_with(__VA_ARGS__)), \
                           [](const auto& target) { return target.param.name; })
#define RUN_ON_EACH_DEVICE(Suite) RUN_ON_DEVICES_WITH(Suite, 0)
#define RUN_ON_EACH_HOST(Suite) RUN_ON_DEVICES_WITH(Suite, 0, PI_DEVICE_OWN_MEMORY | PI_DEVICE_INTEGRATED)

}  // namespace powerinfer::testing
