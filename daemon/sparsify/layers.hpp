#pragma once

#include <functional>

#include "daemon/sparsify/corpus.hpp"
#include "daemon/sparsify/fragment.hpp"

// A forward pass that takes every text through one layer before it reads the next. A stream is the residual stream
// between two layers, with a row for each token of the texts.
namespace powerinfer::sparsify {

// From the last layer's stream to the logits.
std::span<const pi_op> ops_of_head(const Graph& graph);
const pi_op& network_of_layer(const Graph& graph, std::size_t layer);

Rows embed(const Workbench& bench, const Graph& graph, const Texts& texts);

// What a layer's network did for the texts.
struct LayerCounts {
  std::vector<std::uint32_t> fired;  // by neuron, of the profiled tokens
  std::size_t tokens = 0;
  std::uint64_t audit_found = 0;
  std::uint64_t audit_missed = 0;

  std::vector<float> shares() const;
  double recall() const;
};

// Each has a row for each token of a window.
struct Observation {
  Rows inputs;  // of the network
  Rows scores;  // none without a predictor
  Rows results;
  Rows additions;  // to the stream: the results, after any norm or scale

  // By how much an error in the result grows on its way into the stream.
  float squared_gain(std::size_t token) const;
};
using Observer = std::function<void(const Window& window, const Observation& seen)>;

// Moves each stream past the layer. With an observer, the predictor's scores select nothing.
LayerCounts run_layer(const Workbench& bench, const Graph& graph, std::size_t layer, const Texts& texts,
                      const std::vector<Rows*>& streams, const Observer& observer = {});

struct Pass {
  Rows stream;
  std::vector<LayerCounts> layers;
};
Pass run_layers(const Workbench& bench, const Graph& graph, const Texts& texts, const std::string& stage);

}  // namespace powerinfer::sparsify
