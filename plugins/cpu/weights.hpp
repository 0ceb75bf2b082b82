#pragma once

#include <span>
#include <vector>

#include "plugins/cpu/device.hpp"

namespace powerinfer::cpu {

struct Matrix : pi_tensor {
  const FormatKernels* kernels = nullptr;

  void decode_row(std::size_t row, float* values) const;
  std::uint64_t bytes() const { return std::uint64_t{rows} * row_bytes; }
};

// Matrices are used where the daemon mapped them. Vectors are small, and kept decoded.
class Weights {
 public:
  Weights(Device& device, std::span<const pi_tensor> tensors);

  Device& device() const { return device_; }
  const Matrix& matrix(pi_id id) const { return matrices_[id]; }
  // nullptr for "none".
  const float* vector(pi_id id) const { return id != 0 ? vectors_[id].data() : nullptr; }

 private:
  Device& device_;
  std::vector<Matrix> matrices_;
  std::vector<std::vector<float>> vectors_;
};

}  // namespace powerinfer::cpu
