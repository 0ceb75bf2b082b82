#include "daemon/model/rotary.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// Pairs up to `fast` keep their frequency, those from `slow` on are slowed by the factor, and the rest are blended.
struct Stretch {
  double factor = 1;
  double fast = -2;
  double slow = -1;
  double magnitude = 1;

  double of_pair(std::uint32_t pair) const {
    const double slowed = std::clamp((pair - fast) / std::max(slow - fast, 0.001), 0.0, 1.0);
    return 1 - slowed + slowed / factor;
  }
};

std::string scaling_of(const ArchitectureKeys& keys) {
  std::string scaling = keys.metadata().string(keys.key("rope.scaling.type")).value_or("linear");
  if (scaling == "none" || scaling == "linear" || scaling == "yarn" || scaling == "longrope") return scaling;
  fail(ErrorKind::kUnsupportedModel, "its rotary scaling is {:.80}; only linear, yarn and longrope are supported",
       scaling);
}

std::uint32_t trained_context(const ArchitectureKeys& keys) {
  return keys.size("rope.scaling.original_context_length", keys.size("context_length"));
}

Stretch stretch_of(const ArchitectureKeys& keys, std::uint32_t size, double base, bool whole_pairs) {
  const std::string scaling = scaling_of(keys);
  Stretch stretch{.factor = keys.real("rope.scaling.factor", keys.real("rope.scale_linear", 1)),
                  .magnitude = keys.real("rope.scaling.attn_factor", 1)};
  if (scaling == "none" || stretch.factor == 0) stretch.factor = 1;
  if (scaling != "yarn") return stretch;

  const double trained = trained_context(keys);
  const auto pair_making = [&](double turns) {
    return size * std::log(trained / (turns * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double fast = pair_making(keys.real("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_making(keys.real("rope.scaling.yarn_beta_slow", 1));
  const bool rounds = keys.metadata().flag(keys.key("rope.scaling.yarn_truncate")).value_or(whole_pairs);
  stretch.fast = std::max(0.0, rounds ? std::floor(fast) : fast);
  stretch.slow = std::min(size - 1.0, rounds ? std::ceil(slow) : slow);
  stretch.magnitude *= keys.real("rope.scaling.yarn_attn_factor", 1 + 0.1 * std::log(std::max(stretch.factor, 1.0)));
  return stretch;
}

std::span<const float> take_divisors(TensorCatalog& catalog, const std::string& name, std::uint32_t pairs) {
  const pi_tensor tensor = catalog.take(name, pairs, 1);
  if (tensor.type != PI_F32) fail(ErrorKind::kBadModel, "tensor {} must be F32; convert it again", name);
  const std::span divisors(static_cast<const float*>(tensor.data), pairs);
  for (const float divisor : divisors) {
    if (std::isfinite(divisor) && divisor > 0) continue;
    fail(ErrorKind::kBadModel, "tensor {} holds {}; convert or download the model again", name, divisor);
  }
  return divisors;
}

// Cached keys are already turned, so the choice between LongRoPE's two sets cannot wait until a sequence grows.
std::span<const float> divisors_of(const ArchitectureKeys& keys, TensorCatalog& catalog, std::uint32_t pairs,
                                   std::size_t context) {
  if (catalog.has("rope_freqs.weight")) return take_divisors(catalog, "rope_freqs.weight", pairs);
  if (!catalog.has("rope_factors_long.weight") && scaling_of(keys) != "longrope") return {};
  const std::span<const float> for_long = take_divisors(catalog, "rope_factors_long.weight", pairs);
  const std::span<const float> for_short = take_divisors(catalog, "rope_factors_short.weight", pairs);
  return context > trained_context(keys) ? for_long : for_short;
}

}  // namespace

Rotary Rotary::read(const ArchitectureKeys& keys, TensorCatalog& catalog, std::uint32_t head_size, std::size_t context,
                    const RotaryOptions& options) {
  const std::uint32_t size = keys.size("rope.dimension_count", head_size);
  const double base = options.base.value_or(keys.real("rope.freq_base", 10000));
  if (size % 2 != 0 || size > head_size || base <= 1) {
    fail(ErrorKind::kBadModel, "cannot rotate {} of a head's {} values with base {}; convert the model again", size,
         head_size, base);
  }
  const Stretch stretch = options.scaled ? stretch_of(keys, size, base, options.whole_pairs) : Stretch{};
  const auto divisors = options.scaled ? divisors_of(keys, catalog, size / 2, context) : std::span<const float>();
  Rotary rotary{.magnitude = static_cast<float>(stretch.magnitude)};
  for (std::uint32_t pair = 0; pair < size / 2; ++pair) {
    const auto frequency = static_cast<float>(std::pow(base, -2.0 * pair / size) * stretch.of_pair(pair));
    rotary.frequencies.push_back(divisors.empty() ? frequency : frequency / divisors[pair]);
  }
  // Each number may be sound, and their product not.
  const auto overflows = [&](float frequency) { return !std::isfinite(frequency * context); };
  if (std::ranges::any_of(rotary.frequencies, overflows) || !std::isfinite(rotary.magnitude)) {
    fail(ErrorKind::kBadModel, "its rotary scaling makes numbers that are not finite; convert the model again");
  }
  return rotary;
}

}  // namespace powerinfer
