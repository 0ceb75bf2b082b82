#pragma once

#include "daemon/prepare/blueprint.hpp"
#include "daemon/prepare/families/settings.hpp"

namespace powerinfer::families {

// Adds the rules for the modules under one pair of prefixes.
struct ModuleRules {
  Blueprint& blueprint;
  std::string source, target;
  bool biased = false;                 // of matrices
  Storage matrices = Storage::kPlain;  // or kTransposed
  Storage norms = Storage::kPlain;     // or kLessOne

  ModuleRules layer(std::string_view source_prefix, std::uint32_t index) const;
  ModuleRules with_bias(bool has_bias) const;

  // The names are whole but for the prefixes.
  TensorRule& add(std::string_view from, std::string_view to, std::vector<std::uint64_t> shape,
                  Storage storage = Storage::kPlain) const;
  // In the rest, a name stands for NAME.weight and perhaps NAME.bias.
  void table(std::string_view from, std::string_view to, std::uint64_t rows) const;
  void rms_norm(std::string_view from, std::string_view to) const;
  void layer_norm(std::string_view from, std::string_view to) const;
  void linear(std::string_view from, std::string_view to, std::uint64_t inputs, std::uint64_t outputs,
              const RowOrder& order = {}) const;

  // These are under the names that Llama's descendants share.

  // Adds the embedding and the last norm, and returns the layers.
  std::vector<ModuleRules> decoder(const ModelSizes& sizes) const;
  // The norm before it, and its four matrices. Queries, keys and values have biases if `biased`.
  void attention(const ModelSizes& sizes, bool output_bias, const RowOrder& rotary = {}) const;
  void head_norms(const ModelSizes& sizes) const;
  // `suffix` follows ffn_gate, ffn_up and ffn_down.
  void gated_network(std::uint64_t neurons, std::string_view module = "mlp", std::string_view suffix = "") const;

  struct MixtureNames {
    std::string_view module, router, gate, up, down;
  };
  void mixture(const ModelSizes& sizes, const MixtureNames& names) const;
};

}  // namespace powerinfer::families
