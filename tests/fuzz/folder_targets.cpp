// Hugging Face folders. An input's first line gives files by their names, and the rest is one binary file.
#include <algorithm>
#include <cstring>

#include "daemon/model/graph.hpp"
#include "daemon/prepare/checkpoint.hpp"
#include "daemon/prepare/safetensors.hpp"
#include "daemon/text/hf_vocabulary.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/prepare/fixtures.hpp"
#include "tests/text/vocabularies.hpp"

namespace powerinfer::fuzzing {
namespace {

namespace fs = std::filesystem;

// A safetensors file is given by its header, and has zeros for weights.
void write_member(const fs::path& path, const Json& content) {
  constexpr std::size_t kWeightBytes = 256 << 10;
  const std::string text = content.is_string() ? content.as_string() : content.dump();
  if (path.extension() != ".safetensors" || content.is_string()) return testing::write_file(path, text);
  const std::uint64_t length = text.size();
  testing::write_file(path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + text);
  fs::resize_file(path, sizeof length + length + kWeightBytes);
}

// Only files with the listed names are written.
const fs::path& lay_out(std::string_view bytes, std::span<const std::string_view> names, std::string_view binary) {
  static const testing::TemporaryFolder folder;
  const Input input(bytes);
  for (const auto& entry : fs::directory_iterator(folder.path())) fs::remove(entry);
  for (const std::string_view name : names) {
    if (const Json* content = input.head.find(name)) write_member(folder / name, *content);
  }
  if (!input.rest.empty()) testing::write_file(folder / binary, input.rest);
  return folder.path();
}

constexpr std::string_view kSingleWeightsFile = kWeightsFiles[0];
constexpr std::string_view kCheckpointFiles[] = {kCheckpointConfigFile, kSingleWeightsFile, kWeightsFiles[1],
                                                 "model-00001-of-00002.safetensors",
                                                 "model-00002-of-00002.safetensors"};

void check_source(const SourceTensor& tensor) {
  if (tensor.make_row) {
    std::vector<std::byte> last(bytes_of(tensor.type, tensor.columns()));
    return tensor.make_row(tensor.rows() - 1, last);
  }
  require(bytes_of(tensor.type, tensor.columns()) * tensor.rows() == tensor.data.size(), "a shape fits its bytes");
  if (!tensor.row_order) return;
  std::vector<bool> taken(tensor.shape.back());
  for (std::size_t row = 0; row < taken.size(); ++row) {
    const std::uint64_t from = tensor.row_order(row);
    require(from < taken.size() && !taken[from], "rows are only reordered");
    taken[from] = true;
  }
}

bool run_checkpoint(std::string_view bytes) {
  const fs::path& folder = lay_out(bytes, kCheckpointFiles, kSingleWeightsFile);
  testing::write_file(folder / "tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": []},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}})");
  return accepts([&] {
    const SourceModel model = open_checkpoint(folder, "model", {});
    std::ranges::for_each(model.tensors, check_source);
    try {
      record_graph({false, model.metadata, {model.tensors.begin(), model.tensors.end()}});
    } catch (const Error& error) {
      require(false, fmt::format("what is converted can be loaded, but: {}", error.what()));
    }
  });
}

std::string checkpoint_seed(const testing::TinyCheckpoint& checkpoint, int shards) {
  const testing::TemporaryFolder folder;
  checkpoint.write(folder.path(), shards);
  Json::Object files;
  for (const std::string_view name : kCheckpointFiles) {
    if (!fs::exists(folder / name)) continue;
    const std::string file = testing::read_file(folder / name);
    std::uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    files.emplace_back(name, Json::parse(name.ends_with(".json") ? file : file.substr(sizeof length, length)));
  }
  return Input::of(files);
}

Strings checkpoint_seeds() {
  using testing::TinyCheckpoint;
  TinyCheckpoint llama = TinyCheckpoint::llama();
  Strings seeds{checkpoint_seed(llama, 2)};
  for (const TinyCheckpoint& checkpoint : {llama, TinyCheckpoint::falcon(false), TinyCheckpoint::falcon(true),
                                           TinyCheckpoint::opt(), TinyCheckpoint::gpt2()}) {
    seeds.push_back(checkpoint_seed(checkpoint, 1));
  }
  const Json weights = Input(seeds[1]).head[kSingleWeightsFile];
  for (const Json& changes : object_literals("tests/prepare/convert_test")) {
    Json config = llama.config;
    for (const auto& [key, value] : changes.as_object()) config.set(key, value);
    seeds.push_back(Input::of({{"config.json", config}, {"model.safetensors", weights}}));
  }
  const testing::TemporaryFolder folder;
  llama.tensors = {{"a", {{1, 2}, {1, 2}}}};
  llama.write(folder.path());
  seeds.push_back(Input::of({{"config.json", llama.config}}, testing::read_file(folder / kSingleWeightsFile)));
  return seeds;
}

bool run_vocabulary(std::string_view bytes) {
  const fs::path& folder = lay_out(bytes, vocabulary_file_names(), "tokenizer.model");
  Metadata metadata;
  if (!accepts([&] { add_vocabulary(folder, 12, metadata); })) return false;
  require(accepts([&] { try_tokenizer(metadata); }), "a converted vocabulary can be loaded");
  return true;
}

Strings vocabulary_seeds() {
  const std::string sentence_piece = testing::sentence_piece_file(2, testing::integer_field(4, 0));
  Strings seeds{Input::of({{"vocab.json", Json::Object{{"a", 0}, {"aa", 1}}},
                           {"merges.txt", "#version: 0.2\na a\n"},
                           {"added_tokens.json", Json::Object{{"<t>", 2}}},
                           {"config.json", Json::Object{{"model_type", "opt"}}}})};
  const Json::Array objects = object_literals("tests/text/hf_vocabulary_test");
  for (const Json& object : objects) {
    if (object.find("model") == nullptr) {
      seeds.push_back(Input::of({{"tokenizer_config.json", object}, {"config.json", object}}, sentence_piece));
      continue;
    }
    seeds.push_back(Input::of({{"tokenizer.json", object}}));
    for (const Json& step : objects) {
      if (step.find("type") == nullptr) continue;
      for (const char* stage : {"pre_tokenizer", "post_processor"}) {
        seeds.push_back(Input::of({{"tokenizer.json", Json(object).set(stage, step)}}));
      }
    }
  }
  return seeds;
}

}  // namespace

Target checkpoint_target() {
  return {"checkpoint",
          run_checkpoint,
          checkpoint_seeds,
          {"daemon/prepare/blueprint", "daemon/prepare/checkpoint", "daemon/prepare/safetensors",
           "daemon/prepare/families/settings", "daemon/prepare/families/rope", "daemon/prepare/families/llama"}};
}

Target vocabulary_target() {
  return {"vocabulary", run_vocabulary, vocabulary_seeds, {"daemon/text/hf_", "daemon/text/vocabulary"}};
}

}  // namespace powerinfer::fuzzing
