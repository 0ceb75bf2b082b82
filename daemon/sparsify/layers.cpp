#include "daemon/sparsify/layers.hpp"

#include <algorithm>

#include "daemon/prepare/job_steps.hpp"

namespace powerinfer::sparsify {
namespace {

constexpr std::size_t kTokensPerAuditedRow = 16;

template <class Ops>
auto first_of(pi_op_kind kind, Ops first, Ops last) {
  return std::ranges::find(first, last, std::uint32_t{kind}, &pi_op::kind);
}

// The first layer starts with a norm, and each ends with the first sum after its network.
std::size_t start_of_layer(const Graph& graph, std::size_t layer) {
  const auto is_norm = [](const pi_op& op) { return op.kind == PI_RMS_NORM || op.kind == PI_LAYER_NORM; };
  auto at = std::ranges::find_if(graph.ops, is_norm);
  for (; layer > 0; --layer) at = first_of(PI_ADD, first_of(PI_FEED_FORWARD, at, graph.ops.end()), graph.ops.end()) + 1;
  return at - graph.ops.begin();
}

std::span<const pi_op> ops_of_layer(const Graph& graph, std::size_t layer) {
  return std::span(graph.ops).first(start_of_layer(graph, layer + 1)).subspan(start_of_layer(graph, layer));
}

}  // namespace

std::span<const pi_op> ops_of_head(const Graph& graph) {
  return std::span(graph.ops).subspan(start_of_layer(graph, graph.dimensions.layers));
}

const pi_op& network_of_layer(const Graph& graph, std::size_t layer) {
  const std::span ops = ops_of_layer(graph, layer);
  return *first_of(PI_FEED_FORWARD, ops.begin(), ops.end());
}

float Observation::squared_gain(std::size_t token) const {
  const float given = squared_length(results[token]);
  return given > 0 ? squared_length(additions[token]) / given : 1;
}

Rows embed(const Workbench& bench, const Graph& graph, const Texts& texts) {
  const auto ops = std::span(graph.ops).first(start_of_layer(graph, 0));
  Fragment embedding(bench, graph, ops, {}, {ops.back().result}, texts.longest());
  Rows stream(texts.rows(), graph.dimensions.width);
  for (const Window& window : texts.windows) embedding.run(window.tokens, {}, {stream[window.first_row].data()});
  return stream;
}

std::vector<float> LayerCounts::shares() const {
  std::vector<float> result;
  result.reserve(fired.size());
  for (const std::uint32_t count : fired) result.push_back(static_cast<float>(count) / static_cast<float>(tokens));
  return result;
}

double LayerCounts::recall() const {
  return audit_missed == 0 ? 1 : static_cast<double>(audit_found) / static_cast<double>(audit_found + audit_missed);
}

LayerCounts run_layer(const Workbench& bench, const Graph& graph, std::size_t layer, const Texts& texts,
                      const std::vector<Rows*>& streams, const Observer& observer) {
  const std::span recorded = ops_of_layer(graph, layer);
  std::vector<pi_op> ops(recorded.begin(), recorded.end());
  std::vector<pi_id> outputs{ops.back().result};
  Observation seen;
  std::vector<float*> destinations{nullptr};
  const auto observe = [&](pi_id value, Rows& rows) {
    rows = Rows(texts.longest(), graph.value_widths[value]);
    outputs.push_back(value);
    destinations.push_back(rows.values.data());
  };
  if (observer) {
    pi_op& network = *first_of(PI_FEED_FORWARD, ops.begin(), ops.end());
    observe(network.inputs[0], seen.inputs);
    observe(network.result, seen.results);
    observe(ops.back().inputs[1], seen.additions);
    if (network.inputs[1] != 0) observe(std::exchange(network.inputs[1], 0), seen.scores);
  }
  Fragment fragment(bench, graph, ops, {ops.front().inputs[0]}, outputs, texts.longest());
  LayerCounts counts{std::vector<std::uint32_t>(graph.dimensions.neurons)};
  std::vector<std::uint32_t> unprofiled = counts.fired;
  for (Rows* stream : streams) {
    for (const Window& window : texts.windows) {
      destinations[0] = (*stream)[window.first_row].data();
      const pi_work work =
          fragment.run(window.tokens, {destinations[0]}, destinations, window.tokens.size() / kTokensPerAuditedRow);
      fragment.add_activations(window.is_profiled ? counts.fired : unprofiled);
      counts.tokens += window.is_profiled ? window.tokens.size() : 0;
      counts.audit_found += work.audit_found;
      counts.audit_missed += work.audit_missed;
      if (observer) observer(window, seen);
    }
  }
  bench.release_pages();
  return counts;
}

Pass run_layers(const Workbench& bench, const Graph& graph, const Texts& texts, const std::string& stage) {
  StageMeter meter(bench.control, stage, graph.dimensions.layers, 0, "layers");
  Pass pass{embed(bench, graph, texts)};
  for (std::size_t layer = 0; layer < graph.dimensions.layers; ++layer) {
    pass.layers.push_back(run_layer(bench, graph, layer, texts, {&pass.stream}));
    meter.advance(1);
  }
  return pass;
}

}  // namespace powerinfer::sparsify
