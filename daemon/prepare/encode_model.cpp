#include "daemon/prepare/encode_model.hpp"

#include <algorithm>
#include <map>

#include "daemon/prepare/encode_tensor.hpp"
#include "daemon/prepare/job_steps.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// These are small, and a router's least error may choose another expert.
bool stays_exact(const Tensor& tensor) {
  return tensor.shape.size() == 1 || tensor.name.ends_with(".bias") || tensor.name == "position_embd.weight" ||
         tensor.name.find(".ffn_gate_inp") != std::string::npos;
}

std::vector<TensorInfo> suit_types(const SourceModel& model, TensorType wanted, const JobControl& control) {
  const bool tied = std::ranges::count(model.tensors, "output.weight", &Tensor::name) == 0;
  const bool few_bits = bytes_of(wanted, 256) < bytes_of(TensorType::kQ6_K, 256);
  const bool is_gpt2 = model.metadata.string("general.architecture") == "gpt2";
  std::vector<TensorInfo> infos;
  std::map<TensorType, std::vector<const Tensor*>> misfits;
  for (const Tensor& tensor : model.tensors) {
    const bool is_output = tensor.name == (tied ? "token_embd.weight" : "output.weight");
    TensorType type = fitting_type(tensor, wanted);
    if (stays_exact(tensor)) {
      type = TensorType::kF32;
    } else if (tensor.type == TensorType::kMXFP4 && tensor.shape.size() == 3) {
      // gpt-oss's experts were trained in it, so another type could only be larger or worse.
      type = tensor.type;
    } else if (is_output && is_gpt2 && is_quantised(wanted) && !is_quantised(tensor.type)) {
      // A quantised matrix has its input rounded to 8 bits, and a few channels of gpt2's last one dwarf the rest.
      type = TensorType::kF16;
    } else if (is_output && few_bits) {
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

void warn_of_other_programs(const SourceModel& model, const std::vector<TensorInfo>& infos, const JobControl& control) {
  for (const std::string& warning : model.other_programs_warnings) send_warning(control, warning);
  const auto unusual_down = std::ranges::find_if(infos, [](const TensorInfo& info) {
    return info.name.ends_with("ffn_down_t.weight") && info.type != TensorType::kF16 && info.type != TensorType::kQ4_0;
  });
  if (unusual_down == infos.end()) return;
  send_warning(control, fmt::format("the original PowerInfer cannot run this file, as it needs ffn_down_t in F16 or "
                                    "Q4_0, not {}",
                                    type_name(unusual_down->type)));
}

// The value of `general.file_type`.
std::uint32_t file_type_number(TensorType type) {
  using enum TensorType;
  // Of a type's mixtures, the one with the fewest other types.
  static const std::map<TensorType, std::uint32_t> kNumbers{
      {kF32, 0},   {kF16, 1},   {kQ4_0, 2},  {kQ4_1, 3},  {kQ8_0, 7},    {kQ5_0, 8},    {kQ5_1, 9},  {kQ2_K, 10},
      {kQ3_K, 11}, {kQ4_K, 14}, {kQ5_K, 16}, {kQ6_K, 18}, {kIQ4_NL, 25}, {kIQ4_XS, 30}, {kBF16, 32}, {kMXFP4, 38}};
  return kNumbers.at(type);
}

// The type with blocks of 32 that is nearest in bits, and has no fewer.
TensorType with_short_blocks(TensorType type) {
  using enum TensorType;
  if (type == kQ2_K || type == kQ3_K || type == kQ4_K) return kQ4_0;
  if (type == kIQ4_XS) return kIQ4_NL;
  return type == kQ5_K ? kQ5_0 : kQ8_0;
}

std::vector<TensorInfo> plan_encoding(SourceModel& model, TensorType type, const JobControl& control) {
  std::vector<TensorInfo> infos = choose_types(model, type, control);
  warn_of_other_programs(model, infos, control);
  record_file_type(model.metadata, type);
  return infos;
}

std::string converting_to(TensorType type) { return fmt::format("converting to {}", type_name(type)); }

std::uint64_t total_bytes(std::span<const TensorInfo> infos) {
  std::uint64_t total = 0;
  for (const TensorInfo& info : infos) total += info.bytes();
  return total;
}

void write_tensors(const SourceModel& model, std::span<const TensorInfo> infos, OutputFile file,
                   const std::string& stage, const JobControl& control) {
  GgufWriter writer(std::move(file), model.metadata, infos, model.sparse && !model.prepared);
  StageMeter meter(control, stage, total_bytes(infos));
  for (std::size_t i = 0; i < infos.size(); ++i) {
    encode_tensor(model.tensors[i], infos[i].type, control.threads, [&](std::span<const std::byte> piece) {
      writer.append(piece);
      meter.advance(piece.size());
      model.check_and_release_pages();
    });
  }
  writer.finish();
}

}  // namespace

TensorType fitting_type(const Tensor& tensor, TensorType wanted) {
  const auto fits = [&](TensorType type) { return tensor.columns() % layout_of(type).block_values == 0; };
  if (fits(wanted)) return wanted;
  const TensorType simpler = with_short_blocks(wanted);
  return fits(simpler) ? simpler : fits(tensor.type) ? tensor.type : TensorType::kF16;
}

std::vector<TensorInfo> choose_types(const SourceModel& model, TensorType wanted, const JobControl& control) {
  std::vector<TensorInfo> infos = suit_types(model, wanted, control);
  for (std::size_t i = 0; i < infos.size(); ++i) {
    const TensorType from = model.tensors[i].type;
    if (!is_quantised(from) || from == infos[i].type) continue;
    send_warning(control, fmt::format("the source is already quantised ({}), and what that lost stays lost; an "
                                      "unquantised source gives a better model",
                                      type_name(from)));
    break;
  }
  return infos;
}

void record_file_type(Metadata& metadata, TensorType type) {
  metadata.set_integer("general.file_type", file_type_number(type));
  metadata.set_integer("general.quantization_version", 2);
}

std::filesystem::path write_model(const SourceModel& model, std::span<const TensorInfo> infos,
                                  const std::string& file_name, const std::string& stage, ModelDraft& draft,
                                  const JobControl& control) {
  draft.require_space(total_bytes(infos));
  std::filesystem::path path = draft.add_file(file_name);
  write_tensors(model, infos, OutputFile(path), stage, control);
  return path;
}

void encode_model(SourceModel model, TensorType type, ModelDraft& draft, const JobControl& control) {
  const std::vector<TensorInfo> infos = plan_encoding(model, type, control);
  write_model(model, infos, fmt::format("model.{}{}.gguf", type_name(type), model.sparse ? ".powerinfer" : ""),
              converting_to(type), draft, control);
}

void encode_model(SourceModel model, TensorType type, OutputFile file, const JobControl& control) {
  const std::vector<TensorInfo> infos = plan_encoding(model, type, control);
  write_tensors(model, infos, std::move(file), converting_to(type), control);
}

}  // namespace powerinfer
