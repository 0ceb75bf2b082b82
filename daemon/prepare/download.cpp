#include "daemon/prepare/download.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "daemon/prepare/job_steps.hpp"
#include "daemon/store/mapped_file.hpp"
#include "daemon/store/output_file.hpp"
#include "platform/crypto/crypto.hpp"
#include "protocol/error.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

namespace {

// Of the kind that the hub gave for this file.
class FileChecksum {
 public:
  explicit FileChecksum(const HubFile& file) {
    const bool git_blob = file.digest.size() == 40;
    digest_ = platform::Digest::begin(git_blob ? platform::Digest::Kind::kSha1 : platform::Digest::Kind::kSha256);
    if (!digest_)
      fail(ErrorKind::kDownloadFailed, "the system will not compute a checksum; check its policy on cryptography");
    if (git_blob) add(fmt::format("blob {}", file.size) + '\0');
  }

  void add(std::string_view bytes) { digest_->add(bytes); }

  std::string finish() {
    std::string hex;
    for (const unsigned char byte : digest_->finish()) hex += fmt::format("{:02x}", byte);
    return hex;
  }

 private:
  std::optional<platform::Digest> digest_;
};

// Brings one file to its end, from wherever it stands.
class FileDownload {
 public:
  FileDownload(HubRepository& hub, const WantedFile& file, fs::path path)
      : hub_(hub),
        file_(file),
        path_(std::move(path)),
        output_(path_, OutputFile::Mode::kKeepContent),
        checksum_(file.remote) {}

  void read_earlier_bytes(const JobControl& control) {
    if (output_.size() > file_.remote.size) start_over();
    if (output_.size() == 0) return;
    std::optional<StageMeter> meter;
    if (output_.size() > kInspectedBytes) meter.emplace(control, "checking the earlier download", output_.size());
    std::ifstream in(path_, std::ios::binary);
    std::string piece(std::min<std::uint64_t>(output_.size(), 1 << 20), '\0');
    while (in.read(piece.data(), std::ssize(piece)).gcount() > 0) {
      checksum_.add({piece.data(), static_cast<std::size_t>(in.gcount())});
      if (meter) meter->advance(in.gcount());
    }
    resumed_ = true;
  }

  // `before` is how many bytes of the stage come before this file.
  void complete(StageMeter& meter, std::uint64_t before) {
    while (true) {
      fetch_rest(meter, before);
      if (checksum_.finish() == file_.remote.digest) break;
      // What an earlier run wrote may have suffered in a crash, so that gets a second chance.
      if (!resumed_) discard("does not match its checksum");
      start_over();
    }
    output_.sync();
    meter.reach(before + file_.remote.size);
  }

 private:
  void fetch_rest(StageMeter& meter, std::uint64_t before) {
    std::uint64_t furthest = output_.size();
    for (int failures = 0; output_.size() < file_.remote.size;) {
      bool first_piece = true;
      const HttpReply reply =
          hub_.get_file(file_.remote, output_.size(), [&](const HttpReply& head, std::string_view piece) {
            if (std::exchange(first_piece, false)) line_up_with(head);
            take(piece);
            meter.reach(before + output_.size());
          });
      if (output_.size() == file_.remote.size) return;
      failures = output_.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, output_.size());
      if (reply.status == 416) start_over();
      hub_.recover(reply, failures, file_.remote.path);
    }
  }

  // A server may ignore the range that we asked for, or start it earlier.
  void line_up_with(const HttpReply& reply) {
    const std::string range = reply.header("content-range");
    const std::uint64_t start =
        reply.status == 206 && range.starts_with("bytes ") ? std::strtoull(&range[6], nullptr, 10) : 0;
    if (start > output_.size()) discard("came with a gap in it");
    surplus_ = output_.size() - start;
  }

