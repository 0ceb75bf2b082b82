#include "daemon/engine/division.hpp"

#include <algorithm>
#include <map>

namespace powerinfer {
namespace {

struct Node {
  pi_op op;
  Side side = kHost;
  bool is_half = false;  // of a network that both sides compute
};

// A split network becomes its cold half, its hot half and their sum. The sum waits for the other side, so it comes as
// late as it can: meanwhile the device may compute a shared expert.
std::vector<Node> nodes_of(CommandList& whole, const Graph& graph, const Placement& placement) {
  std::vector<std::size_t> recorded_at(whole.buffer_widths.size());
  for (std::size_t i = 0; i < graph.ops.size(); ++i) recorded_at[graph.ops[i].result] = i;
  std::vector<Node> nodes;
  std::map<pi_id, Node> sums;
  for (const pi_op& op : whole.ops) {
    for (const pi_id input : op.inputs) {
      if (const auto sum = sums.extract(input)) nodes.push_back(sum.mapped());
    }
    const std::size_t index = recorded_at[op.result];
    if (!is_network(op) || !placement.splits(index)) {
      nodes.push_back({op, placement.side_of(index)});
      continue;
    }
    Node sum{{.kind = PI_ADD, .outputs_only = op.outputs_only, .result = op.result, .reserved = {}}};
    for (const Side side : kSides) {
      Node& half = nodes.emplace_back(Node{op, side, true});
      half.op.result = sum.op.inputs[side] = static_cast<pi_id>(whole.buffer_widths.size());
      if (side == kHost && op.kind == PI_FEED_FORWARD) half.op.feed_forward.down.bias = 0;
      whole.buffer_widths.push_back(whole.buffer_widths[op.result]);
    }
    sums.emplace(op.result, sum);
  }
  return nodes;
}

// A light operation goes to its first reader, which keeps the residual stream on the device when only a network is on
// the host. Rows are dropped before they travel.
void place_light_operations(std::vector<Node>& nodes, std::size_t value_count) {
  Side latest = kHost;
  for (Node& node : nodes) {
    if (!is_placed(node.op)) node.side = latest;
    if (!node.is_half) latest = node.side;
  }
  std::vector<const Node*> first_readers(value_count);
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++ 12's views::reverse
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const Node* reader = first_readers[node->op.result];
    if (!is_placed(node->op) && reader != nullptr) node->side = reader->side;
    if (node->is_half) continue;
    for (const pi_id input : node->op.inputs) first_readers[input] = &*node;
  }
  std::vector<Side> writers(value_count);
  for (Node& node : nodes) {
    if (node.op.kind == PI_KEEP_OUTPUTS) node.side = writers[node.op.inputs[0]];
    writers[node.op.result] = node.side;
  }
}

// Where a network does not read its layer's attention, as in falcon, the host computes it while the device attends.
void start_host_networks_early(std::vector<Node>& nodes, std::size_t value_count) {
  auto layer = nodes.begin();
  for (auto network = nodes.begin(); network != nodes.end(); ++network) {
    if (!is_network(network->op)) continue;
    if (network->side == kHost) {
      std::vector<bool> needed(value_count);
      needed[network->op.result] = true;
      std::for_each(std::make_reverse_iterator(network + 1), std::make_reverse_iterator(layer), [&](const Node& node) {
        for (const pi_id input : node.op.inputs) needed[input] = needed[input] || needed[node.op.result];
      });
      std::stable_partition(layer, network + 1, [&](const Node& node) { return needed[node.op.result]; });
    }
    layer = network + 1;
  }
}

std::vector<pi_op> ops_with_messages(const std::vector<Node>& nodes, std::size_t value_count, Side side) {
  std::vector<const Node*> writers(value_count);
  std::vector<bool> sent(value_count);
  std::vector<pi_op> ops;
  std::uint32_t messages = 0;
  std::uint32_t attention_layers = 0;
  for (const Node& node : nodes) {
    for (const pi_id input : node.op.inputs) {
      // Both halves have their inputs before either starts, or they would not run at the same time.
      if (input == 0 || sent[input] || (writers[input]->side == node.side && !node.is_half)) continue;
      sent[input] = true;
      const bool sends = writers[input]->side == side;
      pi_op& message = ops.emplace_back(pi_op{.kind = sends ? PI_SEND : PI_RECEIVE, .reserved = {}});
      message.outputs_only = writers[input]->op.outputs_only;
      (sends ? message.inputs[0] : message.result) = input;
      message.message.number = messages++;
    }
    writers[node.op.result] = &node;
    if (node.side != side) continue;
    pi_op& op = ops.emplace_back(node.op);
    if (op.kind == PI_ATTEND) op.attend.layer = attention_layers++;
  }
  return ops;
}

}  // namespace

CommandList divide(CommandList whole, const Graph& graph, const Placement& placement, Side side) {
  if (!placement.uses_device()) return side == kHost ? whole : CommandList{{}, whole.buffer_widths};
  std::vector<Node> nodes = nodes_of(whole, graph, placement);
  const std::size_t value_count = whole.buffer_widths.size();
  place_light_operations(nodes, value_count);
  start_host_networks_early(nodes, value_count);
  whole.ops = ops_with_messages(nodes, value_count, side);
  return whole;
}

}  // namespace powerinfer
