#include "daemon/engine/footprint.hpp"

#include <algorithm>
#include <numeric>

#include "daemon/engine/command_list.hpp"
#include "daemon/engine/pages.hpp"
#include "daemon/engine/tensor_groups.hpp"

namespace powerinfer {
namespace {

pi_program_size size_of(const CommandList& list, const Graph& graph) {
  const std::vector<std::uint32_t>& widths = list.buffer_widths;
  pi_program_size size{.buffer_count = widths.size(),
                       .buffer_values = std::accumulate(widths.begin(), widths.end(), std::uint64_t{0})};
  for (const pi_op& op : list.ops) {
    if (op.kind == PI_EXPERTS) size.chosen = std::max<std::uint64_t>(size.chosen, op.feed_forward.routing.chosen);
    for (const pi_id input : op.inputs) size.widest = std::max<std::uint64_t>(size.widest, widths[input]);
    if (op.kind == PI_ATTEND) size.attention = widths[op.inputs[0]] + std::uint64_t{2} * op.attend.heads;
    if (!is_network(op)) continue;
    const pi_feed_forward& network = op.feed_forward;
    const pi_tensor& up = graph.tensors[network.up.weight];
    const std::uint64_t expert_rows = std::max(up.expert_rows, graph.tensors[network.down.weight].expert_rows);
    size.widest = std::max(size.widest, op.kind == PI_EXPERTS ? network.routing.chosen * expert_rows : up.rows);
    size.counters += pi_skips(&op) != 0 ? up.rows : network.routing.experts;
  }
  return size;
}

}  // namespace

std::uint64_t page_allowance(const Dimensions& dimensions) {
  const pi_cache_spec spec = cache_spec_of(dimensions);
  return pi_page_allowance(&spec);
}

Footprint::Footprint(const Graph& graph, const Placement& placement, std::uint64_t allocation_grain)
    : grain_(allocation_grain) {
  if (!placement.uses_device()) return;
  for (const TensorGroup& group : tensor_groups(graph, placement, kDevice, Backing::kMemory)) {
    std::uint64_t bytes = 0;
    for (const pi_tensor& tensor : group.tensors) bytes += pi_tensor_allowance(&tensor);
    weight_bytes_ += pi_round_up(bytes, grain_);
    if (group.holds_neurons) neuron_bytes_ = pi_round_up(bytes, grain_);
  }
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    if (graph.ops[i].kind == PI_ATTEND && placement.side_of(i) == kDevice)
      page_bytes_ += page_allowance(graph.dimensions);
  }
  for (const Skipping skipping : {Skipping::kIdleNeurons, Skipping::kNothing}) {
    programs_.push_back(size_of(CommandList::from(graph, placement, kDevice, skipping), graph));
  }
}

std::uint64_t Footprint::program_bytes(std::uint64_t pages, std::uint64_t step_tokens) const {
  std::uint64_t bytes = 0;
  for (pi_program_size size : programs_) {
    size.max_tokens = step_tokens;
    size.pages = page_bytes_ != 0 ? pages : 0;
    bytes = std::max(bytes, pi_program_allowance(&size));
  }
  return pi_round_up(bytes, grain_);
}

}  // namespace powerinfer
