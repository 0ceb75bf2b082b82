#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "daemon/prepare/hub.hpp"

namespace powerinfer {

// Enough for the header of a GGUF file with a large vocabulary.
constexpr std::uint64_t kInspectedBytes = 16 << 20;

struct WantedFile {
  HubFile remote;
  std::string local;  // its path in the folder of downloads
  // Called once a large file has its first kInspectedBytes. It may throw, which ends the download.
  std::function<void(const std::filesystem::path&)> inspect;
};

// A folder of files that are whole or on their way. Beside each lies an empty file whose name ends in its checksum, so
// that bytes of one revision are never continued with another's.
class Downloads {
 public:
  // A file that the folder `cache` has is taken from there, if its checksum agrees.
  Downloads(HubRepository& hub, std::filesystem::path folder, const JobControl& control,
            std::optional<InputPath> cache = std::nullopt)
      : hub_(hub), folder_(std::move(folder)), control_(control), cache_(std::move(cache)) {}

  bool has_begun(const WantedFile& file) const;
  std::uint64_t missing_bytes(const std::vector<WantedFile>& files) const;
  // Removes what earlier attempts left that is not among these.
  void keep_only(const std::vector<WantedFile>& files);
  // When this returns, the files are on the disk and match their checksums.
  void fetch(const std::vector<WantedFile>& files, const std::string& stage);

 private:
  std::filesystem::path marker_of(const WantedFile& file) const;
  void take_from_cache(const WantedFile& file) const;

  HubRepository& hub_;
  std::filesystem::path folder_;
  const JobControl& control_;
  std::optional<InputPath> cache_;
};

}  // namespace powerinfer
