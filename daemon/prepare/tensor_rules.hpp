#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "daemon/prepare/safetensors.hpp"
#include "daemon/prepare/source_model.hpp"

namespace powerinfer {

// How a checkpoint holds what becomes one tensor.
enum class Storage {
  kPlain,
  kTransposed,
  kLessOne,          // a vector, each value of which is 1 too low
  kEachExpert,       // a matrix for each expert, whose number replaces the `#` in the name
  kBiasStack,        // [expert][row]
  kTransposedStack,  // [expert][column][row]
  kPackedStack,      // MXFP4, as NAME_blocks and NAME_scales, each [expert][row][block]
};

struct TensorRule {
  std::string source;                // its name in the checkpoint, without `model.` or `transformer.` before it
  std::string target;                // its name in GGUF
  std::vector<std::uint64_t> shape;  // in GGUF order
  RowOrder row_order;
  Storage storage = Storage::kPlain;
  // In the three kinds of stack, the rows of `ways` tensors take turns, and this one has turn `way`.
  std::uint32_t ways = 1, way = 0;
};

// Finds what rules ask for among a checkpoint's tensors, and checks types and shapes. It reads no weight.
class TensorBinder {
 public:
  explicit TensorBinder(CheckpointTensors tensors) : tensors_(std::move(tensors)) {}

  SourceTensor bind(const TensorRule& rule);
  // The name of a tensor that no rule has asked for; empty if there is none.
  std::string leftover() const;

 private:
  using Shape = std::vector<std::uint64_t>;

  const CheckpointTensor& take(const std::string& name, const Shape& shape, bool packed = false);
  SourceTensor bind_less_one(const TensorRule& rule);
  SourceTensor bind_each_expert(const TensorRule& rule);
  SourceTensor bind_strided(const TensorRule& rule);
  SourceTensor bind_packed(const TensorRule& rule);

  CheckpointTensors tensors_;
  std::set<std::string> taken_;
};

}  // namespace powerinfer
