#include "daemon/placement/explanation.hpp"

#include <algorithm>
#include <numeric>

#include "daemon/placement/planner.hpp"

namespace powerinfer {
namespace {

std::vector<double> popularity_curve(const Profile& profile) {
  std::vector<float> counts;
  for (const std::vector<float>& layer : profile.counts) counts.insert(counts.end(), layer.begin(), layer.end());
  const Ranking ranking(counts);
  const double total = ranking.hits(ranking.size());
  std::vector<double> curve;
  while (total > 0 && curve.size() <= 100) curve.push_back(ranking.hits(ranking.size() * curve.size() / 100) / total);
  return curve;
}

// How many of a network's neurons a token needs, on each side.
std::array<double, 2> needed_neurons(const Placement& placement, std::size_t op, std::span<const float> frequencies) {
  const double all = std::accumulate(frequencies.begin(), frequencies.end(), 0.0);
  double hot = placement.side_of(op) == kDevice ? all : 0;
  for (const std::uint32_t neuron : placement.hot[op]) hot += frequencies[neuron];
  return {all - hot, hot};
}

double device_share(const std::array<double, 2>& amounts) {
  return amounts[kDevice] > 0 ? amounts[kDevice] / (amounts[kHost] + amounts[kDevice]) : 0;
}

// Returns how many of its units a token needs.
std::array<double, 2> add_network_bytes(const Graph& graph, const Placement& placement, std::size_t index,
                                        std::span<const float> frequencies, std::array<double, 2>& bytes) {
  const pi_op& op = graph.ops[index];
  const auto own = needed_neurons(placement, index, std::vector<float>(units_of(graph, op), 1));
  const auto needed = is_sparse_network(op) ? needed_neurons(placement, index, frequencies) : own;
  // Without a predictor, every neuron's first row is read.
  const pi_feed_forward& network = op.feed_forward;
  const pi_id first = network.gate.weight != 0 ? network.gate.weight : network.up.weight;
  const double first_bytes = op.inputs[1] == 0 ? graph.tensors[first].row_bytes : 0;
  for (const Side side : kSides)
    bytes[side] += needed[side] * static_cast<double>(unit_bytes(graph, op)) + (own[side] - needed[side]) * first_bytes;
  return needed;
}

void describe_layers(const Graph& graph, const Placement& placement, const Popularity& popularity, Explanation& out) {
  std::array<double, 2> token_bytes{};
  std::array<double, 2> hits{};
  std::array<double, 2> matrix_bytes{};
  Explanation::Layer layer;
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    const pi_op& op = graph.ops[i];
    const Side side = placement.side_of(i);
    if (op.kind == PI_ATTEND) {
      layer.keys_on_device = side == kDevice;
    } else if (op.kind == PI_FEED_FORWARD && graph.dimensions.experts != 0) {
      add_network_bytes(graph, placement, i, {}, token_bytes);
    } else if (is_network(op)) {
      const auto needed = add_network_bytes(graph, placement, i, popularity.of(out.layers.size()), token_bytes);
      for (const Side each : kSides) hits[each] += needed[each];
      layer.attention_share = device_share(std::exchange(matrix_bytes, {}));
      layer.hot_neurons = static_cast<std::uint32_t>(hot_neurons(graph, placement, i));
      layer.hit_share = device_share(needed);
      out.hot_neurons += layer.hot_neurons;
      out.layers.push_back(layer);
    } else if (is_placed(op)) {
      const pi_tensor& matrix = graph.tensors[tensors_of(op)[0]];
      const double bytes = static_cast<double>(matrix.row_bytes) * (op.kind == PI_PROJECT ? matrix.rows : 1);
      token_bytes[side] += bytes;
      if (op.kind == PI_PROJECT) matrix_bytes[side] += bytes;
    }
  }
  out.hit_share = device_share(hits);
  out.host_bytes_per_token = static_cast<std::uint64_t>(token_bytes[kHost]);
  out.device_bytes_per_token = static_cast<std::uint64_t>(token_bytes[kDevice]);
}

}  // namespace

Explanation explain_placement(const Graph& graph, const Profile& profile, const PlacementOptions& options,
                              std::uint64_t budget) {
  const Planner planner(graph, options, DeviceTraits::typical(budget));
  const Popularity popularity(graph.dimensions, profile);
  const Placement placement = planner.plan(budget, popularity);
  const Footprint footprint = planner.footprint(placement);
  Explanation explanation{.device_bytes = footprint.total(placement.pages, placement.step_tokens),
                          .always_read_bytes = footprint.weight_bytes() - footprint.neuron_bytes(),
                          .neuron_bytes = footprint.neuron_bytes(),
                          .kv_bytes = footprint.cache_bytes(placement.pages),
                          .working_bytes = footprint.program_bytes(placement.pages, placement.step_tokens),
                          .whole_model_bytes = planner.whole_model_bytes(placement.pages, options.batch_size),
                          .reserved_tokens = std::uint64_t{placement.pages} * PI_PAGE_TOKENS,
                          .output_on_device = placement.side_of(graph.ops.size() - 1) == kDevice};
  describe_layers(graph, placement, popularity, explanation);
  if (std::ranges::any_of(graph.ops, is_sparse_network)) explanation.popularity = popularity_curve(profile);
  return explanation;
}

}  // namespace powerinfer
