#include "daemon/engine/tensor_groups.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>
#include <tuple>

#include "daemon/engine/command_list.hpp"

namespace powerinfer {
namespace {

// More would spare more uploads when layers leave the device, but each wastes part of an allocation grain.
constexpr std::size_t kDeviceGroups = 8;

void keep_rows(pi_tensor& tensor, std::uint32_t first, std::uint32_t count) {
  tensor.data = static_cast<const std::byte*>(tensor.data) + std::size_t{first} * tensor.row_bytes;
  tensor.rows = count;
}

void keep_columns(pi_tensor& tensor, std::uint32_t first, std::uint32_t count) {
  tensor.data = static_cast<const std::byte*>(tensor.data) + pi_row_data_bytes(tensor.type, first);
  tensor.columns = count;
}

void cut_dense_network(std::vector<pi_tensor>& tensors, const pi_feed_forward& network, std::uint32_t hot, Side side) {
  const std::uint32_t first = side == kDevice ? 0 : hot;
  const std::uint32_t count = side == kDevice ? hot : tensors[network.up.weight].rows - hot;
  for (const pi_linear linear : {network.gate, network.up}) {
    if (linear.weight != 0) keep_rows(tensors[linear.weight], first, count);
    if (linear.bias != 0) keep_columns(tensors[linear.bias], first, count);
  }
  keep_columns(tensors[network.down.weight], first, count);
}

std::vector<std::uint32_t> all_but(const std::vector<std::uint32_t>& hot, std::uint32_t units) {
  std::vector<std::uint32_t> cold;
  auto next_hot = hot.begin();
  for (std::uint32_t unit = 0; unit < units; ++unit) {
    if (next_hot != hot.end() && *next_hot == unit) {
      ++next_hot;
    } else {
      cold.push_back(unit);
    }
  }
  return cold;
}

// The matrices of the sparse networks.
TensorGroup neuron_group(const Graph& graph, const Placement& placement, Side side) {
  TensorGroup group(graph.tensors.size());
  group.holds_neurons = true;
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    if (!is_sparse_network(graph.ops[i])) continue;
    const pi_feed_forward& network = graph.ops[i].feed_forward;
    if (!placement.splits(i) && placement.side_of(i) != side) continue;
    if (placement.splits(i)) {
      const std::vector<std::uint32_t>& hot = placement.hot[i];
      group.picks.push_back(side == kDevice ? hot : all_but(hot, graph.dimensions.units()));
    }
    for (const pi_id id : {network.gate.weight, network.up.weight, network.down.weight}) {
      group.tensors[id] = graph.tensors[id];
      if (id == 0 || !placement.splits(i)) continue;
      group.tensors[id].picks = group.picks.back().data();
      group.tensors[id].pick_count = static_cast<std::uint32_t>(group.picks.back().size());
    }
  }
  return group;
}

}  // namespace

bool TensorGroup::operator==(const TensorGroup& other) const {
  const auto fields = [](const pi_tensor& tensor) {
    return std::tuple(tensor.data, tensor.rows, tensor.columns, tensor.flags, tensor.pick_count);
  };
  return picks == other.picks && std::ranges::equal(tensors, other.tensors, {}, fields, fields);
}

void flag_whole_matrices(std::vector<pi_tensor>& tensors, const std::vector<pi_op>& ops, Backing backing,
                         bool may_pick) {
  const std::uint64_t mapped = backing == Backing::kMappedFile ? PI_TENSOR_MAPPED : 0;
  const std::uint64_t whole = PI_TENSOR_WHOLE | mapped;
  // A vector may be the graph's own, as the rotary frequencies are.
  for (pi_tensor& tensor : tensors) tensor.flags |= tensor.rows > 1 ? mapped : 0;
  for (const pi_op& op : ops) {
    if (op.kind == PI_PROJECT) tensors[op.project.linear.weight].flags = whole;
    const pi_feed_forward& network = op.feed_forward;
    if (op.kind == PI_EXPERTS && !may_pick) {
      tensors[network.gate.weight].flags = tensors[network.down.weight].flags = whole;
      if (network.gate_activation != PI_RELU) tensors[network.up.weight].flags = whole;
    }
    if (op.kind != PI_FEED_FORWARD) continue;
    if (op.inputs[1] == 0 && (network.neuron_major == 0 || !may_pick)) {
      tensors[network.gate.weight].flags = whole;
      if (network.neuron_major == 0 || network.gate.weight == 0) tensors[network.up.weight].flags = whole;
    }
    if (network.neuron_major == 0) tensors[network.down.weight].flags = whole;
  }
  // The embedding may be the output matrix too.
  for (const pi_op& op : ops) {
    if (op.kind == PI_EMBED_TOKEN) tensors[op.embed.table].flags = mapped;
  }
}

