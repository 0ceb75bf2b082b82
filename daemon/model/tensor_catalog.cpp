#include "daemon/model/tensor_catalog.hpp"

#include <algorithm>

#include "protocol/error.hpp"

namespace powerinfer {

TensorCatalog::TensorCatalog(const Gguf& gguf) {
  for (const Tensor& tensor : gguf.tensors) {
    if (tensors_.emplace(tensor.name, &tensor).second) continue;
    fail(ErrorKind::kBadModel, "tensor {} is in two of its parts; download the model again", tensor.name);
  }
}

const Tensor& TensorCatalog::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    fail(ErrorKind::kBadModel, "tensor {} is missing; convert or download the model again", name);
  }
  return *found->second;
}

std::uint32_t TensorCatalog::rows(const std::string& name) const {
  constexpr std::uint64_t kMaxRows = 1 << 24;  // take() refuses a tensor that has more
  return static_cast<std::uint32_t>(std::min(find(name).rows(), kMaxRows));
}

pi_tensor TensorCatalog::take(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
  const Tensor& tensor = find(name);
  if (tensor.columns() != columns || tensor.rows() != rows) {
    fail(ErrorKind::kBadModel,
         "tensor {} has {} rows of {} values, but the model needs {} rows of {}; convert or download the model again",
         name, tensor.rows(), tensor.columns(), rows, columns);
  }
  taken_.insert(name);
  return {static_cast<std::uint32_t>(tensor.type), rows, columns,
          static_cast<std::uint32_t>(bytes_of(tensor.type, columns)), tensor.data.data()};
}

pi_tensor TensorCatalog::take_unquantised(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
  if (const TensorType type = find(name).type; is_quantised(type)) {
    fail(ErrorKind::kUnsupportedModel, "tensor {} is {}; quantise only the matrices", name, type_name(type));
  }
  return take(name, columns, rows);
}

pi_tensor TensorCatalog::take_stack(const std::string& name, std::uint32_t columns, std::uint32_t rows,
                                    std::uint32_t experts) {
  pi_tensor stack = take(name, columns, rows * experts);
  if (const Tensor& tensor = find(name); tensor.shape.size() < 2 || tensor.shape[1] != rows) {
    fail(ErrorKind::kBadModel, "tensor {} has not {} rows for each of {} experts; convert or download the model again",
         name, rows, experts);
  }
  stack.expert_rows = rows;
  return stack;
}

void TensorCatalog::require_all_taken() const {
  for (const auto& [name, tensor] : tensors_) {
    if (taken_.contains(name)) continue;
    fail(ErrorKind::kUnsupportedModel, "tensor {} is no part of this architecture as we know it; use another file",
         name);
  }
}

}  // namespace powerinfer
