// What a prepared file adds to a layer.
#include <powerinfer_allowance.h>

#include <algorithm>
#include <cmath>

#include "daemon/model/prepared.hpp"
#include "daemon/model/recorder.hpp"
#include "protocol/error.hpp"

namespace powerinfer {

Recorder::Value Recorder::estimate(Value x, Layer layer) {
  if (const std::string name = layer + prepared::kSigns; has(name)) {
    pi_tensor signs = catalog_.take(name + ".weight", pi_row_data_bytes(PI_SIGNS, width_of(x)), dimensions_.neurons);
    if (static_cast<TensorType>(signs.type) != TensorType::kI8 || width_of(x) % 32 != 0) {
      fail(ErrorKind::kBadModel, "tensor {}.weight does not hold signs; prepare the model again", name);
    }
    signs.type = PI_SIGNS;
    signs.columns = width_of(x);
    return project(x, {add_tensor(signs), take_bias(name, dimensions_.neurons)});
  }
  if (!has(layer + prepared::kBasis)) return {};
  const std::uint32_t rank = catalog_.rows((layer + prepared::kBasis) + ".weight");
  const Value hidden = project(x, take_linear(layer + prepared::kBasis, width_of(x), rank));
  return project(hidden, take_linear(layer + prepared::kEstimate, rank, dimensions_.neurons));
}

pi_id Recorder::take_floors(const std::string& name) {
  return has(name) ? add_tensor(catalog_.take(name + ".weight", dimensions_.neurons, 1)) : 0;
}

float Recorder::of_layer(const char* key, Layer layer) const {
  const Metadata::Reals* values = keys_.metadata().reals(key);
  if (values == nullptr || values->size() != dimensions_.layers || !(std::abs((*values)[layer.number]) < 1e30)) {
    fail(ErrorKind::kBadModel, "{} lacks a finite number for each layer; prepare the model again", key);
  }
  return static_cast<float>((*values)[layer.number]);
}

void Recorder::take_profile(const std::string& name) {
  graph_.profile.emplace_back();
  if (!has(name)) return;
  const pi_tensor tensor = catalog_.take(name + ".weight", dimensions_.neurons, 1);
  const std::span shares(static_cast<const float*>(tensor.data), tensor.columns);
  if (tensor.type != PI_F32 || !std::ranges::all_of(shares, [](float share) { return share >= 0 && share <= 1; })) {
    fail(ErrorKind::kBadModel, "tensor {}.weight must hold F32 shares from 0 to 1; prepare the model again", name);
  }
  graph_.profile.back() = shares;
}

void Recorder::add_prepared_parts(pi_feed_forward& network, Layer layer) {
  network.score_threshold = of_layer(prepared::kThresholdsKey, layer);
  if (network.gate.weight != 0) network.gate_floors = take_floors(layer + prepared::kGateFloors);
  network.yield_floors = take_floors(layer + prepared::kYieldFloors);
  graph_.margins.push_back(
      {std::abs(of_layer(prepared::kMarginStepsKey, layer)), of_layer(prepared::kRecallsKey, layer)});
  take_profile(layer + prepared::kProfile);
}

}  // namespace powerinfer
