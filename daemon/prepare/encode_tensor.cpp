#include "daemon/prepare/encode_tensor.hpp"

#include <algorithm>
#include <future>

#include "daemon/prepare/quantize.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// One thread's work between two looks at the job's control: about 10 ms of the slowest type.
constexpr std::uint64_t kValuesPerTask = 1 << 18;
constexpr std::uint64_t kMaxRowValues = 1 << 24;

// Turns rows of one tensor into rows of another type.
class RowEncoder {
 public:
  RowEncoder(const SourceTensor& source, TensorType type) : source_(source), type_(type) {
    const bool reordered_vector = source.shape.size() == 1 && source.row_order;
    columns_ = reordered_vector ? 1 : source.columns();
    rows_ = reordered_vector ? source.columns() : source.rows();
    const std::uint64_t grain = source.transposed ? layout_of(source.type).block_values : 1;
    rows_per_task_ = std::max(grain, kValuesPerTask / columns_ / grain * grain);
  }

  std::uint64_t rows() const { return rows_; }
  std::uint64_t rows_per_task() const { return rows_per_task_; }

  // Up to rows_per_task() rows.
  std::vector<std::byte> encode(std::uint64_t first) const {
    const std::uint64_t count = std::min(rows_per_task_, rows_ - first);
    std::vector<std::byte> encoded(bytes_of(type_, count * columns_));
    try {
      if (source_.transposed) {
        encode_row(type_, columns_as_rows(first, count), encoded);
      } else {
        encode_rows(first, count, encoded);
      }
    } catch (const Error& error) {
      fail(error.kind(), "in tensor {}, {}", source_.name, error.what());
    }
    return encoded;
  }

 private:
  std::span<const std::byte> stored(std::uint64_t first_value, std::uint64_t values) const {
    return source_.data.subspan(bytes_of(source_.type, first_value), bytes_of(source_.type, values));
  }

  void encode_rows(std::uint64_t first, std::uint64_t count, std::span<std::byte> encoded) const {
    const std::size_t row_bytes = encoded.size() / count;
    std::vector<float> values(columns_);
    std::vector<std::byte> made(source_.make_row ? bytes_of(source_.type, columns_) : 0);
    for (std::uint64_t i = 0; i < count; ++i) {
      const std::uint64_t row = source_.row_order ? source_.row_order(first + i) : first + i;
      if (source_.make_row) source_.make_row(row, made);
      const std::span<const std::byte> from = source_.make_row ? made : stored(row * columns_, columns_);
      const auto to = encoded.subspan(i * row_bytes, row_bytes);
      if (source_.type != TensorType::kI8) decode_row(source_.type, from, values);
      if (source_.type == type_) {
        require_finite(values);
        std::ranges::copy(from, to.begin());
      } else {
        encode_row(type_, values, to);
      }
    }
  }

  std::vector<float> columns_as_rows(std::uint64_t first, std::uint64_t count) const {
    std::vector<float> values(count * columns_), piece(count);
    for (std::uint64_t column = 0; column < columns_; ++column) {
      decode_row(source_.type, stored(column * rows_ + first, count), piece);
      for (std::uint64_t i = 0; i < count; ++i) values[i * columns_ + column] = piece[i];
    }
    return values;
  }

  const SourceTensor& source_;
  TensorType type_;
  std::uint64_t columns_, rows_, rows_per_task_;
};

}  // namespace

void encode_tensor(const SourceTensor& tensor, TensorType type, int threads,
                   const std::function<void(std::span<const std::byte>)>& sink) {
  if (tensor.columns() > kMaxRowValues) {
    fail(ErrorKind::kBadModel, "tensor {} has rows of more than {} values; check the model", tensor.name,
         kMaxRowValues);
  }
  const RowEncoder encoder(tensor, type);
  for (std::uint64_t row = 0; row < encoder.rows();) {
    std::vector<std::future<std::vector<std::byte>>> tasks;
    do {
      const auto policy = tasks.empty() ? std::launch::deferred : std::launch::async;
      tasks.push_back(std::async(policy, [&encoder, row] { return encoder.encode(row); }));
      row += encoder.rows_per_task();
    } while (row < encoder.rows() && std::ssize(tasks) < threads);
    for (auto& task : tasks) sink(task.get());
  }
}

}  // namespace powerinfer
