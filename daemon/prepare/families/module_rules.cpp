#include "daemon/prepare/families/module_rules.hpp"

#include "protocol/error.hpp"

namespace powerinfer::families {
namespace {

std::string weight_of(std::string_view module) { return fmt::format("{}.weight", module); }
std::string bias_of(std::string_view module) { return fmt::format("{}.bias", module); }

}  // namespace

ModuleRules ModuleRules::layer(std::string_view source_prefix, std::uint32_t index) const {
  return {blueprint, fmt::format("{}{}.", source_prefix, index), fmt::format("blk.{}.", index), biased, matrices,
          norms};
}

ModuleRules ModuleRules::with_bias(bool has_bias) const {
  return {blueprint, source, target, has_bias, matrices, norms};
}

TensorRule& ModuleRules::add(std::string_view from, std::string_view to, std::vector<std::uint64_t> shape,
                             Storage storage) const {
  blueprint.rules.push_back({source + std::string(from), target + std::string(to), std::move(shape), {}, storage});
  return blueprint.rules.back();
}

void ModuleRules::table(std::string_view from, std::string_view to, std::uint64_t rows) const {
  add(weight_of(from), weight_of(to), {blueprint.width, rows});
}

void ModuleRules::rms_norm(std::string_view from, std::string_view to) const {
  add(weight_of(from), weight_of(to), {blueprint.width}, norms);
}

void ModuleRules::layer_norm(std::string_view from, std::string_view to) const {
  rms_norm(from, to);
  add(bias_of(from), bias_of(to), {blueprint.width});
}

void ModuleRules::linear(std::string_view from, std::string_view to, std::uint64_t inputs, std::uint64_t outputs,
                         const RowOrder& order) const {
  add(weight_of(from), weight_of(to), {inputs, outputs}, matrices).row_order = order;
  if (biased) add(bias_of(from), bias_of(to), {outputs}).row_order = order;
}

std::vector<ModuleRules> ModuleRules::decoder(const ModelSizes& sizes) const {
  table("embed_tokens", "token_embd", blueprint.vocabulary);
  rms_norm("norm", "output_norm");
  std::vector<ModuleRules> layers;
  while (layers.size() < sizes.layers) layers.push_back(layer("layers.", layers.size()));
  return layers;
}

void ModuleRules::attention(const ModelSizes& sizes, bool output_bias, const RowOrder& rotary) const {
  rms_norm("input_layernorm", "attn_norm");
  linear("self_attn.q_proj", "attn_q", blueprint.width, sizes.query_rows(), rotary);
  linear("self_attn.k_proj", "attn_k", blueprint.width, sizes.key_rows(), rotary);
  linear("self_attn.v_proj", "attn_v", blueprint.width, sizes.key_rows());
  with_bias(output_bias).linear("self_attn.o_proj", "attn_output", sizes.query_rows(), blueprint.width);
}

void ModuleRules::head_norms(const ModelSizes& sizes) const {
  add("self_attn.q_norm.weight", "attn_q_norm.weight", {sizes.head_size}, norms);
  add("self_attn.k_norm.weight", "attn_k_norm.weight", {sizes.head_size}, norms);
}

void ModuleRules::gated_network(std::uint64_t neurons, std::string_view module, std::string_view suffix) const {
  const auto matrix = [&](std::string_view role, std::uint64_t inputs, std::uint64_t outputs) {
    linear(fmt::format("{}.{}_proj", module, role), fmt::format("ffn_{}{}", role, suffix), inputs, outputs);
  };
  matrix("gate", blueprint.width, neurons);
  matrix("up", blueprint.width, neurons);
  matrix("down", neurons, blueprint.width);
}

void ModuleRules::mixture(const ModelSizes& sizes, const MixtureNames& names) const {
  const auto stack = [&](std::string_view from, std::string_view to, std::uint64_t inputs, std::uint64_t outputs) {
    add(fmt::format("{}.experts.#.{}.weight", names.module, from), weight_of(to), {inputs, outputs, sizes.experts},
        Storage::kEachExpert);
  };
  linear(fmt::format("{}.{}", names.module, names.router), "ffn_gate_inp", blueprint.width, sizes.experts);
  stack(names.gate, "ffn_gate_exps", blueprint.width, sizes.expert_neurons);
  stack(names.up, "ffn_up_exps", blueprint.width, sizes.expert_neurons);
  stack(names.down, "ffn_down_exps", sizes.expert_neurons, blueprint.width);
}

}  // namespace powerinfer::families
