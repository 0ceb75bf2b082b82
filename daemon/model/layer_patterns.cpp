#include "daemon/model/layer_patterns.hpp"

#include "protocol/error.hpp"

namespace powerinfer {

std::vector<std::uint32_t> read_windows(const ArchitectureKeys& keys, UsualWindows usual) {
  constexpr std::string_view kSize = "attention.sliding_window";
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const Metadata& metadata = keys.metadata();
  std::vector<std::uint32_t> windows(keys.size("block_count"));
  if (metadata.integer(keys.key(kSize)).value_or(usual.size) == 0) return windows;
  const std::uint32_t size = keys.size(kSize, usual.size);

  const auto pattern = metadata.entries().find(keys.key(kPattern));
  if (pattern != metadata.entries().end() && pattern->second.is_array) {
    const std::vector<bool> slides = read_layer_flags(keys, kPattern).value();
    for (std::size_t layer = 0; layer < windows.size(); ++layer) windows[layer] = slides[layer] ? size : 0;
    return windows;
  }
  const bool has_period = metadata.integer(keys.key(kPattern)).value_or(usual.period) != 0;
  const std::uint32_t period = has_period ? keys.size(kPattern, usual.period) : 0;
  for (std::size_t layer = 0; layer < windows.size(); ++layer) {
    windows[layer] = has_period && layer % period == (usual.full_first ? 0 : period - 1) ? 0 : size;
  }
  return windows;
}

std::optional<std::vector<bool>> read_layer_flags(const ArchitectureKeys& keys, std::string_view name) {
  const Metadata::Integers* flags = keys.metadata().integers(keys.key(name));
  if (flags == nullptr) return std::nullopt;
  if (const std::uint32_t layers = keys.size("block_count"); flags->size() != layers) {
    fail(ErrorKind::kBadModel, "{} has {} entries for {} layers; convert or download the model again", keys.key(name),
         flags->size(), layers);
  }
  return std::vector<bool>(flags->begin(), flags->end());
}

}  // namespace powerinfer
