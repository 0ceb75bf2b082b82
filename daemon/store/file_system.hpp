#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/store/input_path.hpp"
#include "platform/descriptor.hpp"
#include "protocol/ascii.hpp"

// Small file operations. Each throws storage_failed, naming the path, unless it says otherwise.
namespace powerinfer {

void make_folders(const std::filesystem::path& folder);
// Returns once the folder's list of names is on the disk.
void sync_folder(const std::filesystem::path& folder);
// Readers see the whole text or none of it. Writers that run at once must write the same text.
void write_atomically(const std::filesystem::path& path, std::string_view text);
// Nothing if there is no such regular file. Throws bad_model if it has more than `limit` bytes.
std::optional<std::string> read_small_file(const InputPath& path, std::uint64_t limit);

// These never throw: what cannot be read counts as absent.
bool is_file(const std::filesystem::path& path);
std::uint64_t size_or_zero(const std::filesystem::path& path);
std::uint64_t folder_bytes(const std::filesystem::path& folder);

// A single file name that Windows accepts too, and as near to `name` as possible.
std::string portable_file_name(std::string_view name);

// Excludes other threads and other processes, and ends with its process however that ends.
class FileLock {
 public:
  // Nothing if another holds the lock.
  static std::optional<FileLock> try_take(const std::filesystem::path& path);
  FileLock(FileLock&&) noexcept = default;
  ~FileLock();

 private:
  FileLock(std::filesystem::path path, Descriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  std::filesystem::path path_;
  Descriptor descriptor_;
};

}  // namespace powerinfer
