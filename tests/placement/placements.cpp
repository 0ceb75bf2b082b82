#include "tests/placement/placements.hpp"

#include <algorithm>
#include <numeric>

namespace powerinfer::testing {

std::vector<std::uint32_t> some_neurons(std::uint32_t neurons, std::uint32_t count, Random* shuffler) {
  std::vector<std::uint32_t> chosen(neurons);
  std::iota(chosen.begin(), chosen.end(), 0);
  if (shuffler != nullptr) std::shuffle(chosen.begin(), chosen.end(), *shuffler);
  chosen.resize(count);
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

Placement with_hot(const Graph& graph, std::uint32_t count, Side rest, Random& random) {
  const std::uint32_t neurons = graph.dimensions.neurons;
  Placement placement{.pages = 4, .step_tokens = 16};
  for (const pi_op& op : graph.ops) {
    const bool is_network = op.kind == PI_FEED_FORWARD;
    placement.on_device.push_back(is_network ? count == neurons : is_placed(op) && rest == kDevice);
    placement.hot.push_back(
        some_neurons(neurons, is_network ? count % neurons : 0, is_sparse_network(op) ? &random : nullptr));
  }
  return placement;
}

Placement random_placement(const Graph& graph, Random& random) {
  Placement placement = with_hot(graph, 0, kHost, random);
  placement.pages += random() % 2;
  placement.step_tokens = 1 + random() % 12;
  const unsigned quarters = 1 + random() % 3;
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    const pi_op& op = graph.ops[i];
    if (is_network(op) && random() % 2 == 0) {
      const std::uint32_t neurons = units_of(graph, op);
      const std::uint32_t grain = is_sparse_network(op) ? 1 : split_grain(graph, op.feed_forward);
      placement.hot[i] =
          some_neurons(neurons, random() % neurons / grain * grain, is_sparse_network(op) ? &random : nullptr);
    } else {
      placement.on_device[i] = is_placed(op) && random() % 4 < quarters;
    }
  }
  return placement;
}

}  // namespace powerinfer::testing