std::array<pi_id, 8> tensors_of(const pi_op& op) {
  const pi_feed_forward& network = op.feed_forward;
  switch (op.kind) {
    case PI_EMBED_TOKEN:
    case PI_EMBED_POSITION:
      return {op.embed.table};
    case PI_RMS_NORM:
    case PI_LAYER_NORM:
      return {op.norm.weight, op.norm.bias};
    case PI_PROJECT:
      return {op.project.linear.weight, op.project.linear.bias};
    case PI_ROTATE:
      return {op.rotate.frequencies};
    case PI_ATTEND:
      return {op.attend.sinks};
    case PI_FEED_FORWARD:
    case PI_EXPERTS:
      return {network.gate.weight, network.up.weight, network.down.weight, network.gate.bias,
              network.up.bias,     network.down.bias, network.gate_floors, network.yield_floors};
    default:
      return {};
  }
}

std::uint32_t split_grain(const Graph& graph, const pi_feed_forward& network) {
  std::size_t grain = 32;
  for (const pi_id id : {network.gate.bias, network.up.bias, network.down.weight}) {
    grain = std::max(grain, layout_of(static_cast<TensorType>(graph.tensors[id].type)).block_values);
  }
  return static_cast<std::uint32_t>(grain);
}

std::vector<TensorGroup> tensor_groups(const Graph& graph, const Placement& placement, Side side, Backing backing) {
  std::vector<pi_op> ops = CommandList::from(graph, placement, side, Skipping::kIdleNeurons).ops;
  if (ops.empty()) return {};
  std::vector<pi_tensor> tensors = graph.tensors;
  flag_whole_matrices(tensors, ops, backing, placement.uses_device());
  for (std::size_t i = 0; i < graph.ops.size(); ++i) {
    const pi_op& op = graph.ops[i];
    if (!is_sparse_network(op) && placement.splits(i)) {
      cut_dense_network(tensors, op.feed_forward, static_cast<std::uint32_t>(placement.hot[i].size()), side);
    }
    // The host uses these in place, so having them all is free, and a new hot set leaves its first group alone.
    if (is_sparse_network(op) && side == kHost) ops.push_back(op);
  }
  // Without predictors, a light operation may have another first reader.
  const std::vector<pi_op> unskipped = CommandList::from(graph, placement, side, Skipping::kNothing).ops;
  ops.insert(ops.end(), unskipped.begin(), unskipped.end());

  TensorGroup neurons = neuron_group(graph, placement, side);
  std::vector<TensorGroup> groups;
  while (groups.size() < (side == kDevice ? kDeviceGroups : 1)) groups.emplace_back(tensors.size());
  for (const pi_op& op : ops) {
    for (const pi_id id : tensors_of(op)) {
      if (id == 0 || (side == kDevice && neurons.tensors[id].rows != 0)) continue;
      // The device takes layers from the last one down. What the head shares with the first layer stays with the head.
      const bool is_shared = id == tensors_of(graph.ops.back())[0] || op.kind == PI_ROTATE;
      groups[is_shared ? 0 : (tensors.size() - 1 - id) * groups.size() / tensors.size()].tensors[id] = tensors[id];
    }
  }
  if (side == kDevice || !neurons.picks.empty()) groups.push_back(std::move(neurons));
  std::erase_if(groups, [](const TensorGroup& group) { return std::ranges::none_of(group.tensors, &pi_tensor::rows); });
  // A side that only attends has no tensor, but its program needs a handle.
  if (groups.empty()) groups.emplace_back(tensors.size());
  return groups;
}

}  // namespace powerinfer
