#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "platform/descriptor.hpp"
#include "protocol/error.hpp"

namespace powerinfer::client {

// What the daemon reads of a model, opened with our own rights: a GGUF file with its other parts and its profile, or
// the files of a checkpoint's folder.
struct ModelFiles {
  std::vector<std::string> paths;
  std::vector<Descriptor> descriptors;
  std::optional<Error> problem;  // if so, there are no files
};

// Any path may be empty. `predictors` is a folder, and `output` a file that is opened for writing too.
ModelFiles open_model_files(const std::filesystem::path& model, const std::filesystem::path& predictors,
                            const std::filesystem::path& output = {});

// Those of a model's files that can be opened.
ModelFiles open_present_files(const std::filesystem::path& model);

}  // namespace powerinfer::client
