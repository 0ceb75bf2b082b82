#include "client/state.hpp"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>

#include "protocol/descriptor.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client {

std::filesystem::path require_state_folder() {
  std::filesystem::path folder = user_state_folder();
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
  }
  if (error) {
    fail(ErrorKind::kStorageFailed, "cannot make {}: {}; set XDG_STATE_HOME to a folder that you can write",
         folder.native(), error.message());
  }
  return folder;
}

void replace_state_file(std::string_view name, std::string_view content) {
  const std::string path = require_state_folder() / name;
  std::string temporary = path + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  for (ssize_t count = 0; file && !content.empty(); content.remove_prefix(count)) {
    count = write(file.get(), content.data(), content.size());
    if (count <= 0) break;
  }
  // No fsync: it would cost more than all the rest of `pi ask`.
  if (file && content.empty() && std::rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string reason = errno_text();
  if (file) unlink(temporary.c_str());
  fail(ErrorKind::kStorageFailed, "cannot write {}: {}", path, reason);
}

}  // namespace powerinfer::client
