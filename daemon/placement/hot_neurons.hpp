#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace powerinfer {

// A layer's neurons, from the most popular down. In this file, an expert is one large neuron.
class Ranking {
 public:
  explicit Ranking(std::span<const float> frequencies);

  std::size_t size() const { return neurons_.size(); }
  float frequency(std::size_t rank) const { return frequencies_[rank]; }
  // How many of the first `count` fire for a token.
  double hits(std::size_t count) const { return hits_[count]; }
  std::size_t count_above(double frequency) const;
  // Ascending.
  std::vector<std::uint32_t> first(std::size_t count) const;

 private:
  std::vector<std::uint32_t> neurons_;
  std::vector<float> frequencies_;
  std::vector<double> hits_;
};

struct NeuronOffer {
  const Ranking* ranking;
  std::uint64_t neuron_bytes;
  bool input_on_device;
};

// How many of each layer's neurons save the host the most reading within `room`. A layer that needs both sides is
// charged `handover_bytes`.
std::vector<std::size_t> count_hot_neurons(std::span<const NeuronOffer> offers, std::uint64_t room,
                                           std::uint64_t handover_bytes);

}  // namespace powerinfer
