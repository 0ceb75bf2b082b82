#pragma once

#include "daemon/placement/planner.hpp"
#include "tests/engine/reference/matrices.hpp"

// Placements that no planner would choose.
namespace powerinfer::testing {

// The first ones, without a shuffler.
std::vector<std::uint32_t> some_neurons(std::uint32_t neurons, std::uint32_t count, Random* shuffler);
// Each network has this many neurons on the device, and every other operation is on `rest`.
Placement with_hot(const Graph& graph, std::uint32_t count, Side rest, Random& random);
Placement random_placement(const Graph& graph, Random& random);

}  // namespace powerinfer::testing
