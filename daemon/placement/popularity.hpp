#pragma once

#include <span>
#include <vector>

#include "daemon/engine/engine.hpp"
#include "daemon/placement/profile.hpp"

namespace powerinfer {

// For what share of tokens each neuron fires or each expert is chosen: first by the profile, and then more and more by
// the traffic.
class Popularity {
 public:
  // In a layer that the profile lacks, every neuron starts out alike.
  Popularity(const Dimensions& dimensions, const Profile& profile);

  std::span<const float> of(std::size_t layer) const { return layers_[layer].frequencies; }
  void learn(const Activations& activations);

 private:
  struct Layer {
    std::vector<float> frequencies;
    double tokens;  // how much evidence they stand for
  };

  std::vector<Layer> layers_;
};

}  // namespace powerinfer
