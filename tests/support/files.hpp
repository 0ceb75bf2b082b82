#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace powerinfer::testing {

std::filesystem::path source_path(std::string_view relative);
std::filesystem::path build_path(std::string_view relative);
std::filesystem::path golden_path(std::string_view name);
// A file of the public test data that POWERINFER_TEST_DATA points to, if it is there.
std::optional<std::filesystem::path> public_data(std::string_view relative);

std::string read_file(const std::filesystem::path& path);
// Makes the folders above it too.
void write_file(const std::filesystem::path& path, std::string_view content);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace powerinfer::testing
