#pragma once

#include <optional>

#include "daemon/engine/footprint.hpp"
#include "daemon/engine/tensor_groups.hpp"
#include "daemon/placement/hot_neurons.hpp"
#include "daemon/placement/options.hpp"
#include "daemon/placement/popularity.hpp"

namespace powerinfer {

// What placement needs to know of a device.
struct DeviceTraits {
  std::uint64_t allocation_grain = 1;
  std::uint64_t handover_bytes = 0;

  static DeviceTraits of(const Device& device);
  // Those of the CUDA and ROCm plugins, scaled down for a budget that only suits a toy.
  static DeviceTraits typical(std::uint64_t budget);
};

// Decides what goes on a GPU. It reads no weight and calls no device.
class Planner {
 public:
  // The graph outlives it.
  Planner(const Graph& graph, const PlacementOptions& options, DeviceTraits traits);

  // Its footprint is within the budget. `pages` overrides the options' reserve.
  Placement plan(std::uint64_t budget, const Popularity& popularity, std::optional<std::uint32_t> pages = {}) const;
  // What plan() would want of `most`: all of it unless the whole model takes less, and 0 if no matrix fits.
  std::uint64_t wanted_bytes(std::uint64_t most) const;
  std::uint64_t whole_model_bytes(std::uint32_t pages, std::uint32_t step_tokens) const {
    return whole_.total(pages, step_tokens);
  }
  Footprint footprint(const Placement& placement) const { return {graph_, placement, traits_.allocation_grain}; }
  std::uint64_t bytes_of(const Placement& placement) const {
    return footprint(placement).total(placement.pages, placement.step_tokens);
  }

 private:
  // A placement with nothing in it yet, and the sizes that suit a budget which cannot hold everything.
  Placement frugal_start(std::uint64_t budget, std::optional<std::uint32_t> pages) const;
  std::optional<Placement> plan_whole(std::uint64_t budget, std::optional<std::uint32_t> pages) const;
  // Without rankings, it places no neuron of a sparse network by itself.
  Placement plan_part(std::uint64_t budget, std::span<const Ranking> rankings,
                      std::optional<std::uint32_t> pages) const;
  std::uint64_t bytes_for(const pi_op& op, std::uint32_t pages) const;
  // Each returns the room that is left.
  std::uint64_t add_layers(Placement& placement, std::uint64_t room) const;
  std::uint64_t add_always_read(Placement& placement, std::uint64_t room) const;
  std::uint64_t add_expert_layers(Placement& placement, std::uint64_t room) const;
  void add_neurons(Placement& placement, std::uint64_t room, std::span<const Ranking> rankings) const;

  const Graph& graph_;
  PlacementOptions options_;
  DeviceTraits traits_;
  Footprint whole_;
};

// A network's experts, or else its neurons.
std::uint32_t units_of(const Graph& graph, const pi_op& network);
// What a token reads of one of those.
std::uint64_t unit_bytes(const Graph& graph, const pi_op& network);
// These count a mixture's experts by their neurons, and leave out shared experts.
std::uint64_t all_neurons(const Dimensions& dimensions);
std::uint64_t hot_neurons(const Graph& graph, const Placement& placement, std::size_t op);
std::uint64_t hot_neurons(const Graph& graph, const Placement& placement);

}  // namespace powerinfer
