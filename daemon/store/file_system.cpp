#include "daemon/store/file_system.hpp"

#include <algorithm>
#include <cerrno>
#include <random>

#include "daemon/store/output_file.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void fail_on_path(std::string_view action, const fs::path& path) {
  const std::string cause = errno_text();
  fail(ErrorKind::kStorageFailed, "cannot {} {}: {}; check it and its permissions", action, path.string(), cause);
}

bool is_windows_device(std::string_view name) {
  const std::string stem = ascii_lower(name.substr(0, name.find('.')));
  const bool port = stem.size() == 4 && (stem.starts_with("com") || stem.starts_with("lpt"));
  return (port && stem[3] >= '0' && stem[3] <= '9') || stem == "con" || stem == "prn" || stem == "aux" || stem == "nul";
}

}  // namespace

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  fail(ErrorKind::kStorageFailed, "cannot make {}: {}; fix that, or choose another folder with --models-dir",
       folder.string(), error.message());
}

void sync_folder(const fs::path& folder) {
  if (!platform::sync_folder(folder)) fail_on_path("sync", folder);
}

void write_atomically(const fs::path& path, std::string_view text) {
  const fs::path temporary = fmt::format("{}.{:08x}.new", path.string(), std::random_device()());
  try {
    OutputFile file(temporary);
    file.append(std::as_bytes(std::span(text)));
    file.sync();
    fs::rename(temporary, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
    throw;
  }
  sync_folder(path.parent_path());
}

std::optional<std::string> read_small_file(const InputPath& path, std::uint64_t limit) {
  const Descriptor descriptor = path.open();
  if (!descriptor && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  const auto status = descriptor ? platform::status_of(descriptor.get()) : std::nullopt;
  if (!status) fail_on_path("read", path.name());
  if (status->kind != platform::FileStatus::Kind::kFile) return std::nullopt;
  if (status->size > limit) {
    fail(ErrorKind::kBadModel, "{} has more than {}, so it is not what its name says; replace it", path.string(),
         format_bytes(limit));
  }
  std::string text(status->size, '\0');
  for (std::size_t done = 0; done < text.size();) {
    const std::ptrdiff_t count = platform::read_at(descriptor.get(), std::span(text).subspan(done), done);
    if (count < 0) fail_on_path("read", path.name());
    if (count == 0) text.resize(done);
    done += count;
  }
  return text;
}

bool is_file(const fs::path& path) { return InputPath(path).is_file(); }

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

std::uint64_t folder_bytes(const fs::path& folder) {
  std::uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    bytes += size_or_zero(at->path());
  }
  return bytes;
}

std::string portable_file_name(std::string_view name) {
  constexpr std::size_t kMaxBytes = 120;
  // The end of a name tells its kind and its part.
  std::string safe(name.substr(name.size() - std::min(name.size(), kMaxBytes)));
  for (char& c : safe) {
    const bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (!letter && (c < '0' || c > '9') && c != '-' && c != '.') c = '_';
  }
  if (safe.empty() || safe.front() == '.' || is_windows_device(safe)) safe.insert(0, 1, '_');
  if (safe.back() == '.') safe.back() = '_';
  return safe;
}

std::optional<FileLock> FileLock::try_take(const fs::path& path) {
  if (Descriptor lock = platform::try_lock_file(path)) return FileLock(path, std::move(lock));
  if (errno != EWOULDBLOCK) fail_on_path("write", path);
  return std::nullopt;
}

FileLock::~FileLock() { platform::unlock_file(path_, std::move(descriptor_)); }

}  // namespace powerinfer
