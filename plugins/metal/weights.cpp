#include "plugins/metal/weights.hpp"

#include <powerinfer_allowance.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "plugins/common/failure.hpp"
#include "plugins/common/picks.hpp"
#include "plugins/metal/spans.hpp"

namespace powerinfer::metal {
namespace {

constexpr std::pair<uint32_t, std::string_view> kKernelSuffixes[] = {
    {PI_F32, "_f32"},     {PI_F16, "_f16"},    {PI_BF16, "_bf16"}, {PI_Q4_0, "_q4_0"},     {PI_Q4_1, "_q4_1"},
    {PI_Q5_0, "_q5_0"},   {PI_Q5_1, "_q5_1"},  {PI_Q8_0, "_q8_0"}, {PI_Q2_K, "_q2_k"},     {PI_Q3_K, "_q3_k"},
    {PI_Q4_K, "_q4_k"},   {PI_Q5_K, "_q5_k"},  {PI_Q6_K, "_q6_k"}, {PI_IQ4_NL, "_iq4_nl"}, {PI_IQ4_XS, "_iq4_xs"},
    {PI_MXFP4, "_mxfp4"}, {PI_SIGNS, "_signs"}};

std::string_view kernel_suffix(uint32_t type) {
  for (const auto& [known, suffix] : kKernelSuffixes) {
    if (known == type) return suffix;
  }
  throw Failure(PI_UNSUPPORTED, "the metal plugin has no kernels for weight type " + std::to_string(type) +
                                    "; install the plugin from the same release as the daemon");
}

Tensor shape_of(const pi_tensor& tensor) {
  if (tensor.rows == 0) return {};
  kernel_suffix(tensor.type);
  return {.matrix = {.rows = tensor.expert_rows != 0 ? tensor.expert_rows : tensor.rows,
                     .columns = tensor.columns,
                     .stride = tensor.row_bytes},
          .type = tensor.type,
          .row_bytes = static_cast<uint32_t>(pi_row_data_bytes(tensor.type, tensor.columns)),
          .pick_count = kept_of(tensor)};
}

// A matrix of one row looks the same, and is then both.
bool is_vector(const pi_tensor& tensor) { return tensor.rows == 1 && tensor.type != PI_SIGNS; }

}  // namespace

std::string Tensor::kernel(std::string_view family) const { return std::string(family).append(kernel_suffix(type)); }

Weights::Weights(Gpu& gpu, const Weights* base, std::span<const pi_tensor> tensors) : gpu_(gpu), base_(base) {
  gpu.require_alive();
  for (const pi_tensor& tensor : tensors) tensors_.push_back(shape_of(tensor));
  wrap_mapped(tensors);
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    if (tensors[id].rows == 0) continue;
    if (!tensors_[id].matrix.bytes) copy(tensors[id], tensors_[id]);
    if (tensors[id].picks != nullptr) mark_picks(tensors[id], tensors_[id]);
  }
  decode_vectors(tensors);
}

void Weights::wrap_mapped(std::span<const pi_tensor> tensors) {
  for (const Span& span : mapped_spans(tensors, sysconf(_SC_PAGESIZE), gpu_.max_buffer_bytes())) {
    const Buffer& buffer = buffers_.emplace_back(gpu_.wrap(span.start, span.bytes));
    for (const pi_id id : span.tensors) {
      tensors_[id].matrix.bytes =
          buffer.on_gpu<const uint8_t>(static_cast<const std::byte*>(tensors[id].data) - span.start);
    }
  }
}

void Weights::copy(const pi_tensor& from, Tensor& tensor) {
  const Buffer& buffer = buffers_.emplace_back(gpu_.allocate(std::size_t{from.rows} * tensor.row_bytes));
  const std::size_t each = rows_per_pick(from);
  for (uint32_t i = 0; i < tensor.pick_count; ++i) {
    const std::size_t first = (from.picks != nullptr ? from.picks[i] : i) * each;
    for (std::size_t row = first; row < first + each; ++row) {
      std::memcpy(buffer.on_host<std::byte>(row * tensor.row_bytes),
                  static_cast<const std::byte*>(from.data) + row * from.row_bytes, tensor.row_bytes);
    }
  }
  tensor.matrix.bytes = buffer.on_gpu<const uint8_t>();
  tensor.matrix.stride = tensor.row_bytes;
}

void Weights::mark_picks(const pi_tensor& from, Tensor& tensor) {
  const Buffer& marks = buffers_.emplace_back(gpu_.allocate(from.rows / rows_per_pick(from)));
  std::memset(marks.on_host<uint8_t>(), 0, marks.bytes());
  for (const uint32_t pick : std::span(from.picks, from.pick_count)) *marks.on_host<uint8_t>(pick) = 1;
  tensor.picked = marks.on_gpu<const uint8_t>();
}

void Weights::decode_vectors(std::span<const pi_tensor> tensors) {
  std::size_t bytes = 0;
  for (const pi_tensor& tensor : tensors) bytes += is_vector(tensor) ? tensor.columns * sizeof(float) : 0;
  vectors_ = gpu_.allocate(bytes);
  Commands commands;
  for (const Buffer& buffer : buffers_) commands.read(buffer);
  commands.write(vectors_);
  std::size_t offset = 0;
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    if (!is_vector(tensors[id])) continue;
    Tensor& tensor = tensors_[id];
    commands.add(tensor.kernel("embed"), {divide_up(tensor.matrix.columns, kThreads * kPieceValues)},
                 Embed{.table = tensor.matrix, .result = vectors_.on_gpu<float>(offset)});
    tensor.floats = vectors_.on_gpu<const float>(offset);
    tensor.host_floats = vectors_.on_host<const float>(offset);
    offset += tensor.matrix.columns * sizeof(float);
  }
  gpu_.run(commands);
}

const Tensor& Weights::operator[](pi_id id) const {
  static constexpr Tensor kNone{};
  if (id == 0) return kNone;
  if (id < tensors_.size() && tensors_[id].matrix.rows != 0) return tensors_[id];
  if (base_ != nullptr) return (*base_)[id];
  throw Failure(PI_FAILED, "a program uses tensor " + std::to_string(id) +
                               ", which was not loaded; please report this fault in the daemon");
}

void Weights::declare_use(Commands& commands) const {
  for (const Buffer& buffer : buffers_) commands.read(buffer);
  commands.read(vectors_);
  if (base_ != nullptr) base_->declare_use(commands);
}

}  // namespace powerinfer::metal
