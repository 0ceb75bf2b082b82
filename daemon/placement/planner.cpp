#include "daemon/placement/planner.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace powerinfer {
namespace {

// Where the model does not fit, working memory may take this share of the budget, and so may keys and values at first.
constexpr std::uint64_t kFrugalShare = 16;
constexpr std::size_t kMostDefaultReserve = 4096;

bool is_embedding(const pi_op& op) { return op.kind == PI_EMBED_TOKEN || op.kind == PI_EMBED_POSITION; }

// The most in [least, most] that fits, or else `least`.
template <class Fits>
std::uint32_t most_that(std::uint32_t least, std::size_t most, const Fits& fits) {
  while (least < most) {
    const auto middle = static_cast<std::uint32_t>((least + most + 1) / 2);
    if (fits(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

Placement everything(const Graph& graph, bool with_embeddings) {
  Placement placement{.hot = std::vector<std::vector<std::uint32_t>>(graph.ops.size())};
  for (const pi_op& op : graph.ops)
    placement.on_device.push_back(is_placed(op) && (with_embeddings || !is_embedding(op)));
  return placement;
}

}  // namespace

DeviceTraits DeviceTraits::of(const Device& device) {
  const pi_device_info info = device.info();
  return {std::max<std::uint64_t>(info.allocation_grain, 1), info.handover_bytes};
}

DeviceTraits DeviceTraits::typical(std::uint64_t budget) {
  const std::uint64_t grain = std::bit_floor(std::clamp<std::uint64_t>(budget / 1024, 256, 2 << 20));
  return {grain, grain / 4};
}

std::uint32_t units_of(const Graph& graph, const pi_op& network) {
  const pi_feed_forward& parts = network.feed_forward;
  return network.kind == PI_EXPERTS ? parts.routing.experts : graph.tensors[parts.up.weight].rows;
}

std::uint64_t unit_bytes(const Graph& graph, const pi_op& network) {
  std::uint64_t bytes = 0;
  for (const pi_linear linear : {network.feed_forward.gate, network.feed_forward.up, network.feed_forward.down}) {
    bytes += std::uint64_t{graph.tensors[linear.weight].rows} * graph.tensors[linear.weight].row_bytes;
  }
  return std::max<std::uint64_t>(bytes / units_of(graph, network), 1);
}

std::uint64_t all_neurons(const Dimensions& dimensions) {
  return std::uint64_t{dimensions.layers} * std::max(dimensions.experts, 1U) * dimensions.neurons;
}

std::uint64_t hot_neurons(const Graph& graph, const Placement& placement, std::size_t op) {
  const Dimensions& dimensions = graph.dimensions;
  if (graph.ops[op].kind != (dimensions.experts != 0 ? PI_EXPERTS : PI_FEED_FORWARD)) return 0;
  const std::uint64_t units = placement.side_of(op) == kDevice ? dimensions.units() : placement.hot[op].size();
  return dimensions.experts != 0 ? units * dimensions.neurons : units;
}

std::uint64_t hot_neurons(const Graph& graph, const Placement& placement) {
  std::uint64_t count = 0;
  for (std::size_t op = 0; op < placement.hot.size(); ++op) count += hot_neurons(graph, placement, op);
  return count;
}

Planner::Planner(const Graph& graph, const PlacementOptions& options, DeviceTraits traits)
    : graph_(graph), options_(options), traits_(traits), whole_(footprint(everything(graph, true))) {}

Placement Planner::frugal_start(std::uint64_t budget, std::optional<std::uint32_t> pages) const {
  const std::uint64_t share = std::max(budget / kFrugalShare, traits_.allocation_grain);
  Placement placement{.on_device = std::vector<bool>(graph_.ops.size()),
                      .hot = std::vector<std::vector<std::uint32_t>>(graph_.ops.size())};
  placement.step_tokens =
      most_that(1, options_.batch_size, [&](std::uint32_t tokens) { return whole_.program_bytes(1, tokens) <= share; });
  placement.pages = pages.value_or(most_that(1, pages_for(std::min(options_.context, kMostDefaultReserve)),
                                             [&](std::uint32_t count) { return whole_.cache_bytes(count) <= share; }));
  return placement;
}

// Room to spare goes to the embeddings, of which a token reads one row, then to longer steps, then to the reserve.
std::optional<Placement> Planner::plan_whole(std::uint64_t budget, std::optional<std::uint32_t> pages) const {
  const std::uint32_t least_tokens = frugal_start(budget, pages).step_tokens;
  const std::uint32_t least_pages = pages.value_or(1);
  for (const bool with_embeddings : {true, false}) {
    Placement placement = everything(graph_, with_embeddings);
    const Footprint needs = footprint(placement);
    if (needs.total(least_pages, least_tokens) > budget) continue;
    placement.step_tokens = most_that(least_tokens, options_.batch_size,
                                      [&](std::uint32_t tokens) { return needs.total(least_pages, tokens) <= budget; });
    placement.pages = pages.value_or(
        most_that(1, pages_for(std::min(options_.context, kMostDefaultReserve)),
                  [&](std::uint32_t count) { return needs.total(count, placement.step_tokens) <= budget; }));
    return placement;
  }
  return std::nullopt;
}

std::uint64_t Planner::bytes_for(const pi_op& op, std::uint32_t pages) const {
  std::uint64_t bytes = op.kind == PI_ATTEND ? pages * page_allowance(graph_.dimensions) : 0;
  for (const pi_id id : tensors_of(op)) bytes += pi_tensor_allowance(&graph_.tensors[id]);
  return bytes;
}

std::uint64_t Planner::add_layers(Placement& placement, std::uint64_t room) const {
  std::uint64_t bytes = 0;
  std::size_t end = graph_.ops.size();
  for (std::size_t i = end; i-- > 0;) {
    const pi_op& op = graph_.ops[i];
    if (op.kind == PI_FEED_FORWARD || is_embedding(op)) {
      if (bytes > room) break;
      room -= std::exchange(bytes, 0);
      for (; end > i + 1; --end) placement.on_device[end - 1] = is_placed(graph_.ops[end - 1]);
    }
    if (is_embedding(op)) break;
    if (is_placed(op)) bytes += bytes_for(op, placement.pages);
  }
  return room;
}

// Other engines keep all of a mixture's attention on the device, and the experts of as many layers as fit.
std::uint64_t Planner::add_expert_layers(Placement& placement, std::uint64_t room) const {
  room = add_always_read(placement, room);
  for (std::size_t i = graph_.ops.size(); i-- > 0;) {
    if (graph_.ops[i].kind != PI_EXPERTS) continue;
    const std::uint64_t bytes = bytes_for(graph_.ops[i], placement.pages);
    placement.on_device[i] = bytes <= room;
    if (bytes <= room) room -= bytes;
  }
  return room;
}

// Every token reads each of these bytes, so any would do. Taking them from the end makes the fewest handovers.
std::uint64_t Planner::add_always_read(Placement& placement, std::uint64_t room) const {
  bool adjoins_device = false;
  for (std::size_t i = graph_.ops.size(); i-- > 0;) {
    const pi_op& op = graph_.ops[i];
    if (!is_placed(op) || is_embedding(op) || is_sparse_network(op)) continue;
    const std::uint64_t bytes = bytes_for(op, placement.pages);
    const bool pays = adjoins_device || (op.kind != PI_ATTEND && bytes > traits_.handover_bytes);
    adjoins_device = placement.on_device[i] = pays && bytes <= room;
    if (adjoins_device) {
      room -= bytes;
    } else if (op.kind == PI_FEED_FORWARD && room > traits_.handover_bytes) {
      const std::uint64_t neurons = units_of(graph_, op);
      const std::uint32_t grain = split_grain(graph_, op.feed_forward);
      const std::uint64_t count = std::min(room * neurons / bytes, neurons - 1) / grain * grain;
      placement.hot[i].resize(count);
      std::iota(placement.hot[i].begin(), placement.hot[i].end(), 0);
      room -= bytes * count / neurons;
    }
  }
  return room;
}

void Planner::add_neurons(Placement& placement, std::uint64_t room, std::span<const Ranking> rankings) const {
  std::vector<NeuronOffer> offers;
  std::vector<std::size_t> networks;
  bool latest_on_device = false;
  for (std::size_t i = 0; i < graph_.ops.size() && offers.size() < rankings.size(); ++i) {
    const pi_op& op = graph_.ops[i];
    if (is_sparse_network(op)) {
      std::uint64_t bytes = 0;
      for (const pi_linear linear : {op.feed_forward.gate, op.feed_forward.up, op.feed_forward.down}) {
        const pi_tensor* matrix = &graph_.tensors[linear.weight];
        if (linear.weight != 0)
          bytes += op.kind == PI_EXPERTS ? pi_expert_allowance(matrix) : pi_row_allowance(matrix, 1);
      }
      offers.push_back({&rankings[offers.size()], bytes, latest_on_device});
      networks.push_back(i);
    }
    if (is_placed(op)) latest_on_device = placement.on_device[i];
  }
  const std::vector<std::size_t> counts = count_hot_neurons(offers, room, traits_.handover_bytes);
  for (std::size_t layer = 0; layer < counts.size(); ++layer) {
    placement.on_device[networks[layer]] = counts[layer] == rankings[layer].size();
    if (counts[layer] != rankings[layer].size()) placement.hot[networks[layer]] = rankings[layer].first(counts[layer]);
  }
}

// Working memory, vectors and rounding depend on what is placed, so it fills the budget, and takes back what overflows.
Placement Planner::plan_part(std::uint64_t budget, std::span<const Ranking> rankings,
                             std::optional<std::uint32_t> pages) const {
  const Placement start = frugal_start(budget, pages);
  std::uint64_t least_cut = 1;
  for (std::uint64_t room = budget;; least_cut *= 2) {
    Placement placement = start;
    std::uint64_t unused = 0;
    if (options_.strategy == Strategy::kLayers) {
      unused = graph_.dimensions.experts != 0 ? add_expert_layers(placement, room) : add_layers(placement, room);
    } else {
      add_neurons(placement, add_always_read(placement, room), rankings);
    }
    const std::uint64_t bytes = bytes_of(placement);
    if (bytes <= budget) return placement;
    room -= std::min(room, unused + std::max(bytes - budget, least_cut));
  }
}

Placement Planner::plan(std::uint64_t budget, const Popularity& popularity, std::optional<std::uint32_t> pages) const {
  if (!pages && options_.reserve_tokens != 0) pages = pages_for(options_.reserve_tokens);
  if (std::optional<Placement> whole = plan_whole(budget, pages)) return std::move(*whole);
  std::vector<Ranking> rankings;
  if (std::ranges::any_of(graph_.ops, is_sparse_network)) {
    while (rankings.size() < graph_.dimensions.layers) rankings.emplace_back(popularity.of(rankings.size()));
  }
  return plan_part(budget, rankings, pages);
}

std::uint64_t Planner::wanted_bytes(std::uint64_t most) const {
  std::optional<std::uint32_t> pages;
  if (options_.reserve_tokens != 0) pages = pages_for(options_.reserve_tokens);
  if (const std::optional<Placement> whole = plan_whole(most, pages)) return bytes_of(*whole);
  return plan_part(most, {}, pages).uses_device() ? most : 0;
}

}  // namespace powerinfer
