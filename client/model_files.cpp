#include "client/model_files.hpp"

#include <algorithm>
#include <initializer_list>

#include "platform/files.hpp"
#include "protocol/split_name.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::client {
namespace {

namespace fs = std::filesystem;

void add_model_file(ModelFiles& files, const fs::path& path, const fs::path& passed_as,
                    platform::Opening how = platform::Opening::kRead) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) && !error)
    fail(ErrorKind::kBadModel, "{} is not a regular file; name a model file", path.string());
  Descriptor file = platform::open_file(path, how);
  if (!file) {
    const std::string cause = errno_text();
    fail(ErrorKind::kModelNotFound, "cannot open {}: {}; check the path and its permissions", path.string(), cause);
  }
  files.paths.push_back(passed_as.string());
  files.descriptors.push_back(std::move(file));
}

std::vector<fs::path> files_ending(const fs::path& folder, std::initializer_list<std::string_view> endings) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename().string();
    const auto is_ending = [&](std::string_view ending) { return name.ends_with(ending); };
    if (std::ranges::any_of(endings, is_ending) && valid_utf8_prefix(name) == name.size()) found.push_back(at->path());
  }
  return found;
}

std::vector<fs::path> checkpoint_files(const fs::path& folder) {
  return files_ending(folder, {".json", ".safetensors", ".bin", ".model", ".jinja", "merges.txt"});
}

std::vector<fs::path> gguf_parts(const fs::path& model) {
  const auto split = SplitName::parse(model.filename().string());
  if (!split) return {model};
  std::vector<fs::path> parts;
  for (int number = 1; number <= split->count; ++number) parts.push_back(model.parent_path() / split->part(number));
  return parts;
}

void add_if_readable(ModelFiles& files, const fs::path& path, const fs::path& passed_as) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored) && platform::open_file(path, platform::Opening::kRead))
    add_model_file(files, path, passed_as);
}

void add_checkpoint(ModelFiles& files, const fs::path& folder) {
  for (const fs::path& file : checkpoint_files(folder)) add_model_file(files, file, file);
  if (files.paths.empty())
    fail(ErrorKind::kBadModel, "{} is a folder without config.json; name a checkpoint or a .gguf file",
         folder.string());
}

void add_profile(ModelFiles& files, const fs::path& model) {
  std::error_code ignored;
  const fs::path beside = model.parent_path() / "activation";
  const fs::path folder =
      fs::is_directory(beside, ignored) ? beside : fs::canonical(model, ignored).parent_path() / "activation";
  // The daemon warns of a layer that has no file.
  for (const fs::path& file : files_ending(folder, {".pt"})) add_if_readable(files, file, beside / file.filename());
}

void add_predictors(ModelFiles& files, const fs::path& folder) {
  for (const fs::path& file : files_ending(folder, {".pt", "config.json"})) {
    if (std::ranges::count(files.paths, file.string()) == 0) add_model_file(files, file, file);
  }
}

void add_gguf(ModelFiles& files, const fs::path& model) {
  for (const fs::path& part : gguf_parts(model)) add_model_file(files, part, part);
  add_profile(files, fs::path(files.paths.front()));
}

}  // namespace

ModelFiles open_model_files(const fs::path& model, const fs::path& predictors, const fs::path& output) {
  try {
    ModelFiles files;
    std::error_code ignored;
    if (!model.empty()) (fs::is_directory(model, ignored) ? add_checkpoint : add_gguf)(files, model);
    if (!predictors.empty()) add_predictors(files, predictors);
    if (!output.empty()) add_model_file(files, output, output, platform::Opening::kReadWrite);
    return files;
  } catch (const Error& error) {
    return {.problem = error};
  }
}

ModelFiles open_present_files(const fs::path& model) {
  ModelFiles files;
  std::error_code ignored;
  for (const fs::path& file : (fs::is_directory(model, ignored) ? checkpoint_files : gguf_parts)(model))
    add_if_readable(files, file, file);
  return files;
}

}  // namespace powerinfer::client
