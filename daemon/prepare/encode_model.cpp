#include "daemon/prepare/encode_model.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <map>

#include "daemon/prepare/gguf_writer.hpp"
#include "daemon/prepare/job_steps.hpp"
#include "daemon/prepare/quantize.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// One thread's work between two looks at the job's control: about 10 ms of the slowest type.
constexpr std::uint64_t kValuesPerTask = 1 << 18;
constexpr std::uint64_t kMaxRowValues = 1 << 24;

bool is_quantised(TensorType type) { return layout_of(type).block_values > 1; }

// The nearest type whose blocks fill the tensor's rows.
TensorType fitting_type(const Tensor& tensor, TensorType wanted) {
  const auto fits = [&](TensorType type) { return tensor.columns() % layout_of(type).block_values == 0; };
  if (fits(wanted)) return wanted;
  const TensorType simpler = wanted == TensorType::kQ4_K ? TensorType::kQ4_0 : TensorType::kQ8_0;
  return fits(simpler) ? simpler : tensor.type;
}

std::vector<TensorInfo> choose_types(const SourceModel& model, TensorType wanted, const JobControl& control) {
  const bool tied = std::ranges::count(model.tensors, "output.weight", &Tensor::name) == 0;
  const bool four_bits = wanted == TensorType::kQ4_0 || wanted == TensorType::kQ4_K;
  const bool is_gpt2 = model.metadata.string("general.architecture") == "gpt2";
  std::vector<TensorInfo> infos;
  std::map<TensorType, std::vector<const Tensor*>> misfits;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.columns() > kMaxRowValues) {
      fail(ErrorKind::kBadModel, "tensor {} has rows of more than {} values; check the model", tensor.name,
           kMaxRowValues);
    }
    const bool is_output = tensor.name == (tied ? "token_embd.weight" : "output.weight");
    TensorType type = fitting_type(tensor, wanted);
    if (tensor.shape.size() == 1 || tensor.name == "position_embd.weight") {
      type = TensorType::kF32;
    } else if (is_output && is_gpt2 && is_quantised(wanted) && !is_quantised(tensor.type)) {
      // A quantised matrix has its input rounded to 8 bits, and a few channels of gpt2's last one dwarf the rest.
      type = TensorType::kF16;
    } else if (is_output && four_bits) {
      // Its errors go straight into the logits.
      type = tensor.type == wanted ? wanted : fitting_type(tensor, TensorType::kQ6_K);
    } else if (type != wanted) {
      misfits[type].push_back(&tensor);
    }
    infos.push_back({tensor.name, type, tensor.shape});
  }
  for (const auto& [type, tensors] : misfits) {
    send_warning(control, fmt::format("{} of the matrices are {}, as their rows do not divide into {}'s blocks of {}; "
                                      "{} has rows of {}",
                                      tensors.size(), type_name(type), type_name(wanted),
                                      layout_of(wanted).block_values, tensors[0]->name, tensors[0]->columns()));
  }
  return infos;
}

void warn_of_losses(const SourceModel& model, const std::vector<TensorInfo>& infos, const JobControl& control) {
  const Tensor* requantised = nullptr;
  const TensorInfo* unusual_down = nullptr;
  for (std::size_t i = 0; i < infos.size(); ++i) {
    const TensorType from = model.tensors[i].type, to = infos[i].type;
    if (is_quantised(from) && from != to) requantised = &model.tensors[i];
    const bool original_runs = to == TensorType::kF16 || to == TensorType::kQ4_0;
    if (infos[i].name.ends_with("ffn_down_t.weight") && !original_runs) unusual_down = &infos[i];
  }
  if (requantised != nullptr) {
    send_warning(control, fmt::format("the source is already quantised ({}), and what that lost stays lost; an "
                                      "unquantised source gives a better model",
                                      type_name(requantised->type)));
  }
  if (unusual_down != nullptr) {
    send_warning(control, fmt::format("the original PowerInfer cannot run this file, as it needs ffn_down_t in F16 or "
                                      "Q4_0, not {}",
                                      type_name(unusual_down->type)));
  }
}

// The value of `general.file_type`.
std::uint32_t file_type_number(TensorType type) {
  switch (type) {
    case TensorType::kQ8_0:
      return 7;
    case TensorType::kQ4_K:
      return 14;
    case TensorType::kQ6_K:
      return 18;
    case TensorType::kBF16:
      return 32;
    default:
      return static_cast<std::uint32_t>(type);
  }
}

