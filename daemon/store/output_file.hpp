#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "platform/descriptor.hpp"

namespace powerinfer {

// A file that is written at its end. Every failure throws storage_failed, naming the file.
class OutputFile {
 public:
  enum class Mode { kEmpty, kKeepContent };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::kEmpty);
  // One that is open already. Throws invalid_params unless it is empty, and open for reading and writing.
  OutputFile(std::filesystem::path name, Descriptor passed);

  int descriptor() const { return descriptor_.get(); }
  std::uint64_t size() const { return size_; }
  void append(std::span<const std::byte> data);
  void clear();
  // Returns once the content is on the disk.
  void sync();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace powerinfer
