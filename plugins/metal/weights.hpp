#pragma once

#include <span>
#include <vector>

#include "plugins/metal/gpu.hpp"
#include "plugins/metal/kernels/arguments.hpp"

namespace powerinfer::metal {

struct Tensor {
  Matrix matrix{};
  uint32_t type = PI_F32;
  uint32_t row_bytes = 0;
  uint32_t pick_count = 0;        // of rows, or of a stack's experts; all, without picks
  Address<const uint8_t> picked;  // with picks: a byte for each of those
  Address<const float> floats;    // of a vector
  const float* host_floats = nullptr;

  uint64_t matrix_bytes() const { return uint64_t{matrix.rows} * row_bytes; }
  bool is_quantized() const { return type != PI_F32 && type != PI_F16 && type != PI_BF16; }
  // The name of that kernel for its type.
  std::string kernel(std::string_view family) const;
};

// Tensors in a mapped file are used where they lie, and the others are copied. Each vector is also decoded.
class Weights {
 public:
  Weights(Gpu& gpu, const Weights* base, std::span<const pi_tensor> tensors);

  Gpu& gpu() const { return gpu_; }
  // Throws unless it is 0, which is empty, or is loaded.
  const Tensor& operator[](pi_id id) const;
  void declare_use(Commands& commands) const;

 private:
  void wrap_mapped(std::span<const pi_tensor> tensors);
  void copy(const pi_tensor& from, Tensor& tensor);
  void mark_picks(const pi_tensor& from, Tensor& tensor);
  void decode_vectors(std::span<const pi_tensor> tensors);

  Gpu& gpu_;
  const Weights* base_;
  std::vector<Tensor> tensors_;
  std::vector<Buffer> buffers_;
  Buffer vectors_;
};

}  // namespace powerinfer::metal
