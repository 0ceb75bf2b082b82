#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"

namespace powerinfer::tokenizing {

// The steps that tokenizer.json names without giving a pattern.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigitPattern = R"(\p{N})";
constexpr std::string_view kDigitsPattern = R"(\p{N}+)";
constexpr std::string_view kPunctuationPattern = R"([\p{P}$+<=>^`|~]+)";

// What a family of byte-level BPE vocabularies does to text before merging.
struct PreTokenizer {
  std::vector<std::string_view> names;     // values of tokenizer.ggml.pre; we write the first
  std::vector<std::string_view> patterns;  // for a Splitter
  // The steps in tokenizer.json, where they differ from `patterns` in a way that cannot change a token.
  std::vector<std::string_view> published;
  bool nfc = false;
  bool ignore_merges = false;            // a word that is a token is taken whole
  bool adds_bos = false;                 // unless the file says otherwise
  bool merges_make_every_token = false;  // so ignore_merges changes nothing, and tokenizer.json has it either way
};

std::span<const PreTokenizer> pre_tokenizers();

// These throw unsupported_model.
const PreTokenizer& pre_tokenizer_named(std::string_view name);
const PreTokenizer& pre_tokenizer_of(const Metadata& metadata);

}  // namespace powerinfer::tokenizing
