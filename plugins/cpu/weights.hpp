#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plugins/cpu/copies.hpp"

namespace powerinfer::cpu {

// Matrices are used where the daemon mapped them, unless they have a copy. Vectors are small, and kept decoded.
class Weights {
 public:
  Weights(Device& device, const Weights* base, std::span<const pi_tensor> tensors);

  Device& device() const { return device_; }
  std::size_t count() const { return matrices_.size(); }
  const Matrix& matrix(pi_id id) const { return matrices_[id]; }
  // nullptr for "none".
  const float* vector(pi_id id) const { return matrices_[id].decoded; }

  // Its own, and those of its bases.
  template <class Visit>
  void for_each_copies(const Visit& visit) const {
    for (const Weights* weights = this; weights != nullptr; weights = weights->base_) visit(*weights->copies_);
  }

 private:
  Device& device_;
  const Weights* base_;
  std::vector<Matrix> matrices_;
  std::vector<std::vector<float>> vectors_;
  std::unique_ptr<Copies> copies_;
};

}  // namespace powerinfer::cpu
