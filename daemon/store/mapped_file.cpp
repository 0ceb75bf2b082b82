#include "daemon/store/mapped_file.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "platform/mapping.hpp"
#include "plugins/common/machine.hpp"
#include "plugins/common/pages.hpp"
#include "protocol/error.hpp"

namespace powerinfer {

// The signal handler reads these, so they are atomics in a fixed table.
struct GuardedRange {
  std::atomic<std::byte*> start;
  std::atomic<std::size_t> size;
  std::atomic<bool> faulted;
};

namespace {

// More than clients may pass, so that their files leave room for those of the store.
std::array<GuardedRange, 16384> guarded_ranges;

bool mend_mapping(const void* address) {
  for (GuardedRange& range : guarded_ranges) {
    std::byte* start = range.start;
    const std::size_t size = range.size;
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start) >= size) continue;
    range.faulted = true;
    if (platform::replace_with_zeros({start, size})) return true;
  }
  return false;
}

GuardedRange* guard_range(std::byte* start, std::size_t size) {
  static std::once_flag installed;
  std::call_once(installed, platform::on_lost_page, mend_mapping);
  for (GuardedRange& range : guarded_ranges) {
    std::byte* unused = nullptr;
    if (!range.start.compare_exchange_strong(unused, start)) continue;
    range.faulted = false;
    range.size = size;
    return &range;
  }
  return nullptr;
}

FileIdentity identity_from(const platform::FileStatus& status) {
  return {status.device, status.inode, status.size, status.modified_ns};
}

}  // namespace

std::optional<FileIdentity> FileIdentity::of(const InputPath& path) {
  const auto status = path.status();
  return status ? std::optional(identity_from(*status)) : std::nullopt;
}

MappedFile::MappedFile(const InputPath& path) : path_(path.name()) {
  if (path.is_folder()) {
    fail(ErrorKind::kBadModel, "{} is a folder; name a .gguf file, or convert the folder with `pi prepare`",
         path_.string());
  }
  descriptor_ = path.open();
  const auto status = descriptor_ ? platform::status_of(descriptor_.get()) : std::nullopt;
  if (!status) {
    const ErrorKind kind = errno == EACCES                       ? ErrorKind::kForbidden
                           : errno == ENOENT || errno == ENOTDIR ? ErrorKind::kModelNotFound
                                                                 : ErrorKind::kStorageFailed;
    fail(kind, "cannot open {}: {}; check the path and its permissions", path_.string(), errno_text());
  }
  if (status->kind != platform::FileStatus::Kind::kFile)
    fail(ErrorKind::kBadModel, "{} is not a regular file; name a model file", path_.string());
  identity_ = identity_from(*status);
  if (identity_.size == 0) return;

  std::byte* start = platform::map_file(descriptor_.get(), 0, identity_.size);
  if (start == nullptr) {
    fail(ErrorKind::kOutOfMemory, "cannot map {}: {}; unload a model or raise the memory limit", path_.string(),
         errno_text());
  }
  guard_ = guard_range(start, identity_.size);
  if (guard_ == nullptr) {
    platform::unmap_file({start, identity_.size});
    fail(ErrorKind::kBusy, "{} files are mapped already; unload some models", guarded_ranges.size());
  }
  bytes_ = {start, identity_.size};
}

MappedFile::~MappedFile() {
  if (guard_ == nullptr) return;
  guard_->size = 0;
  platform::unmap_file({guard_->start.exchange(nullptr), bytes_.size()});
}

void MappedFile::page_in(const std::function<bool()>& cancelled) const {
  constexpr std::size_t kPiece = std::size_t{16} << 20;
  const std::size_t page = page_bytes();
  if (bytes_.size() > total_memory() / 10 * 9) return;
  for (std::size_t start = 0; start < bytes_.size() && !cancelled(); start += kPiece) {
    const std::size_t end = std::min(start + kPiece, bytes_.size());
    for (std::size_t at = start; at < end; at += page) {
      [[maybe_unused]] const volatile std::byte touched = bytes_[at];
    }
  }
}

bool MappedFile::changed() const {
  const auto status = platform::status_of(descriptor_.get());
  const bool faulted = guard_ != nullptr && guard_->faulted;
  return faulted || !status || identity_from(*status) != identity_;
}

void MappedFile::require_unchanged() const {
  if (!changed()) return;
  fail(ErrorKind::kBadModel, "{} changed or became unreadable while in use; try again once it is whole",
       path_.string());
}

}  // namespace powerinfer
