#include "daemon/prepare/tensor_rules.hpp"

#include <algorithm>
#include <cstring>

#include "daemon/prepare/quantize.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr std::size_t kPackedBlockValues = 32;
constexpr std::size_t kPackedBlockBytes = kPackedBlockValues / 2;

std::string shape_text(const std::vector<std::uint64_t>& shape) { return Json::array_of(shape).dump(); }

SourceTensor made_by(const TensorRule& rule, TensorType type, RowMaker make_row) {
  return {{rule.target, type, rule.shape, {}}, {}, false, std::move(make_row)};
}

// A checkpoint's byte holds two neighbours. GGUF's byte j holds values j and j + 16.
void repack_block(std::span<const std::byte> from, std::span<std::byte> to) {
  const auto code = [&](std::size_t value) { return from[value / 2] >> (value % 2 * 4) & std::byte{15}; };
  for (std::size_t j = 0; j < kPackedBlockBytes; ++j) to[j] = code(j) | code(j + kPackedBlockBytes) << 4;
}

}  // namespace

// `shape` is in PyTorch's order.
const CheckpointTensor& TensorBinder::take(const std::string& name, const Shape& shape, bool packed) {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) {
    fail(ErrorKind::kBadModel,
         "the checkpoint lacks the tensor {}; check that its weights and config.json belong together", name);
  }
  const CheckpointTensor& tensor = entry->second;
  if (packed ? tensor.dtype != "U8" : !tensor.type) {
    fail(ErrorKind::kUnsupportedModel, "tensor {} has the type {:.20}; use a checkpoint {}", name, tensor.dtype,
         packed ? "that has MXFP4 in U8" : "in F32, F16 or BF16");
  }
  if (tensor.shape != shape) {
    fail(ErrorKind::kBadModel,
         "tensor {} has the shape {}, but config.json implies {}; check that they belong together", name,
         shape_text(tensor.shape), shape_text(shape));
  }
  taken_.insert(name);
  return tensor;
}

SourceTensor TensorBinder::bind_less_one(const TensorRule& rule) {
  const CheckpointTensor& stored = take(rule.source, rule.shape);
  return made_by(rule, TensorType::kF32, [stored](std::uint64_t /*row*/, std::span<std::byte> bytes) {
    std::vector<float> values(stored.shape[0]);
    decode_row(*stored.type, stored.data, values);
    for (float& value : values) value += 1;
    std::memcpy(bytes.data(), values.data(), bytes.size());
  });
}

SourceTensor TensorBinder::bind_each_expert(const TensorRule& rule) {
  const std::uint64_t rows = rule.shape[1];
  std::vector<std::span<const std::byte>> matrices;
  std::optional<TensorType> type;
  while (matrices.size() < rule.shape[2]) {
    std::string name = rule.source;
    name.replace(name.find('#'), 1, std::to_string(matrices.size()));
    const CheckpointTensor& matrix = take(name, {rows, rule.shape[0]});
    if (type && matrix.type != type) {
      fail(ErrorKind::kUnsupportedModel, "tensor {} is {}, unlike the experts before it; save them all in one type",
           name, matrix.dtype);
    }
    type = matrix.type;
    matrices.push_back(matrix.data);
  }
  return made_by(rule, type.value(), [matrices, rows](std::uint64_t row, std::span<std::byte> bytes) {
    std::ranges::copy(matrices[row / rows].subspan(row % rows * bytes.size(), bytes.size()), bytes.begin());
  });
}

// In both kinds, the values of one row of the result lie at equal distances.
SourceTensor TensorBinder::bind_strided(const TensorRule& rule) {
  const bool is_bias = rule.storage == Storage::kBiasStack;
  const std::uint64_t columns = rule.shape[0], rows = is_bias ? 1 : rule.shape[1];
  const std::uint64_t ways = rule.ways, way = rule.way, experts = rule.shape.back();
  const CheckpointTensor& stored =
      take(rule.source, is_bias ? Shape{experts, columns * ways} : Shape{experts, columns, rows * ways});
  const std::size_t size = bytes_of(*stored.type, 1);
  return made_by(rule, *stored.type, [=, data = stored.data](std::uint64_t row, std::span<std::byte> bytes) {
    const std::uint64_t first = (row / rows * columns * rows + row % rows) * ways + way;
    for (std::uint64_t column = 0; column < columns; ++column) {
      std::memcpy(&bytes[column * size], &data[(first + column * rows * ways) * size], size);
    }
  });
}

SourceTensor TensorBinder::bind_packed(const TensorRule& rule) {
  if (rule.shape[0] % kPackedBlockValues != 0) {
    fail(ErrorKind::kBadModel, "config.json gives {} rows of {} values, which MXFP4 cannot hold; correct the file",
         rule.source, rule.shape[0]);
  }
  const std::uint64_t blocks = rule.shape[0] / kPackedBlockValues, ways = rule.ways, way = rule.way;
  Shape shape{rule.shape[2], rule.shape[1] * ways, blocks};
  const std::span scales = take(rule.source + "_scales", shape, true).data;
  shape.push_back(kPackedBlockBytes);
  const std::span codes = take(rule.source + "_blocks", shape, true).data;
  return made_by(rule, TensorType::kMXFP4, [=](std::uint64_t row, std::span<std::byte> bytes) {
    for (std::uint64_t block = 0; block < blocks; ++block) {
      const std::uint64_t from = (row * ways + way) * blocks + block;
      const std::span to = bytes.subspan(block * (1 + kPackedBlockBytes));
      to[0] = scales[from];
      repack_block(codes.subspan(from * kPackedBlockBytes), to.subspan(1));
    }
  });
}

SourceTensor TensorBinder::bind(const TensorRule& rule) {
  switch (rule.storage) {
    case Storage::kLessOne:
      return bind_less_one(rule);
    case Storage::kEachExpert:
      return bind_each_expert(rule);
    case Storage::kBiasStack:
    case Storage::kTransposedStack:
      return bind_strided(rule);
    case Storage::kPackedStack:
      return bind_packed(rule);
    case Storage::kPlain:
    case Storage::kTransposed:
      break;
  }
  const bool transposed = rule.storage == Storage::kTransposed;
  const CheckpointTensor& stored =
      take(rule.source, transposed ? rule.shape : Shape(rule.shape.rbegin(), rule.shape.rend()));
  return {{rule.target, *stored.type, rule.shape, stored.data}, rule.row_order, transposed};
}

std::string TensorBinder::leftover() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(name)) return name;
  }
  return "";
}

}  // namespace powerinfer