// Turns rows of one tensor into rows of another type.
class RowEncoder {
 public:
  RowEncoder(const SourceTensor& source, TensorType type) : source_(source), type_(type) {
    const bool reordered_vector = source.shape.size() == 1 && source.row_order;
    columns_ = reordered_vector ? 1 : source.columns();
    rows_ = reordered_vector ? source.columns() : source.rows();
  }

  std::uint64_t rows() const { return rows_; }
  std::uint64_t rows_per_task() const { return std::max<std::uint64_t>(1, kValuesPerTask / columns_); }

  // Up to rows_per_task() rows.
  std::vector<std::byte> encode(std::uint64_t first) const {
    const std::uint64_t count = std::min(rows_per_task(), rows_ - first);
    const std::size_t row_bytes = bytes_of(type_, columns_);
    std::vector<std::byte> encoded(count * row_bytes), gathered;
    std::vector<float> values(columns_);
    try {
      for (std::uint64_t i = 0; i < count; ++i) {
        const auto from = source_row(first + i, gathered);
        const auto to = std::span(encoded).subspan(i * row_bytes, row_bytes);
        decode_row(source_.type, from, values);
        if (source_.type == type_) {
          require_finite(values);
          std::memcpy(to.data(), from.data(), row_bytes);
        } else {
          encode_row(type_, values, to);
        }
      }
    } catch (const Error& error) {
      fail(error.kind(), "in tensor {}, {}", source_.name, error.what());
    }
    return encoded;
  }

 private:
  std::span<const std::byte> source_row(std::uint64_t row, std::vector<std::byte>& gathered) const {
    if (source_.row_order) row = source_.row_order(row);
    const std::size_t row_bytes = bytes_of(source_.type, columns_);
    if (!source_.transposed) return source_.data.subspan(row * row_bytes, row_bytes);
    gathered.resize(row_bytes);
    const std::size_t size = row_bytes / columns_;
    for (std::uint64_t column = 0; column < columns_; ++column) {
      std::memcpy(&gathered[column * size], &source_.data[(column * rows_ + row) * size], size);
    }
    return gathered;
  }

  const SourceTensor& source_;
  TensorType type_;
  std::uint64_t columns_, rows_;
};

// The rows from `row` on, one task for each thread. Moves `row` past them.
std::vector<std::vector<std::byte>> encode_in_parallel(const RowEncoder& encoder, std::uint64_t& row, int threads) {
  std::vector<std::future<std::vector<std::byte>>> tasks;
  do {
    const auto policy = tasks.empty() ? std::launch::deferred : std::launch::async;
    tasks.push_back(std::async(policy, [&encoder, row] { return encoder.encode(row); }));
    row += encoder.rows_per_task();
  } while (row < encoder.rows() && std::ssize(tasks) < threads);
  std::vector<std::vector<std::byte>> pieces;
  pieces.reserve(tasks.size());
  for (auto& task : tasks) pieces.push_back(task.get());
  return pieces;
}

}  // namespace

void encode_model(SourceModel model, TensorType type, ModelDraft& draft, const JobControl& control) {
  const std::vector<TensorInfo> infos = choose_types(model, type, control);
  warn_of_losses(model, infos, control);
  model.metadata.set_integer("general.file_type", file_type_number(type));
  model.metadata.set_integer("general.quantization_version", 2);
  std::uint64_t total = 0;
  for (const TensorInfo& info : infos) total += info.bytes();
  draft.require_space(total);

  const auto path = draft.add_file(fmt::format("model.{}{}.gguf", type_name(type), model.sparse ? ".powerinfer" : ""));
  GgufWriter writer(path, model.metadata, infos, model.sparse);
  StageMeter meter(control, fmt::format("converting to {}", type_name(type)), total);
  for (std::size_t i = 0; i < infos.size(); ++i) {
    const RowEncoder encoder(model.tensors[i], infos[i].type);
    for (std::uint64_t row = 0; row < encoder.rows();) {
      for (const std::vector<std::byte>& piece : encode_in_parallel(encoder, row, control.threads)) {
        writer.append(piece);
        meter.advance(piece.size());
      }
      model.check_and_release_pages();
    }
  }
  writer.finish();
}

}  // namespace powerinfer
