#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "daemon/prepare/gguf_writer.hpp"

namespace powerinfer::testing {

// A tiny llama whose next token depends on the last one alone. Each token of the script leads to the one after it,
// and every other token leads to the first. So a script that ends with one of its earlier tokens loops for ever.
//
// The script spells tokens as a SentencePiece vocabulary does: "▁one", "<0xF0>", "<|im_end|>". The template is ChatML.
struct ScriptedModel {
  static constexpr int kBos = 1;
  static constexpr int kTurnStart = 3;
  static constexpr int kTurnEnd = 4;
  static constexpr int kFirstByte = 5;
  static constexpr int kFirstWord = kFirstByte + 256;  // the script's own tokens follow, in its order
  static constexpr int kWidth = 32;
  static constexpr int kContext = 4096;

  explicit ScriptedModel(const std::vector<std::string>& script);

  // " one two three four", and the end of the turn.
  static ScriptedModel counting();
  // " tick tock tick tock ..."
  static ScriptedModel endless();

  // The file is dated back, so that changing it shows however coarse the file system's clock is.
  void write(const std::filesystem::path& path) const;
  // As STEM-00001-of-00003.gguf and so on.
  std::vector<std::filesystem::path> write_parts(const std::filesystem::path& stem, int count) const;

  Metadata metadata;
  std::vector<FloatTensor> tensors;  // the last is output.weight
};

}  // namespace powerinfer::testing
