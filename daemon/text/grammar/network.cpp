#include "daemon/text/grammar/network.hpp"

namespace powerinfer::grammar {
namespace {

using NodeId = Network::NodeId;
using NodeKind = Network::Kind;

class NetworkBuilder {
 public:
  NetworkBuilder(const Rules& rules, Network& network) : rules_(rules), network_(network) {}

  NodeId build(PartId root) {
    const NodeId start = path(root, Network::kEnd);
    while (!unbuilt_.empty()) {
      const PartId rule = unbuilt_.back();
      unbuilt_.pop_back();
      if (rules_[rule].parts.empty()) continue;
      const NodeId body = path(rules_[rule].parts[0], Network::kEnd);
      network_.nodes[entries_.at(rule)].next = body;
    }
    return start;
  }

 private:
  NodeId add(Network::Node node) {
    if (network_.nodes.size() == kMaxParts) fail_as_too_large();
    network_.nodes.push_back(node);
    return static_cast<NodeId>(network_.nodes.size() - 1);
  }

  NodeId fork(NodeId first, NodeId second) { return add({.kind = NodeKind::kFork, .next = first, .other = second}); }
  NodeId either(NodeId first, NodeId second) { return first == Network::kDead ? second : fork(first, second); }

  // A call at a rule's end is a jump, which makes a loop of right recursion.
  NodeId call(PartId rule, NodeId next) {
    if (!entries_.contains(rule)) {
      entries_.emplace(rule, fork(Network::kDead, Network::kDead));
      unbuilt_.push_back(rule);
    }
    const NodeId entry = entries_.at(rule);
    return next == Network::kEnd ? fork(entry, Network::kDead) : add({NodeKind::kCall, 0, 0, next, entry});
  }

  NodeId repetition(PartId part, Range counts, NodeId next) {
    NodeId start = next;
    if (counts.last == kUnbounded) {
      start = fork(Network::kDead, next);
      const NodeId body = path(part, start);
      network_.nodes[start].next = body;
    } else {
      for (std::uint32_t count = counts.first; count < counts.last; ++count) start = fork(path(part, start), next);
    }
    if (counts.first > kMaxParts) fail_as_too_large();
    for (std::uint32_t count = 0; count < counts.first; ++count) start = path(part, start);
    return start;
  }

  // Where to begin, to match the part and then go on at `next`.
  NodeId path(PartId id, NodeId next) {
    if (++visits_ > 4 * kMaxParts) fail_as_too_large();
    const auto& [kind, parts, ranges] = rules_[id];
    NodeId start = Network::kDead;
    switch (kind) {
      case Rules::Kind::kBytes:
        for (const auto [first, last] : ranges) {
          start = either(
              start, add({NodeKind::kByte, static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(last), next}));
        }
        return start;
      case Rules::Kind::kTokens:
      case Rules::Kind::kOtherTokens:
        if (token_sets_.try_emplace(id, network_.token_sets.size()).second)
          network_.token_sets.push_back({ranges, kind == Rules::Kind::kOtherTokens});
        return add({NodeKind::kToken, 0, 0, next, token_sets_.at(id)});
      case Rules::Kind::kSequence:
        for (std::size_t i = parts.size(); i-- > 0;) next = path(parts[i], next);
        return next;
      case Rules::Kind::kChoice:
        for (const PartId part : parts) start = either(start, path(part, next));
        return start;
      case Rules::Kind::kRepeat:
        return repetition(parts[0], ranges[0], next);
      case Rules::Kind::kRule:
        break;
    }
    return call(id, next);
  }

  const Rules& rules_;
  Network& network_;
  std::map<PartId, NodeId> entries_;
  std::map<PartId, NodeId> token_sets_;
  std::vector<PartId> unbuilt_;
  std::size_t visits_ = 0;
};

void mark_dead_ends(std::vector<Network::Node>& nodes) {
  std::vector<std::vector<NodeId>> leading_to(nodes.size());
  std::vector<int> lacking(nodes.size(), 1);  // ways on that are needed, and not yet known to reach an end
  for (NodeId id = Network::kDead + 1; id < nodes.size(); ++id) {
    const Network::Node& node = nodes[id];
    leading_to[node.next].push_back(id);
    if (node.kind == NodeKind::kFork || node.kind == NodeKind::kCall) leading_to[node.other].push_back(id);
    if (node.kind == NodeKind::kCall) lacking[id] = 2;
  }
  lacking[Network::kEnd] = 0;
  for (std::vector<NodeId> reached{Network::kEnd}; !reached.empty();) {
    const NodeId id = reached.back();
    reached.pop_back();
    for (const NodeId earlier : leading_to[id]) {
      if (--lacking[earlier] == 0) reached.push_back(earlier);
    }
  }
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (lacking[id] > 0) nodes[id].kind = NodeKind::kDead;
  }
}

}  // namespace

Network::Network(const Rules& rules, PartId root) : start(NetworkBuilder(rules, *this).build(root)) {
  mark_dead_ends(nodes);
}

}  // namespace powerinfer::grammar
