#include "daemon/model/ollama/layout.hpp"

#include <algorithm>
#include <ollama_templates.hpp>
#include <utility>

namespace powerinfer::ollama {
namespace {

constexpr const char* kChatTemplate = "tokenizer.chat_template";

std::vector<std::string> keys_starting(const Metadata& metadata, std::string_view start) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with(start)) keys.push_back(key);
  }
  return keys;
}

void rename_keys(Metadata& metadata, std::string_view start, const std::string& new_start) {
  for (const std::string& key : keys_starting(metadata, start)) {
    metadata.set(new_start + key.substr(start.size()), metadata.entries().at(key));
    metadata.erase(key);
  }
}

bool drop_image_encoder(Gguf& gguf) {
  std::size_t dropped = std::erase_if(gguf.tensors, [](const Tensor& tensor) {
    return tensor.name.starts_with("v.") || tensor.name.starts_with("mm.");
  });
  for (const char* start : {"gemma3.vision.", "gemma3.mm."}) {
    for (const std::string& key : keys_starting(gguf.metadata, start)) {
      gguf.metadata.erase(key);
      ++dropped;
    }
  }
  return dropped != 0;
}

// The token that stands for an image comes last, and has no embedding.
void drop_image_token(Gguf& gguf) {
  const Metadata::Strings* tokens = gguf.metadata.strings("tokenizer.ggml.tokens");
  const auto embedding = std::ranges::find(gguf.tensors, "token_embd.weight", &Tensor::name);
  if (tokens == nullptr || embedding == gguf.tensors.end() || tokens->size() != embedding->rows() + 1) return;
  for (const char* key : {"tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"}) {
    if (!gguf.metadata.contains(key)) continue;
    Metadata::Value list = gguf.metadata.entries().at(key);
    std::visit([&](auto& items) { items.resize(std::min<std::size_t>(items.size(), embedding->rows())); }, list.items);
    gguf.metadata.set(key, std::move(list));
  }
}

void adopt_gemma3(Gguf& gguf) {
  Metadata& metadata = gguf.metadata;
  const bool had_encoder = drop_image_encoder(gguf);
  if (!had_encoder && !metadata.contains("gemma3.rope.local.freq_base")) return;
  drop_image_token(gguf);
  rename_keys(metadata, "gemma3.rope.global.freq_base", "gemma3.rope.freq_base");
  rename_keys(metadata, "gemma3.rope.local.freq_base", "gemma3.rope.freq_base_swa");
  for (const auto& [key, value] :
       {std::pair{"gemma3.rope.freq_base", 1e6}, std::pair{"gemma3.attention.layer_norm_rms_epsilon", 1e-6}}) {
    if (!metadata.contains(key)) metadata.set_real(key, value);
  }
  // Other makers' models borrow the architecture, without its windows.
  if (metadata.integer("gemma3.attention.sliding_window") >= metadata.integer("gemma3.context_length")) return;

  // No Gemma 3 has a cap, but early files state Gemma 2's. The models from 4B up, which can see, stretch positions.
  metadata.erase("gemma3.final_logit_softcapping");
  const std::int64_t layers = metadata.integer("gemma3.block_count").value_or(0);
  const bool is_stretched = had_encoder || layers == 34 || layers == 48 || layers == 62;
  if (is_stretched && metadata.string("gemma3.rope.scaling.type") != "yarn") {
    metadata.set_string("gemma3.rope.scaling.type", "linear");
    metadata.set_real("gemma3.rope.scaling.factor", 8);
  }
  // Ollama merges by score, and puts no space before a text.
  if (metadata.string("tokenizer.ggml.model") == "llama") metadata.erase("tokenizer.ggml.merges");
  if (!metadata.contains("tokenizer.ggml.add_space_prefix"))
    metadata.set_flag("tokenizer.ggml.add_space_prefix", false);
  if (!metadata.contains(kChatTemplate)) metadata.set_string(kChatTemplate, std::string(kGemma3Template));
}

void adopt_gpt_oss(Gguf& gguf) {
  constexpr std::pair<std::string_view, std::string_view> kEndings[] = {
      {".attn_out.weight", ".attn_output.weight"},
      {".attn_out.bias", ".attn_output.bias"},
      {".attn_sinks", ".attn_sinks.weight"},
      {".ffn_norm.weight", ".post_attention_norm.weight"}};
  for (Tensor& tensor : gguf.tensors) {
    for (const auto& [theirs, usual] : kEndings) {
      if (tensor.name.ends_with(theirs)) tensor.name.replace(tensor.name.size() - theirs.size(), theirs.size(), usual);
    }
  }
  Metadata& metadata = gguf.metadata;
  metadata.set_string("general.architecture", "gpt-oss");
  rename_keys(metadata, "gptoss.", "gpt-oss.");
  if (!metadata.contains("gpt-oss.rope.scaling.type")) metadata.set_string("gpt-oss.rope.scaling.type", "yarn");
  if (!metadata.contains(kChatTemplate)) metadata.set_string(kChatTemplate, std::string(kHarmonyTemplate));
}

}  // namespace

std::string_view usual_architecture(std::string_view name) { return name == "gptoss" ? "gpt-oss" : name; }

void to_usual_layout(Gguf& gguf) {
  const std::optional<std::string> architecture = gguf.metadata.string("general.architecture");
  if (architecture == "gemma3") adopt_gemma3(gguf);
  if (architecture == "gptoss") adopt_gpt_oss(gguf);
}

}  // namespace powerinfer::ollama
