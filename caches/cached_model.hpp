#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/error.hpp"
#include "protocol/json.hpp"

namespace powerinfer {

// A model that another program has downloaded. It stays that program's: we only read it.
struct CachedModel {
  enum class Source { kHuggingFace, kOllama };

  std::string name;
  Source source = Source::kHuggingFace;
  std::filesystem::path path;  // a GGUF file, its first part, or a checkpoint's folder; with a problem, maybe nothing
  std::uint64_t bytes = 0;
  bool is_checkpoint = false;
  std::optional<Error> problem;
  std::vector<std::string> warnings;

  bool is_runnable() const { return !problem && !is_checkpoint; }
  // Throws its problem. The second also throws for a checkpoint.
  void require_whole() const;
  void require_runnable() const;
  // Throws forbidden, and says whose it is.
  [[noreturn]] void refuse_removal() const;
  // As an item of `cached` in the result of `list`.
  Json entry() const;
};

// What a name stands for if it could mean any of these.
CachedModel ambiguous_model(const std::string& name, const std::vector<std::string>& choices);

}  // namespace powerinfer
