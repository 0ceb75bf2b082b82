#include "daemon/sparsify/working_model.hpp"

#include <algorithm>

#include "daemon/model/prepared.hpp"
#include "daemon/prepare/encode_model.hpp"
#include "daemon/prepare/encode_tensor.hpp"
#include "daemon/sparsify/floors.hpp"

namespace powerinfer::sparsify {
namespace {

bool has_part(const Tensor& tensor, std::string_view part) { return tensor.name.find(part) != std::string::npos; }
bool is_published(const Tensor& tensor) { return has_part(tensor, ".fc1.") || has_part(tensor, ".fc2."); }

// Predictors are published in F32, which is more than they need beside narrower weights.
std::vector<TensorInfo> kept_types(const SourceModel& source) {
  const auto up = std::ranges::find(source.tensors, "blk.0.ffn_up.weight", &Tensor::name);
  std::vector<TensorInfo> infos;
  for (const Tensor& tensor : source.tensors) {
    const bool is_wide_predictor = is_published(tensor) && tensor.type == TensorType::kF32;
    infos.push_back({tensor.name, is_wide_predictor ? fitting_type(tensor, up->type) : tensor.type});
  }
  return infos;
}

std::uint64_t bytes_as(const Tensor& tensor, TensorType type) {
  return bytes_of(type, tensor.rows() * tensor.columns());
}

}  // namespace

void Assembly::add_vector(std::string name, std::vector<float> values) {
  const std::span<const float> kept = vectors.emplace_back(std::move(values));
  gguf.tensors.push_back({std::move(name), TensorType::kF32, {kept.size()}, std::as_bytes(kept)});
}

std::string layer_name(std::size_t layer) { return "blk." + std::to_string(layer) + "."; }

WorkingModel::WorkingModel(const Workbench& bench, std::optional<TensorType> type) : bench_(bench) {
  const SourceModel& source = bench.source;
  std::vector<TensorInfo> infos = type ? choose_types(source, *type, bench.control) : kept_types(source);
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < infos.size(); ++i) {
    if (source.tensors[i].rows() == 1) infos[i].type = TensorType::kF32;
    total += bytes_as(source.tensors[i], infos[i].type);
  }
  StageMeter meter(bench.control, "converting", total);
  dense_.gguf.metadata = source.metadata;
  if (type) record_file_type(dense_.gguf.metadata, *type);
  for (std::size_t i = 0; i < infos.size(); ++i) {
    const SourceTensor& tensor = source.tensors[i];
    (is_published(tensor) ? published_tensors_ : dense_.gguf.tensors)
        .push_back(converted(tensor, infos[i].type, meter));
  }
  turn_down(std::nullopt);
  if (source.sparse) {
    dense_ = assemble(Plan(turned().dimensions.layers));
  } else {
    dense_.graph = record_graph(dense_.gguf);
  }
}

Tensor WorkingModel::converted(const SourceTensor& tensor, TensorType type, StageMeter& meter) const {
  Tensor result{tensor.name, type, tensor.rows() == 1 ? std::vector{tensor.columns()} : tensor.shape, tensor.data};
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(tensor.data.data()) % sizeof(float) == 0;
  if (type == tensor.type && !tensor.transposed && !tensor.row_order && !tensor.make_row && is_aligned) {
    meter.advance(tensor.data.size());
    return result;
  }
  encode_tensor(tensor, type, bench_.control.threads, [&](std::span<const std::byte> piece) {
    bench_.scratch.append(piece);
    meter.advance(piece.size());
  });
  result.data = bench_.scratch.seal();
  bench_.release_pages();
  return result;
}

// From the source, so that its values are rounded once.
void WorkingModel::turn_down(std::optional<TensorType> type) {
  turned_tensors_ = dense_.gguf.tensors;
  std::vector<std::pair<Tensor*, SourceTensor>> turns;
  std::uint64_t total = 0;
  for (Tensor& tensor : turned_tensors_) {
    if (!has_part(tensor, ".ffn_down.")) continue;
    SourceTensor source = *std::ranges::find(bench_.source.tensors, tensor.name, &Tensor::name);
    tensor.name.insert(tensor.name.rfind('.'), "_t");
    if (!tensor.name.ends_with(".weight")) continue;
    turns_exactly_ = turns_exactly_ && !is_quantised(tensor.type);
    source.name = tensor.name;
    source.shape = {tensor.rows(), tensor.columns()};
    source.transposed = !source.transposed;
    tensor.type = fitting_type(source, type.value_or(tensor.type));
    total += bytes_as(source, tensor.type);
    turns.emplace_back(&tensor, std::move(source));
  }
  if (!turns.empty()) {
    StageMeter meter(bench_.control, "giving each neuron its rows", total);
    for (const auto& [tensor, source] : turns) *tensor = converted(source, tensor->type, meter);
  }
  turned_ = assemble(Plan(ArchitectureKeys(dense_.gguf.metadata).size("block_count")));
}

bool WorkingModel::refine_down() {
  const auto is_coarse = [](const Tensor& tensor) {
    return has_part(tensor, ".ffn_down_t.") && is_quantised(tensor.type) && tensor.type != TensorType::kQ8_0;
  };
  if (turns_exactly_ || std::ranges::none_of(turned_tensors_, is_coarse)) return false;
  turn_down(TensorType::kQ8_0);
  return true;
}

std::optional<Published> WorkingModel::published(std::size_t layer) const {
  const std::string prefix = layer_name(layer);
  Published result{{.kind = "published"},
                   static_cast<float>(bench_.source.metadata.real("powerinfer.sparse_threshold").value_or(0))};
  for (const Tensor& tensor : published_tensors_) {
    if (tensor.name.starts_with(prefix)) result.predictor.tensors.emplace_back(tensor).name.erase(0, prefix.size());
  }
  return result.predictor.tensors.empty() ? std::nullopt : std::optional(result);
}

Assembly WorkingModel::assemble(const Plan& plan, std::span<const LayerStudy> layers) const {
  Assembly assembly;
  assembly.gguf = {.sparse = true, .metadata = dense_.gguf.metadata, .tensors = turned_tensors_, .prepared = true};
  Metadata::Reals thresholds, steps;
  for (std::size_t layer = 0; layer < plan.size(); ++layer) {
    const Choice& choice = plan[layer];
    const std::string prefix = layer_name(layer);
    thresholds.push_back(choice.score_threshold);
    steps.push_back(choice.predictor ? choice.predictor->margin_step : 0);
    if (choice.predictor) {
      for (const Tensor& tensor : choice.predictor->tensors)
        assembly.gguf.tensors.emplace_back(tensor).name.insert(0, prefix);
    }
    if (choice.gate_cut != 0)
      assembly.add_vector(prefix + prepared::kGateFloors + ".weight",
                          floors_for(choice.gate_cut, layers[layer].gate_weights));
    if (choice.yield_cut != 0)
      assembly.add_vector(prefix + prepared::kYieldFloors + ".weight",
                          floors_for(choice.yield_cut, layers[layer].yield_weights));
  }
  assembly.gguf.metadata.set_reals(prepared::kThresholdsKey, std::move(thresholds));
  assembly.gguf.metadata.set_reals(prepared::kMarginStepsKey, std::move(steps));
  assembly.gguf.metadata.set_reals(prepared::kRecallsKey, Metadata::Reals(plan.size(), 1));
  assembly.graph = record_graph(assembly.gguf);
  return assembly;
}

}  // namespace powerinfer::sparsify
