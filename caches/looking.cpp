#include "caches/looking.hpp"

#include <algorithm>

#include "platform/files.hpp"
#include "protocol/ascii.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

std::vector<std::string> names_in_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    std::string name = at->path().filename().string();
    const bool has_control = std::ranges::any_of(name, is_ascii_control);
    if (!name.starts_with('.') && !has_control && valid_utf8_prefix(name) == name.size())
      names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

std::optional<std::size_t> find_ignoring_case(const std::vector<std::string>& names, std::string_view name) {
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = std::ranges::find(names, ascii_lower(name), ascii_lower);
  return found == names.end() ? std::nullopt : std::optional<std::size_t>(found - names.begin());
}

std::optional<std::uint64_t> size_of_file(const fs::path& path) {
  const auto status = platform::status_at(path);
  return status && status->kind == platform::FileStatus::Kind::kFile ? std::optional(status->size) : std::nullopt;
}

std::string text_of_small_file(const fs::path& path) {
  constexpr std::uint64_t kMaxBytes = 16 << 20;
  const Descriptor file = platform::open_file(path, platform::Opening::kRead);
  const auto status = file ? platform::status_of(file.get()) : std::nullopt;
  if (!status) {
    const ErrorKind kind = errno == EACCES ? ErrorKind::kForbidden : ErrorKind::kBadModel;
    fail(kind, "it cannot be opened: {}", errno_text());
  }
  if (status->kind != platform::FileStatus::Kind::kFile) fail(ErrorKind::kBadModel, "it is not a regular file");
  if (status->size > kMaxBytes) fail(ErrorKind::kBadModel, "it has more than {}", format_bytes(kMaxBytes));
  return platform::read_whole(file.get());
}

Json object_in_file(const fs::path& path) {
  const std::string text = text_of_small_file(path);
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Error& error) {
    fail(ErrorKind::kBadModel, "it is {}", error.what());
  }
  if (!json.is_object()) fail(ErrorKind::kBadModel, "it holds {}, not an object", json.type_name());
  return json;
}

}  // namespace powerinfer
