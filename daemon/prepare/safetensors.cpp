#include "daemon/prepare/safetensors.hpp"

#include <cstring>
#include <set>

#include "daemon/prepare/torch_weights.hpp"
#include "daemon/store/file_system.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {

namespace {

constexpr std::size_t kMaxShards = 512;

CheckpointTensor read_checkpoint_entry(const std::string& name, const Json& entry, std::span<const std::byte> data) {
  CheckpointTensor tensor{entry["dtype"].as_string()};
  const Json::Array& offsets = entry["data_offsets"].as_array();
  if (offsets.size() != 2 || offsets[0].as_integer() < 0 || offsets[0].as_integer() > offsets[1].as_integer()) {
    fail(ErrorKind::kBadModel, "tensor {} has impossible offsets", name);
  }
  const std::uint64_t begin = offsets[0].as_integer(), end = offsets[1].as_integer();
  if (end > data.size()) {
    fail(ErrorKind::kBadModel, "it is truncated: tensor {} needs {} bytes after the header, but there are {}", name,
         end, data.size());
  }
  tensor.data = data.subspan(begin, end - begin);
  double values = 1;  // cannot wrap around, and is exact for any size that a file can have
  for (const Json& size : entry["shape"].as_array()) {
    values *= static_cast<double>(tensor.shape.emplace_back(size.as_integer()));
  }
  if (tensor.dtype == "F32" || tensor.dtype == "F16" || tensor.dtype == "BF16") tensor.type = parse_type(tensor.dtype);
  const std::size_t value_bytes = tensor.type ? bytes_of(*tensor.type, 1) : tensor.dtype == "U8" ? 1 : 0;
  if (value_bytes != 0 && values * static_cast<double>(value_bytes) != static_cast<double>(tensor.data.size())) {
    fail(ErrorKind::kBadModel, "the shape of tensor {} does not match its {} bytes", name, tensor.data.size());
  }
  return tensor;
}

void add_checkpoint_tensors(std::span<const std::byte> file, CheckpointTensors& tensors) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) fail(ErrorKind::kBadModel, "it is only a Git LFS pointer");
  std::uint64_t length = 0;
  if (text.size() <= sizeof length || text[sizeof length] != '{') fail(ErrorKind::kBadModel, "it is not safetensors");
  std::memcpy(&length, file.data(), sizeof length);
  if (length > kMaxCheckpointJsonBytes) {
    fail(ErrorKind::kBadModel, "its header has more than {}", format_bytes(kMaxCheckpointJsonBytes));
  }
  if (length > file.size() - sizeof length) fail(ErrorKind::kBadModel, "it is truncated within its header");
  const Json header = Json::parse(text.substr(sizeof length, length));
  for (const auto& [name, entry] : header.as_object()) {
    if (name == "__metadata__") continue;
    if (!tensors.emplace(name, read_checkpoint_entry(name, entry, file.subspan(sizeof length + length))).second) {
      fail(ErrorKind::kBadModel, "tensor {} occurs twice", name);
    }
  }
}

std::string_view weights_file_in(const InputPath& folder) {
  for (const std::string_view name : kWeightsFiles) {
    if ((folder / name).is_file()) return name;
  }
  fail(ErrorKind::kBadModel, "{} has neither {} nor {}, whole or in shards; download the weights too", folder.string(),
       kWeightsFiles[0], kWeightsFiles[2]);
}

}  // namespace

Json read_json_object(const InputPath& path) {
  const auto text = read_small_file(path, kMaxCheckpointJsonBytes);
  if (!text) {
    fail(ErrorKind::kBadModel, "{} is missing; name a folder with config.json, a tokenizer and weights", path.string());
  }
  try {
    Json json = Json::parse(*text);
    if (!json.is_object()) fail(ErrorKind::kBadModel, "it holds {}", json.type_name());
    return json;
  } catch (const Error& error) {
    fail(ErrorKind::kBadModel, "{} is not a JSON object ({}); download it again", path.string(), error.what());
  }
}

std::vector<std::string> shard_names(const InputPath& index) {
  const Json json = read_json_object(index);
  const Json& weight_map = json["weight_map"];
  if (!weight_map.is_object()) fail(ErrorKind::kBadModel, "{} has no weight_map; download it again", index.string());
  std::set<std::string> names;
  for (const auto& [tensor, file] : weight_map.as_object()) {
    // Anything else could lead out of the folder.
    if (!file.is_string() || portable_file_name(file.as_string()) != file.as_string()) {
      fail(ErrorKind::kBadModel, "{} puts {} in {}, which is not a plain file name; correct the index", index.string(),
           tensor, file.dump());
    }
    names.insert(file.as_string());
  }
  if (names.size() > kMaxShards) {
    fail(ErrorKind::kUnsupportedModel, "{} names more than {} files; save the model in larger shards", index.string(),
         kMaxShards);
  }
  return {names.begin(), names.end()};
}

CheckpointTensors map_checkpoint(const InputPath& folder, SourceModel& owner) {
  CheckpointTensors tensors;
  const std::string first(weights_file_in(folder));
  for (const std::string& name : is_shard_index(first) ? shard_names(folder / first) : std::vector{first}) {
    const InputPath path = folder / name;
    if (!path.is_file()) fail(ErrorKind::kBadModel, "{} is missing; download every shard", path.string());
    if (first.starts_with("pytorch")) {
      CheckpointTensors shard = map_torch_weights(path, owner);
      tensors.merge(shard);
      if (shard.empty()) continue;
      fail(ErrorKind::kBadModel, "tensor {} occurs twice in {}; download it again", shard.begin()->first,
           folder.string());
    }
    const MappedFile& file = owner.files.emplace_back(path);
    try {
      add_checkpoint_tensors(file.bytes(), tensors);
    } catch (const Error& error) {
      fail(ErrorKind::kBadModel, "cannot read {}: {}; download it again", path.string(), error.what());
    }
  }
  return tensors;
}

}  // namespace powerinfer