  void take(std::string_view piece) {
    const std::uint64_t skipped = std::min<std::uint64_t>(surplus_, piece.size());
    surplus_ -= skipped;
    piece.remove_prefix(skipped);
    if (piece.size() > file_.remote.size - output_.size()) discard("is longer than the hub listed it");
    output_.append(std::as_bytes(std::span(piece)));
    checksum_.add(piece);
    if (inspected_ || output_.size() < kInspectedBytes || !file_.inspect) return;
    inspected_ = true;
    file_.inspect(path_);
  }

  void start_over() {
    output_.clear();
    checksum_ = FileChecksum(file_.remote);
    resumed_ = false;
  }

  [[noreturn]] void discard(std::string_view fault) {
    output_.clear();
    fail(ErrorKind::kDownloadFailed, "{} of {} {}, so it was discarded; pull again, and if that fails check any proxy",
         file_.remote.path, hub_.name(), fault);
  }

  HubRepository& hub_;
  const WantedFile& file_;
  fs::path path_;
  OutputFile output_;
  FileChecksum checksum_;
  std::uint64_t surplus_ = 0;  // bytes at the start of this reply that we have already
  bool resumed_ = false, inspected_ = false;
};

}  // namespace

fs::path Downloads::marker_of(const WantedFile& file) const {
  return folder_ / (file.local + "." + file.remote.digest);
}

bool Downloads::has_begun(const WantedFile& file) const { return is_file(marker_of(file)); }

std::uint64_t Downloads::missing_bytes(const std::vector<WantedFile>& files) const {
  std::uint64_t bytes = 0;
  for (const WantedFile& file : files) {
    bytes += file.remote.size - std::min(file.remote.size, has_begun(file) ? size_or_zero(folder_ / file.local) : 0);
  }
  return bytes;
}

void Downloads::keep_only(const std::vector<WantedFile>& files) {
  std::set<fs::path> kept;
  for (const WantedFile& file : files) {
    if (has_begun(file)) kept.insert({folder_ / file.local, marker_of(file)});
  }
  const std::vector<fs::path> present{fs::recursive_directory_iterator(folder_), {}};
  for (const fs::path& path : present) {
    if (is_file(path) && !kept.contains(path)) platform::remove_file(path);
  }
}

// The copy is then checked like the bytes of an earlier download.
void Downloads::take_from_cache(const WantedFile& file) const {
  if (!cache_) return;
  const InputPath path = *cache_ / fs::path(file.remote.path).filename();
  if (!path.is_file() || !path.open()) return;
  const MappedFile cached(path);
  if (cached.bytes().size() != file.remote.size) return;
  OutputFile copy(folder_ / file.local);
  StageMeter meter(control_, "reading the Hugging Face cache", file.remote.size);
  for (auto rest = cached.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min<std::size_t>(rest.size(), kInspectedBytes));
    copy.append(piece);
    meter.advance(piece.size());
    rest = rest.subspan(piece.size());
  }
}

void Downloads::fetch(const std::vector<WantedFile>& files, const std::string& stage) {
  std::uint64_t total = 0;
  for (const WantedFile& file : files) {
    total += file.remote.size;
    if (!file.remote.digest.empty()) continue;
    fail(ErrorKind::kDownloadFailed,
         "the hub gives no checksum for {} of {}; if the repository is gated, accept its terms on the hub and set "
         "HF_TOKEN",
         file.remote.path, hub_.name());
  }
  std::optional<StageMeter> meter;
  std::uint64_t before = 0;
  for (const WantedFile& file : files) {
    const fs::path path = folder_ / file.local;
    if (!has_begun(file)) {
      make_folders(path.parent_path());
      platform::remove_file(path);
      const OutputFile marker(marker_of(file));
      take_from_cache(file);
    }
    FileDownload download(hub_, file, path);
    download.read_earlier_bytes(control_);
    if (!meter) meter.emplace(control_, stage, total, size_or_zero(path));
    download.complete(*meter, before);
    before += file.remote.size;
  }
}

}  // namespace powerinfer
