#pragma once

#include <powerinfer_backend.h>

#include <cstdint>

namespace powerinfer {

// A pick stands for one row, or for all the rows of one expert.
inline std::uint32_t rows_per_pick(const pi_tensor& tensor) { return tensor.expert_rows != 0 ? tensor.expert_rows : 1; }

// A tensor without picks keeps everything.
inline std::uint32_t kept_of(const pi_tensor& tensor) {
  return tensor.picks != nullptr ? tensor.pick_count : tensor.rows / rows_per_pick(tensor);
}

}  // namespace powerinfer
