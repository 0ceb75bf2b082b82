#include "client/options.hpp"

namespace powerinfer::client {

std::string absolute_path(const std::filesystem::path& path) {
  // Links stay as they are, since the files beside a link may belong to the model. So ".." must stay too.
  std::filesystem::path result;
  for (const auto& part : std::filesystem::absolute(path)) {
    if (!part.empty() && part != ".") result /= part;
  }
  return result;
}

std::string resolve_model(const std::string& model) {
  // A folder does not count: after `pi prepare gpt2`, the folder gpt2 must not hide the model of that name.
  std::error_code ignored;
  const bool is_path =
      model.starts_with("./") || model.starts_with("../") || std::filesystem::is_regular_file(model, ignored);
  return is_path ? absolute_path(model) : model;
}

Json with_model(Json params, const std::string& model) {
  if (!model.empty()) params.set("model", resolve_model(model));
  return params;
}

}  // namespace powerinfer::client
