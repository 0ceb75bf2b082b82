#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "caches/repository_files.hpp"
#include "daemon/prepare/source_model.hpp"
#include "protocol/json.hpp"

namespace powerinfer {

// For config.json, the index of shards and a safetensors header.
constexpr std::uint64_t kMaxCheckpointJsonBytes = 16 << 20;

struct CheckpointTensor {
  std::string dtype;
  std::optional<TensorType> type;    // nothing unless the dtype is F32, F16 or BF16
  std::vector<std::uint64_t> shape;  // in PyTorch's order: the row length comes last
  std::span<const std::byte> data;
};
using CheckpointTensors = std::map<std::string, CheckpointTensor>;

// A file that holds one JSON object, with or without a byte order mark. Throws bad_model, naming the file.
Json read_json_object(const InputPath& path);

// The files that an index of shards names.
std::vector<std::string> shard_names(const InputPath& index);

// The tensors of all the folder's safetensors or PyTorch files. Their bytes belong to `owner`.
CheckpointTensors map_checkpoint(const InputPath& folder, SourceModel& owner);

}  // namespace powerinfer
