#include "tests/prepare/fixtures.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "daemon/prepare/quantize.hpp"

namespace powerinfer::testing {
namespace {

// Every byte as GPT-2 spells it, one merge, and an end of text.
std::string tiny_tokenizer_json() {
  Json::Object vocab;
  for (int byte = 0, next_stand_in = 256; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
    const int code = printable ? byte : next_stand_in++;
    const std::string two_bytes{static_cast<char>(0xC0 | (code >> 6)), static_cast<char>(0x80 | (code & 63))};
    vocab.emplace_back(code < 128 ? std::string(1, static_cast<char>(code)) : two_bytes, byte);
  }
  vocab.emplace_back("ab", 256);
  vocab.emplace_back("<|endoftext|>", 257);
  return fmt::format(R"({{"added_tokens": [{{"id": 257, "content": "<|endoftext|>", "special": true}}],
    "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false}}, "decoder": {{"type": "ByteLevel"}},
    "model": {{"type": "BPE", "merges": ["a b"], "vocab": {}}}}})",
                     Json(vocab).dump());
}

std::string safetensors_bytes(const std::map<std::string, TinyCheckpoint::Weights>& tensors) {
  Json header = Json::Object{{"__metadata__", Json::Object{{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, weights] : tensors) {
    const TensorType type = parse_type(weights.dtype).value_or(TensorType::kF32);
    std::string bytes(bytes_of(type, weights.values.size()), '\0');
    if (type == TensorType::kF32) {
      std::copy_n(reinterpret_cast<const char*>(weights.values.data()), bytes.size(), bytes.data());
    } else {
      encode_row(type, weights.values, std::as_writable_bytes(std::span(bytes)));
    }
    header.set(name, Json::Object{{"dtype", weights.dtype},
                                  {"shape", Json::array_of(weights.shape)},
                                  {"data_offsets", Json::Array{data.size(), data.size() + bytes.size()}}});
    data += bytes;
  }
  std::string text = header.dump();
  if (text.size() % 2 == 0) text += ' ';  // the format lets tensors lie at odd addresses
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

}  // namespace

std::vector<float> seeded_weights(std::size_t count, unsigned seed) {
  std::minstd_rand random(seed + 1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

double relative_error(const std::vector<float>& exact, const std::vector<float>& near) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double miss = double{exact[i]} - near.at(i);
    error += miss * miss;
    size += double{exact[i]} * exact[i];
  }
  return std::sqrt(error / size);
}

Names names_of(const std::vector<StoredModel>& models) {
  Names names;
  for (const StoredModel& model : models) names.push_back(model.name);
  return names;
}

std::string gguf_bytes(const std::vector<FloatTensor>& tensors, Metadata metadata, const std::string& architecture) {
  const TemporaryFolder folder;
  metadata.set_string("general.architecture", architecture);
  write_gguf(folder / "file", metadata, tensors);
  return read_file(folder / "file");
}

LoadedGguf::LoadedGguf(const std::filesystem::path& path)
    : bytes(read_file(path)), gguf(parse_gguf(std::as_bytes(std::span(bytes)))) {}

bool LoadedGguf::has(std::string_view name) const { return std::ranges::count(gguf.tensors, name, &Tensor::name) > 0; }

const Tensor& LoadedGguf::tensor(std::string_view name) const {
  if (!has(name)) throw std::runtime_error(fmt::format("there is no tensor {}", name));
  return *std::ranges::find(gguf.tensors, name, &Tensor::name);
}

std::vector<float> LoadedGguf::values(std::string_view name) const {
  const Tensor& found = tensor(name);
  std::vector<float> decoded(found.columns() * found.rows());
  decode_row(found.type, found.data, decoded);
  return decoded;
}

void TinyCheckpoint::add(const std::string& name, const Shape& shape) {
  const auto seed = static_cast<unsigned>(tensors.size());
  tensors[name] = {shape, seeded_weights(TensorInfo{.shape = shape}.values(), seed)};
}

void TinyCheckpoint::add_biased(const std::string& name, const Shape& shape) {
  add(name + ".weight", shape);
  add(name + ".bias", {shape[0]});
}

TinyCheckpoint& TinyCheckpoint::configure(std::string_view members) {
  const Json changes = Json::parse(fmt::format("{{{}}}", members));
  for (const auto& [key, value] : changes.as_object()) config.set(key, value);
  return *this;
}

TinyCheckpoint TinyCheckpoint::llama() {
  TinyCheckpoint model;
  model.configure(R"("model_type": "llama", "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1,
    "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 260, "max_position_embeddings": 128)");
  model.add("model.embed_tokens.weight", {260, 32});
  model.add("lm_head.weight", {260, 32});
  model.add("model.norm.weight", {32});
  const std::map<std::string, Shape> layer{
      {"input_layernorm", {32}},      {"self_attn.q_proj", {32, 32}}, {"self_attn.k_proj", {16, 32}},
      {"self_attn.v_proj", {16, 32}}, {"self_attn.o_proj", {32, 32}}, {"post_attention_layernorm", {32}},
      {"mlp.gate_proj", {64, 32}},    {"mlp.up_proj", {64, 32}},      {"mlp.down_proj", {32, 64}}};
  for (const auto& [name, shape] : layer) model.add("model.layers.0." + name + ".weight", shape);
  return model;
}

TinyCheckpoint TinyCheckpoint::falcon(bool grouped) {
  TinyCheckpoint model;
  model.configure(R"("model_type": "falcon", "hidden_size": 32, "ffn_hidden_size": 64, "num_hidden_layers": 1,
    "num_attention_heads": 4, "num_kv_heads": 2, "vocab_size": 260)");
  model.config.set("new_decoder_architecture", grouped);
  model.add("transformer.word_embeddings.weight", {260, 32});
  model.add_biased("transformer.ln_f", {32});
  for (const std::string& norm : grouped ? Names{"ln_attn", "ln_mlp"} : Names{"input_layernorm"}) {
    model.add_biased("transformer.h.0." + norm, {32});
  }
  model.add("transformer.h.0.self_attention.query_key_value.weight", {grouped ? 64U : 48U, 32});
  model.add("transformer.h.0.self_attention.dense.weight", {32, 32});
  model.add("transformer.h.0.mlp.dense_h_to_4h.weight", {64, 32});
  model.add("transformer.h.0.mlp.dense_4h_to_h.weight", {32, 64});
  return model;
}

TinyCheckpoint TinyCheckpoint::opt() {
  TinyCheckpoint model;
  model.configure(R"("model_type": "opt", "hidden_size": 32, "ffn_dim": 64, "num_hidden_layers": 1,
    "num_attention_heads": 4, "vocab_size": 260, "max_position_embeddings": 16)");
  model.add("model.decoder.embed_tokens.weight", {260, 32});
  model.add("model.decoder.embed_positions.weight", {18, 32});
  model.add_biased("model.decoder.final_layer_norm", {32});
  const std::map<std::string, Shape> layer{{"self_attn_layer_norm", {32}},
                                           {"self_attn.q_proj", {32, 32}},
                                           {"self_attn.k_proj", {32, 32}},
                                           {"self_attn.v_proj", {32, 32}},
                                           {"self_attn.out_proj", {32, 32}},
                                           {"final_layer_norm", {32}},
                                           {"fc1", {64, 32}},
                                           {"fc2", {32, 64}}};
  for (const auto& [name, shape] : layer) model.add_biased("model.decoder.layers.0." + name, shape);
  return model;
}

TinyCheckpoint TinyCheckpoint::gpt2() {
  TinyCheckpoint model;
  model.configure(R"("model_type": "gpt2", "n_embd": 32, "n_inner": 64, "n_layer": 1, "n_head": 4, "vocab_size": 260,
    "n_positions": 16, "activation_function": "gelu_new")");
  model.add("wte.weight", {260, 32});
  model.add("wpe.weight", {16, 32});
  model.add("h.0.attn.bias", {1, 1, 16, 16});
  for (const char* norm : {"h.0.ln_1", "h.0.ln_2", "ln_f"}) model.add_biased(norm, {32});
  const std::map<std::string, Shape> layer{
      {"attn.c_attn", {32, 96}}, {"attn.c_proj", {32, 32}}, {"mlp.c_fc", {32, 64}}, {"mlp.c_proj", {64, 32}}};
  for (const auto& [name, shape] : layer) {
    model.add("h.0." + name + ".weight", shape);
    model.add("h.0." + name + ".bias", {shape[1]});
  }
  return model;
}

void TinyCheckpoint::write(const std::filesystem::path& folder, int shards) const {
  static const std::string tokenizer = tiny_tokenizer_json();
  std::filesystem::remove_all(folder);
  write_file(folder / "config.json", config.dump());
  write_file(folder / "tokenizer.json", tokenizer);
  write_file(folder / "tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  if (shards == 1) return write_file(folder / "model.safetensors", safetensors_bytes(tensors));
  std::map<std::string, std::map<std::string, Weights>> files;
  Json::Object index;
  for (const auto& [name, weights] : tensors) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", index.size() % shards + 1, shards);
    files[file][name] = weights;
    index.emplace_back(name, file);
  }
  for (const auto& [file, content] : files) write_file(folder / file, safetensors_bytes(content));
  write_file(folder / "model.safetensors.index.json", Json(Json::Object{{"weight_map", index}}).dump());
}

}  // namespace powerinfer::testing
