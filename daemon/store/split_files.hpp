#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace powerinfer {

// The name of one file of a split model: STEM-00002-of-00003.gguf.
struct SplitName {
  std::string stem;
  int number = 0;  // from 1
  int count = 0;

  static std::optional<SplitName> parse(std::string_view file_name);
  std::string part(int other_number) const;
};

// All files of the model that `path` belongs to, in order: just `path` unless it is named as a part.
// Throws bad_model, naming the part that is missing.
std::vector<std::filesystem::path> model_parts(const std::filesystem::path& path);

}  // namespace powerinfer
