#include "daemon/store/model_draft.hpp"

#include <algorithm>
#include <set>

#include "protocol/ascii.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

namespace {

constexpr std::size_t kMaxModelNameBytes = 400;

// Whatever the user left in an earlier model's folder moves to a folder beside it.
void vacate_folder(const fs::path& folder) {
  remove_own_files(folder);
  for (int number = 1; fs::exists(folder); ++number) {
    const fs::path kept = fmt::format("{}-kept-{}", folder.string(), number);
    if (!fs::exists(kept)) fs::rename(folder, kept);
  }
}

}  // namespace

void require_valid_model_name(std::string_view name) {
  if (name.size() > kMaxModelNameBytes) {
    fail(ErrorKind::kInvalidParams, "a model's name has at most {} bytes, not {}; choose a shorter one",
         kMaxModelNameBytes, name.size());
  }
  const bool has_control = std::ranges::any_of(name, is_ascii_control);
  if (has_control || valid_utf8_prefix(name) != name.size()) {
    fail(ErrorKind::kInvalidParams, "a model's name must be UTF-8 without control characters; choose another");
  }
  if (!stays_below(name)) {
    fail(ErrorKind::kInvalidParams, "\"{}\" cannot name a model, as it is empty or reads as a path; choose another",
         name);
  }
}

std::unique_ptr<ModelDraft> ModelDraft::try_open(const ModelStore& store, const std::string& name,
                                                 const Caller& caller) {
  require_valid_model_name(name);
  const StoreLayout layout(store.folder());
  auto lock = layout.try_lock(name);
  if (!lock) return nullptr;
  if (const auto unfinished = Manifest::read(layout.draft(name)))
    caller.require_right("the unfinished " + name, unfinished->owner, "carry it on or remove it");
  // A model that is whole is never replaced.
  if (const auto earlier = Manifest::read(layout.finished(name)); earlier && !store.find(name))
    caller.require_right("the damaged " + name, earlier->owner, "replace it");
  return std::make_unique<ModelDraft>(store, name, caller.user, std::move(*lock));
}

ModelDraft::ModelDraft(const ModelStore& store, std::string name, Owner owner, FileLock lock)
    : store_(store),
      layout_(store.folder()),
      lock_(std::move(lock)),
      manifest_{std::move(name), {}, owner},
      folder_(layout_.draft(manifest_.name)) {
  platform::remove_tree(output());
  make_folders(downloads());
  manifest_.write(folder_);
}

ModelDraft::~ModelDraft() {
  try {
    platform::remove_tree(published_ || folder_bytes(downloads()) == 0 ? folder_ : output());
  } catch (const std::exception&) {
    // `pi rm` can take what is left.
  }
}

void ModelDraft::discard_downloads() {
  platform::remove_tree(downloads());
  make_folders(downloads());
}

void ModelDraft::require_space(std::uint64_t bytes) const {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder_, unknown);
  // Some network file systems report no size at all. There a full disk shows when writing.
  if (unknown || space.capacity == 0 || space.available >= bytes) return;
  fail(ErrorKind::kStorageFailed,
       "{} needs {} of disk space, but {} has {} free; free some space, or choose another folder with --models-dir",
       manifest_.name, format_bytes(bytes), store_.folder().string(), format_bytes(space.available));
}

fs::path ModelDraft::add_file(const std::string& relative) {
  if (!stays_below(relative)) fail(ErrorKind::kInternal, "{} would lie outside its model's folder", relative);
  fs::path path = output() / relative;
  make_folders(path.parent_path());
  manifest_.files.push_back(relative);
  return path;
}

StoredModel ModelDraft::publish() {
  const fs::path target = layout_.finished(manifest_.name);
  if (const auto other = Manifest::read(target); other && !other->files.empty() && is_file(target / other->files[0])) {
    fail(ErrorKind::kInvalidParams, "the model {} is in the way; remove it, or choose another name", other->name);
  }
  std::set<fs::path> folders;
  for (const std::string& file : manifest_.files) folders.insert((output() / file).parent_path());
  for (const fs::path& folder : folders) sync_folder(folder);
  manifest_.write(output());
  make_folders(layout_.finished());
  vacate_folder(target);
  fs::rename(output(), target);
  sync_folder(layout_.finished());
  published_ = true;
  return store_.find(manifest_.name).value();
}

}  // namespace powerinfer
