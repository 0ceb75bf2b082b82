#include "daemon/model/graph.hpp"

#include <algorithm>
#include <array>

#include "daemon/model/architectures/architectures.hpp"
#include "daemon/model/ollama/layout.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

enum class Experts { kNever, kOptional, kAlways };

struct Architecture {
  std::string_view name;
  void (*record)(Recorder&);
  // The activations of files that do not state their own. An empty one means that the magic is not for it.
  std::string_view dense_activation;
  std::string_view sparse_activation;
  Experts experts = Experts::kNever;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"llama", record_llama, "silu", "relu", Experts::kOptional},
    {"bamboo", record_bamboo, "relu", "relu"},
    {"falcon", record_falcon, "gelu", "relu"},
    {"opt", record_opt, "relu", "relu"},
    {"gpt2", record_gpt2, "gelu_tanh", ""},
    {"qwen2", record_qwen2, "silu", ""},
    {"qwen3", record_qwen3, "silu", ""},
    {"gemma2", record_gemma2, "gelu_tanh", ""},
    {"gemma3", record_gemma3, "gelu_tanh", ""},
    {"phi3", record_phi3, "silu", ""},
    {"minicpm", record_minicpm, "silu", ""},
    {"qwen2moe", record_qwen2_moe, "silu", "", Experts::kAlways},
    {"qwen3moe", record_qwen3_moe, "silu", "", Experts::kAlways},
    {"gpt-oss", record_gpt_oss, "clamped_swish", "", Experts::kAlways},
    {"smallthinker", record_smallthinker, "relu", "", Experts::kAlways},
});

void check_experts(const Architecture& architecture, const ArchitectureKeys& keys, bool sparse) {
  const std::string& key = keys.key("expert_count");
  const bool has_experts = keys.metadata().integer(key).value_or(0) != 0;
  if (!has_experts && architecture.experts == Experts::kAlways) {
    fail(ErrorKind::kBadModel, "the key {} is missing or 0; convert or download the model again", key);
  }
  if (has_experts && (sparse || architecture.experts == Experts::kNever)) {
    fail(ErrorKind::kUnsupportedModel, "a {}{} that is a mixture of experts is not supported; use another model",
         sparse ? "sparse " : "", architecture.name);
  }
}

const Architecture& find_architecture(const std::string& name) {
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  fail(ErrorKind::kUnsupportedModel, "the architecture {:.80} is not supported; use a model of {}", name,
       known_architectures());
}

}  // namespace

bool is_known_architecture(std::string_view name) {
  return std::ranges::count(kArchitectures, ollama::usual_architecture(name), &Architecture::name) != 0;
}

std::string known_architectures() {
  std::string names;
  for (const Architecture& architecture : kArchitectures)
    names.append(names.empty() ? "" : ", ").append(architecture.name);
  return names;
}

Graph record_graph(const Gguf& gguf, std::size_t context) {
  if (gguf.tensors.empty()) {
    fail(ErrorKind::kBadModel, "it has no weights, so it can only tokenize; use the whole model");
  }
  const ArchitectureKeys keys(gguf.metadata);
  const Architecture& architecture = find_architecture(keys.architecture());
  const std::string_view usual =
      gguf.sparse && !gguf.prepared ? architecture.sparse_activation : architecture.dense_activation;
  if (usual.empty()) {
    fail(ErrorKind::kUnsupportedModel, "PowerInfer GGUF defines no sparse {}; use an ordinary GGUF file of this model",
         architecture.name);
  }
  if (gguf.prepared && !gguf.metadata.contains("powerinfer.activation")) {
    fail(ErrorKind::kBadModel, "the key powerinfer.activation is missing; prepare the model again");
  }
  check_experts(architecture, keys, gguf.sparse);
  Recorder recorder(gguf, gguf.metadata.string("powerinfer.activation").value_or(std::string(usual)), context);
  architecture.record(recorder);
  return recorder.finish();
}

}  // namespace powerinfer
