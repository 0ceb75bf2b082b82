#include "plugins/cpu/weights.hpp"

#include <algorithm>
#include <string>

#include "plugins/common/failure.hpp"

namespace powerinfer::cpu {

Weights::Weights(Device& device, const Weights* base, std::span<const pi_tensor> tensors)
    : device_(device), base_(base), vectors_(tensors.size()) {
  for (const pi_tensor& tensor : tensors) {
    Matrix& matrix = matrices_.emplace_back(Matrix{tensor, device.kernels.format(tensor.type)});
    if (matrix.kernels == nullptr) {
      throw Failure(PI_UNSUPPORTED, "the cpu plugin has no kernels for weight type " + std::to_string(tensor.type) +
                                        "; install the plugin from the same release as the daemon");
    }
    matrix.streams_alone = device.prefers_lone_streams;
    if (matrix.rows != 1 || matrix.type == PI_SIGNS) continue;
    std::vector<float>& values = vectors_[matrices_.size() - 1];
    values.resize(matrix.columns);
    matrix.decode_row(0, values.data());
    matrix.decoded = values.data();
  }
  copies_ = std::make_unique<Copies>(matrices_);
  for (std::size_t id = 0; base != nullptr && id < std::min(matrices_.size(), base->matrices_.size()); ++id) {
    if (matrices_[id].rows == 0) matrices_[id] = base->matrices_[id];
  }
}

}  // namespace powerinfer::cpu
