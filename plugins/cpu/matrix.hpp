#pragma once

#include <powerinfer_allowance.h>

#include <algorithm>
#include <atomic>

#include "plugins/cpu/kernels/kernels.hpp"

namespace powerinfer::cpu {

struct Matrix : pi_tensor {
  const FormatKernels* kernels = nullptr;
  // Null, or where its interleaved copy is, once that has been made.
  const std::atomic<const std::uint8_t*>* copy = nullptr;
  const float* decoded = nullptr;  // of a vector
  bool streams_alone = false;

  std::uint64_t data_bytes() const { return pi_row_data_bytes(type, columns); }
  std::uint64_t bytes() const { return rows * data_bytes(); }

  void decode_row(std::size_t row, float* values) const {
    const float one = 1;
    std::fill_n(values, columns, 0.0F);
    kernels->add_rows(*this, {.count = 1, .first = row}, &one, 0, columns, values);
  }

  // As FormatKernels::multiply.
  void multiply(const Rows& wanted, const void* x, std::size_t tokens, float* y, std::size_t y_stride) const {
    pi_tensor interleaved = *this;
    interleaved.data = copy != nullptr ? copy->load(std::memory_order_acquire) : nullptr;
    if (interleaved.data == nullptr) return kernels->multiply(*this, wanted, x, tokens, y, y_stride);
    if (streams_alone && tokens == 1 && kernels->stream_interleaved != nullptr)
      return kernels->stream_interleaved(interleaved, wanted, x, y);
    kernels->multiply_interleaved(interleaved, wanted, x, tokens, y, y_stride);
  }
};

}  // namespace powerinfer::cpu
