#pragma once

#include <span>
#include <vector>

#include "plugins/gpu/resources.hpp"

namespace powerinfer::gpu {

struct Tensor {
  Matrix matrix{};
  float* floats = nullptr;                // of a vector
  std::uint32_t file_rows = 0;            // picked or not
  const std::uint32_t* picks = nullptr;   // in host memory
  std::uint32_t kept = 0;                 // rows, or experts of a stack
  const std::uint32_t* places = nullptr;  // of each expert of a stack
};

// Repacked copies of some tensors, in one allocation.
class Weights {
 public:
  Weights(Device& device, const Weights* base, std::span<const pi_tensor> tensors);

  Device& device() const { return device_; }
  // With those of its bases.
  std::uint64_t bytes() const { return base_bytes_ + used_bytes(memory_); }
  // Throws unless it is 0, which is empty, or is loaded.
  const Tensor& operator[](pi_id id) const;

 private:
  void decode_vectors(std::span<const pi_tensor> tensors) const;

  Device& device_;
  std::uint64_t base_bytes_;
  Memory memory_;
  std::vector<Tensor> tensors_;
};

}  // namespace powerinfer::gpu
