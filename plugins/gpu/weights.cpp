#include "plugins/gpu/weights.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>
#include <cstring>

#include "plugins/common/picks.hpp"
#include "plugins/gpu/repack.hpp"
#include "plugins/gpu/upload.hpp"

namespace powerinfer::gpu {
namespace {

bool is_stack(const pi_tensor& tensor) { return tensor.expert_rows != 0; }
bool is_vector(const pi_tensor& tensor) { return tensor.rows == 1 && !is_stack(tensor); }
bool needs_copy_as_floats(const pi_tensor& tensor) {
  return is_vector(tensor) && tensor.type != PI_F32 && tensor.type != PI_SIGNS;
}

Matrix shape_of(const pi_tensor& tensor) {
  if (pi_row_data_bytes(tensor.type, 256) == 0) {
    throw Failure(PI_UNSUPPORTED, "the " + std::string(driver::kName) + " plugin has no kernels for weight type " +
                                      std::to_string(tensor.type) +
                                      "; install the plugin from the same release as the daemon");
  }
  const auto row_bytes = static_cast<std::uint32_t>(pi_row_data_bytes(tensor.type, tensor.columns));
  return {.type = tensor.type,
          .rows = is_stack(tensor) ? tensor.expert_rows : kept_of(tensor),
          .columns = tensor.columns,
          .stride = static_cast<std::uint32_t>(pi_round_up(row_bytes, 16)),
          .row_bytes = row_bytes};
}

// Kernels read the padding of float rows, so it is zero.
std::uint64_t add_rows(std::vector<Parcel>& parcels, Layout& layout, const pi_tensor& tensor, const Matrix& matrix) {
  const std::uint64_t run = rows_per_pick(tensor);
  const std::uint64_t rows = kept_of(tensor) * run;
  const std::uint64_t offset = layout.add(rows * matrix.stride);
  const std::uint64_t each = std::max<std::uint64_t>(1, kStagingBytes / std::max(matrix.stride, 1U));
  for (std::uint64_t first = 0; first < rows; first += each) {
    const std::uint64_t end = std::min(first + each, rows);
    const auto fill = [&tensor, &matrix, run, first, end](std::uint8_t* to) {
      for (std::uint64_t row = first; row < end; ++row, to += matrix.stride) {
        const std::uint64_t number = tensor.picks != nullptr ? tensor.picks[row / run] * run + row % run : row;
        repack_row(matrix.type, matrix.columns,
                   static_cast<const std::uint8_t*>(tensor.data) + number * tensor.row_bytes, to);
        std::fill(to + matrix.row_bytes, to + matrix.stride, 0);
      }
    };
    parcels.push_back({offset + first * matrix.stride, (end - first) * matrix.stride, fill});
  }
  return offset;
}

std::uint64_t add_numbers(std::vector<Parcel>& parcels, Layout& layout, const std::vector<std::uint32_t>& numbers) {
  const std::uint64_t bytes = numbers.size() * sizeof(std::uint32_t);
  const std::uint64_t offset = layout.add(bytes, 16);
  parcels.push_back({offset, bytes, [numbers, bytes](std::uint8_t* to) { std::memcpy(to, numbers.data(), bytes); }});
  return offset;
}

std::vector<std::uint32_t> places_in(const pi_tensor& stack) {
  std::vector<std::uint32_t> places(stack.rows / stack.expert_rows, kAbsent);
  for (std::uint32_t place = 0; place < kept_of(stack); ++place) {
    places[stack.picks != nullptr ? stack.picks[place] : place] = place;
  }
  return places;
}

}  // namespace

Weights::Weights(Device& device, const Weights* base, std::span<const pi_tensor> tensors)
    : device_(device), base_bytes_(base != nullptr ? base->bytes() : 0), tensors_(tensors.size()) {
  struct Offsets {
    std::uint64_t rows, numbers, floats;
  };
  std::vector<Offsets> offsets(tensors.size());
  std::vector<Parcel> parcels;
  Layout layout;
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const pi_tensor& tensor = tensors[id];
    if (tensor.rows == 0) continue;
    tensors_[id] = {
        .matrix = shape_of(tensor), .file_rows = tensor.rows, .picks = tensor.picks, .kept = kept_of(tensor)};
    offsets[id].rows = offsets[id].floats = add_rows(parcels, layout, tensor, tensors_[id].matrix);
    if (needs_copy_as_floats(tensor))
      offsets[id].floats = layout.add(pi_round_up(tensor.columns, 4) * sizeof(float), 16);
    if (is_stack(tensor)) {
      offsets[id].numbers = add_numbers(parcels, layout, places_in(tensor));
    } else if (tensor.picks != nullptr) {
      offsets[id].numbers = add_numbers(parcels, layout, {tensor.picks, tensor.picks + tensor.pick_count});
    }
  }

  memory_ = allocate(device, layout.bytes());
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    Tensor& tensor = tensors_[id];
    if (tensor.file_rows == 0) continue;
    tensor.matrix.data = part_at<std::uint8_t>(memory_, offsets[id].rows);
    if (is_vector(tensors[id])) tensor.floats = part_at<float>(memory_, offsets[id].floats);
    if (is_stack(tensors[id])) {
      tensor.places = part_at<std::uint32_t>(memory_, offsets[id].numbers);
    } else if (tensor.picks != nullptr) {
      tensor.matrix.picks = part_at<std::uint32_t>(memory_, offsets[id].numbers);
    }
  }
  upload_parcels(device, memory_.get(), parcels);
  decode_vectors(tensors);
  for (std::size_t id = 0; base != nullptr && id < std::min(tensors_.size(), base->tensors_.size()); ++id) {
    if (tensors_[id].file_rows == 0) tensors_[id] = base->tensors_[id];
  }
}

void Weights::decode_vectors(std::span<const pi_tensor> tensors) const {
  if (std::ranges::none_of(tensors, needs_copy_as_floats)) return;
  const Stream stream(device_);
  stream.complete([&] {
    for (std::size_t id = 0; id < tensors.size(); ++id) {
      if (!needs_copy_as_floats(tensors[id])) continue;
      const Tensor& tensor = tensors_[id];
      enqueue(stream.queue(), Embed{.count = {.most = 1}, .table = tensor.matrix, .result = {tensor.floats}});
    }
  });
}

const Tensor& Weights::operator[](pi_id id) const {
  static constexpr Tensor kNone{};
  if (id == 0) return kNone;
  if (id < tensors_.size() && tensors_[id].file_rows != 0) return tensors_[id];
  throw Failure(PI_FAILED, "a program uses tensor " + std::to_string(id) +
                               ", which was not loaded on the GPU; please report this fault in the daemon");
}

}  // namespace powerinfer::gpu
