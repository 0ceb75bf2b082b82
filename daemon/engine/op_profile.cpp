#include "daemon/engine/op_profile.hpp"

#include <algorithm>

namespace powerinfer {
namespace {

// By the matrix's number. A projection is named for what reads its result.
std::vector<std::string_view> projection_names(const Graph& graph) {
  std::vector<std::string_view> names(graph.tensors.size());
  std::vector<std::string_view> uses(graph.value_widths.size(), "attention matrices");
  uses[graph.ops.back().result] = "output matrix";
  for (std::size_t i = graph.ops.size(); i-- > 0;) {
    const pi_op& op = graph.ops[i];
    if (op.kind == PI_FEED_FORWARD) uses[op.inputs[1]] = "predictors";
    if (op.kind == PI_EXPERTS || op.kind == PI_SCALE) uses[op.inputs[1]] = "routers";
    if (op.kind != PI_PROJECT) continue;
    names[op.project.linear.weight] = uses[op.result];
    if (uses[op.result] == "predictors") uses[op.inputs[0]] = "predictors";
  }
  return names;
}

std::string_view name_of_kind(std::uint32_t kind) {
  switch (kind) {
    case PI_ATTEND:
      return "attention";
    case PI_FEED_FORWARD:
      return "gate and up";
    case PI_EXPERTS:
      return "experts";
    case PI_SEND:
    case PI_RECEIVE:
      return "messages with the GPU";
    case PI_RMS_NORM:
    case PI_LAYER_NORM:
      return "norms";
    case PI_ROTATE:
      return "rotation";
    default:
      return "embedding and sums";
  }
}

}  // namespace

void OpProfile::add_to(std::string_view name, std::uint64_t nanoseconds, std::uint64_t bytes) {
  if (nanoseconds == 0 && bytes == 0) return;
  auto row = std::ranges::find(rows_, name, &Row::name);
  if (row == rows_.end()) row = rows_.insert(row, {name});
  row->seconds += static_cast<double>(nanoseconds) * 1e-9;
  row->bytes_read += bytes;
}

void OpProfile::add(const Graph& graph, std::span<const pi_op> ops, std::span<const pi_op_cost> costs) {
  const std::vector<std::string_view> projections = projection_names(graph);
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const pi_op_cost& cost = costs[i];
    add_to(ops[i].kind == PI_PROJECT ? projections[ops[i].project.linear.weight] : name_of_kind(ops[i].kind),
           cost.nanoseconds - cost.down_nanoseconds, cost.bytes_read - cost.down_bytes_read);
    add_to("down", cost.down_nanoseconds, cost.down_bytes_read);
  }
}

}  // namespace powerinfer
