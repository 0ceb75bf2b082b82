#include "daemon/prepare/checkpoint.hpp"

#include <algorithm>
#include <cstring>

#include "daemon/model/graph.hpp"
#include "daemon/prepare/job_steps.hpp"
#include "daemon/prepare/safetensors.hpp"
#include "daemon/text/hf_vocabulary.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr const char* kHeadTensor = "lm_head.weight";

// A model that was saved without its head lacks the prefix, and one with vision has two, in either order.
std::string_view short_name(std::string_view name) {
  for (const std::string_view prefix : {"transformer.", "language_model.", "model.", "language_model."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

// Masks and frequencies follow from the config.
CheckpointTensors weights_by_short_name(const CheckpointTensors& tensors, const Blueprint& blueprint) {
  CheckpointTensors weights;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) {
      continue;
    }
    const std::string_view key = short_name(name);
    if (std::ranges::any_of(blueprint.left_out, [&](const std::string& start) { return key.starts_with(start); }))
      continue;
    if (!weights.emplace(key, tensor).second) {
      fail(ErrorKind::kBadModel, "the checkpoint has {} under two names; export it again", name);
    }
  }
  return weights;
}

bool same_weights(const SourceModel& model, const Tensor& a, const Tensor& b, const JobControl& control) {
  constexpr std::size_t kPiece = 8 << 20;
  if (a.type != b.type) return false;
  for (std::size_t at = 0; at < a.data.size(); at += kPiece) {
    if (std::memcmp(&a.data[at], &b.data[at], std::min(kPiece, a.data.size() - at)) != 0) return false;
    model.check_and_release_pages();
    stop_if_cancelled(control);
  }
  return true;
}

// A tied pair may be saved under either name or both. Like transformers, we untie a pair that differs.
void bind_tensors(const Blueprint& blueprint, CheckpointTensors weights, SourceModel& model,
                  const JobControl& control) {
  const TensorRule& embedding = blueprint.rules.front();
  const bool has_head = weights.contains(kHeadTensor);
  if (blueprint.tied && has_head) weights.try_emplace(embedding.source, weights.at(kHeadTensor));
  TensorBinder binder(std::move(weights));
  for (const TensorRule& rule : blueprint.rules) model.tensors.push_back(binder.bind(rule));
  if (!blueprint.tied || has_head) {
    SourceTensor output = binder.bind({kHeadTensor, "output.weight", embedding.shape});
    if (!blueprint.tied || !same_weights(model, output, model.tensors.front(), control)) {
      model.tensors.push_back(std::move(output));
    }
  }
  if (const std::string name = binder.leftover(); !name.empty()) {
    fail(ErrorKind::kUnsupportedModel,
         "the checkpoint has the tensor {}, which a {} with this config.json has no use for; choose another model",
         name, blueprint.architecture);
  }
}

// Better to refuse now than to convert the weights of a model that cannot load.
void require_loadable(const SourceModel& model) {
  try {
    record_graph({.metadata = model.metadata, .tensors = {model.tensors.begin(), model.tensors.end()}});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    fail(error.kind(), "config.json describes a model that could not be loaded ({}); correct the file",
         message.substr(0, message.rfind(';')));
  }
}

}  // namespace

Blueprint read_blueprint(const InputPath& folder) {
  return make_blueprint(CheckpointConfig(read_json_object(folder / kCheckpointConfigFile)));
}

SourceModel open_checkpoint(const InputPath& folder, const std::string& name, const JobControl& control) {
  const Blueprint blueprint = read_blueprint(folder);
  SourceModel model{blueprint.metadata};
  bind_tensors(blueprint, weights_by_short_name(map_checkpoint(folder, model), blueprint), model, control);
  for (const auto& [target, values] : blueprint.vectors) {
    const std::span<const float> kept = model.derived.emplace_back(values);
    model.tensors.push_back({{target, TensorType::kF32, {kept.size()}, std::as_bytes(kept)}});
  }
  model.metadata.set_string("general.name", name);
  add_vocabulary(folder, blueprint.vocabulary, model.metadata);
  require_loadable(model);
  model.other_programs_warnings = blueprint.other_programs_warnings;
  for (const std::string& warning : blueprint.warnings) send_warning(control, warning);
  return model;
}

}  // namespace powerinfer
