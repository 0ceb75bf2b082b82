#include "plugins/cpu/weights.hpp"

#include <algorithm>
#include <string>

#include "plugins/cpu/failure.hpp"

namespace powerinfer::cpu {

void Matrix::decode_row(std::size_t row, float* values) const {
  const float one = 1;
  std::fill_n(values, columns, 0.0F);
  kernels->add_rows(*this, {.count = 1, .first = row}, &one, 0, columns, values);
}

Weights::Weights(Device& device, std::span<const pi_tensor> tensors) : device_(device), vectors_(tensors.size()) {
  for (const pi_tensor& tensor : tensors) {
    const Matrix& matrix = matrices_.emplace_back(Matrix{tensor, device.kernels.format(tensor.type)});
    if (matrix.kernels == nullptr) {
      throw Failure(PI_UNSUPPORTED, "the cpu plugin has no kernels for weight type " + std::to_string(tensor.type) +
                                        "; install the plugin from the same release as the daemon");
    }
    if (matrix.rows != 1) continue;
    std::vector<float>& values = vectors_[matrices_.size() - 1];
    values.resize(matrix.columns);
    matrix.decode_row(0, values.data());
  }
}

}  // namespace powerinfer::cpu
