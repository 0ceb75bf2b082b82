#include <algorithm>
#include <cmath>

#include "daemon/model/graph.hpp"
#include "daemon/model/ollama/layout.hpp"
#include "daemon/model/torch_file.hpp"
#include "tests/engine/harness/tiny_model.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/files.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::fuzzing {
namespace {

template <class Items>
Items items_of(const Json& value, typename Items::value_type (*convert)(const Json&)) {
  if (!value.is_array()) return {convert(value)};
  Items items;
  for (const Json& item : value.as_array()) items.push_back(convert(item));
  return items;
}

Metadata::Value metadata_value(const Json& value) {
  const bool list = value.is_array();
  const Json& first = list && !value.as_array().empty() ? value.as_array().front() : value;
  if (first.is_bool()) return {ValueType::kBool, false, Metadata::Integers{first.as_bool() ? 1 : 0}};
  if (first.is_integer()) {
    return {ValueType::kI64, list, items_of<Metadata::Integers>(value, [](auto& item) { return item.as_integer(); })};
  }
  if (first.is_number()) {
    return {ValueType::kF64, list, items_of<Metadata::Reals>(value, [](auto& item) { return item.as_number(); })};
  }
  return {ValueType::kString, list, items_of<Metadata::Strings>(value, [](auto& item) { return item.as_string(); })};
}

// Changing bytes would hardly ever add a whole key. null removes one.
void override_keys(const Json& keys, Metadata& metadata) {
  const std::string prefix = metadata.string("general.architecture").value_or("") + '.';
  for (const auto& member : keys.as_object()) {
    for (const std::string& key : {member.first, prefix + member.first}) {
      metadata.erase(key);
      if (!member.second.is_null()) metadata.set(key, metadata_value(member.second));
    }
  }
}

void check_graph(const Graph& graph, std::span<const std::byte> file) {
  for (const pi_tensor& tensor : std::span(graph.tensors).subspan(1)) {
    if (std::ranges::any_of(graph.frequencies, [&](const auto& own) { return own->data() == tensor.data; })) continue;
    const auto* start = static_cast<const std::byte*>(tensor.data);
    require(start >= file.data() && start + std::size_t{tensor.rows} * tensor.row_bytes <= file.data() + file.size(),
            "a graph's tensors lie within the file");
  }
  require(graph.value_widths.back() == graph.dimensions.vocabulary, "there is a logit for each token");
  for (const pi_op& op : graph.ops) {
    if (op.kind != PI_ROTATE) continue;
    const pi_tensor& tensor = graph.tensors[op.rotate.frequencies];
    const std::span frequencies(static_cast<const float*>(tensor.data), tensor.columns);
    const auto is_finite = [](float value) { return std::isfinite(value); };
    require(std::ranges::all_of(frequencies, is_finite) && is_finite(op.rotate.magnitude), "rotations are finite");
  }
}

// Keys to override, and a file without its weights.
bool run_gguf(std::string_view bytes) {
  constexpr char kWeightByte = 0x3F;  // a sound number in every type
  static std::vector<char> padded(1 << 20, kWeightByte);
  const Input input(bytes);
  if (input.rest.size() > padded.size()) return false;
  accepts([&] { parse_gguf(std::as_bytes(std::span(input.rest))); });

  std::ranges::copy(input.rest, padded.begin());
  const auto file = std::as_bytes(std::span(padded));
  Gguf gguf;
  const bool parsed = accepts([&] {
    gguf = parse_gguf(file);
    override_keys(input.head, gguf.metadata);
    ollama::to_usual_layout(gguf);
  });
  const bool records = parsed && accepts([&] { check_graph(record_graph(gguf), file); });
  const bool tokenizes = parsed && accepts([&] { try_tokenizer(gguf.metadata); });
  std::fill_n(padded.begin(), input.rest.size(), kWeightByte);
  return records && tokenizes;
}

std::string without_weights(const std::string& file) {
  const auto* weights = parse_gguf(std::as_bytes(std::span(file))).tensors.front().data.data();
  return Input::of({}, std::string_view(file.data(), reinterpret_cast<const char*>(weights)));
}

Strings gguf_seeds() {
  Strings seeds;
  for (testing::ModelSpec spec : testing::model_specs()) {
    spec.layers = 1;
    spec.vocabulary = 8;
    testing::TinyModel model(spec);
    if (seeds.size() % 2 == 0) {
      model.metadata.set_string(tokenizing::kModelKey, "llama");
      model.metadata.set_strings(tokenizing::kTokensKey, {"<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "▁a", "<t>"});
      model.metadata.set_integers(tokenizing::kTypesKey, {2, 3, 3, 6, 1, 1, 1, 4});
      model.metadata.set_reals(tokenizing::kScoresKey, {0, 0, 0, 0, -1, -2, -3, 0});
    } else {
      model.metadata.set_string(tokenizing::kModelKey, "gpt2");
      model.metadata.set_string(tokenizing::kPreKey, "gpt-2");
      model.metadata.set_strings(tokenizing::kTokensKey,
                                 {"a", "b", "Ġ", "Ċ", "ab", "Ġab", "<|user|>", "<|endoftext|>"});
      model.metadata.set_strings(tokenizing::kMergesKey, {"a b", "Ġ ab"});
      model.metadata.set_integer(tokenizing::kEosKey, 7);
    }
    seeds.push_back(without_weights(model.file()));
  }
  for (const char* name : {"prepared-v1-signs.gguf", "prepared-v1-low-rank.gguf", "prepared-v1-floors.gguf"})
    seeds.push_back(without_weights(testing::read_file(testing::golden_path(name))));
  return seeds;
}

bool run_activation(std::string_view bytes) {
  return accepts([&] {
    const TorchFile file = parse_torch_file(std::as_bytes(std::span(bytes)), 1 << 20);
    for (const auto& [name, tensor] : file.tensors) {
      // With a stride of 0, a few bytes hold any number of values.
      const std::uint64_t count = tensor.count();
      for (std::uint64_t i = 0; i < std::min<std::uint64_t>(count, 8); ++i) {
        tensor.at(i);
        tensor.at(count - 1 - i);
      }
    }
  });
}

Strings activation_seeds() {
  Strings seeds;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(testing::golden_path(""))) {
    if (entry.path().extension() == ".pt") seeds.push_back(testing::read_file(entry.path()));
  }
  std::ranges::sort(seeds);
  return seeds;
}

}  // namespace

Target gguf_target() {
  return {
      "gguf",
      run_gguf,
      gguf_seeds,
      {"daemon/model/arch", "daemon/model/dim", "daemon/model/g", "daemon/model/r", "daemon/model/prepared",
       "daemon/text/keys", "daemon/text/pre_", "daemon/text/vocabulary", "daemon/text/tokenizer", "daemon/text/added"}};
}

Target activation_target() {
  return {"activation", run_activation, activation_seeds, {"daemon/model/torch_"}, {nullptr}};
}

}  // namespace powerinfer::fuzzing
