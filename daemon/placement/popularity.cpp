#include "daemon/placement/popularity.hpp"

#include <algorithm>
#include <numeric>

namespace powerinfer {
namespace {

constexpr double kProfileTokens = 512;
constexpr double kRememberedTokens = 2048;
// About that of the published ReLU models.
constexpr double kUsualFrequency = 0.1;

}  // namespace

Popularity::Popularity(const Dimensions& dimensions, const Profile& profile) {
  // A profile does not say how many tokens it saw, but its hottest neuron fired for nearly all.
  float tokens = 0;
  double total = 0;
  std::size_t known = 0;
  for (const std::vector<float>& counts : profile.counts) {
    for (const float count : counts) tokens = std::max(tokens, count);
    total = std::accumulate(counts.begin(), counts.end(), total);
    known += counts.size();
  }
  const double usual =
      dimensions.experts != 0 ? static_cast<double>(dimensions.chosen_experts) / dimensions.experts : kUsualFrequency;
  const double mean = tokens > 0 ? total / tokens / static_cast<double>(known) : usual;
  for (std::size_t i = 0; i < dimensions.layers; ++i) {
    if (tokens == 0 || i >= profile.counts.size() || profile.counts[i].empty()) {
      layers_.push_back({std::vector(dimensions.units(), static_cast<float>(mean)), 1});
      continue;
    }
    layers_.push_back({profile.counts[i], kProfileTokens});
    for (float& frequency : layers_.back().frequencies) frequency /= tokens;
  }
}

void Popularity::learn(const Activations& activations) {
  const std::uint32_t* count = activations.counts.data();
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    Layer& layer = layers_[i];
    const double tokens = layer.tokens + static_cast<double>(activations.tokens[i]);
    for (float& frequency : layer.frequencies)
      frequency = static_cast<float>((frequency * layer.tokens + *count++) / tokens);
    layer.tokens = std::min(tokens, kRememberedTokens);
  }
}

}  // namespace powerinfer
