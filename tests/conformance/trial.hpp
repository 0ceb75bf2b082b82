#pragma once

#include <functional>

#include "tests/conformance/devices.hpp"
#include "tests/conformance/oracle.hpp"
#include "tests/conformance/samples.hpp"

namespace powerinfer::testing {

struct Computed {
  std::vector<float> results;
  std::map<std::uint32_t, std::vector<float>> sent;  // by message
  pi_work work{};
};

// A script on a device, beside its oracle. Every handle is held to its allowance, and every page starts as garbage.
class Trial {
 public:
  Trial(const Device& device, Script script, std::uint32_t max_tokens, const pi_weights* base = nullptr);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // Called before each message. It may wait, or throw to abandon the step.
  using Hook = std::function<void(std::uint32_t)>;

  // On the device alone. A step that is given up is submitted again, as the daemon does.
  Computed run(const Step& step, const Hook& before_message = {});
  Computed run_once(const Step& step, const Hook& before_message = {});

  // Results, messages and pi_work.
  ::testing::AssertionResult is_right(const Step& step) { return agrees(run(step), step); }
  ::testing::AssertionResult agrees(const Computed& computed, const Step& step);
  // Since the last call.
  ::testing::AssertionResult counted_activations();
  // Whatever tokens have reached.
  ::testing::AssertionResult holds_right_pages();

  // Writes random keys and values at a sequence's positions [begin, end), and garbage in the rest of their pages.
  void prefill(Random& random, const Indices& pages, std::size_t end, std::size_t begin = 0);

  Oracle& oracle() { return oracle_; }
  std::uint64_t memory() const { return has_own_memory() ? device_.memory_of(*program_) : 0; }
  pi_cache& cache() const { return *cache_; }

 private:
  template <class Make>
  auto within_allowance(const char* what, std::uint64_t allowance, const Make& make) const;
  bool has_own_memory() const { return (device_.info().flags & PI_DEVICE_OWN_MEMORY) != 0; }
  TensorType cache_type() const { return script_.cache->quantized != 0 ? TensorType::kQ8_0 : TensorType::kF16; }
  std::vector<std::uint16_t> garbage_page() const;

  const Device& device_;
  Script script_;
  Oracle oracle_;
  PluginHandle<pi_weights> weights_{nullptr, nullptr};
  PluginHandle<pi_cache> cache_{nullptr, nullptr};
  PluginHandle<pi_program> program_{nullptr, nullptr};
};

// For a script that needs only one step.
inline ::testing::AssertionResult is_right(const Device& device, const Script& script, const Step& step) {
  return Trial(device, script, step.tokens.size()).is_right(step);
}

inline Computed run(const Device& device, const Script& script, const Step& step) {
  return Trial(device, script, step.tokens.size()).run(step);
}

}  // namespace powerinfer::testing
