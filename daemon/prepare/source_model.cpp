#include "daemon/prepare/source_model.hpp"

#include <sys/mman.h>

#include <set>

#include "daemon/store/split_files.hpp"
#include "protocol/error.hpp"

namespace powerinfer {

void SourceModel::check_and_release_pages() const {
  for (const MappedFile& file : files) {
    file.require_unchanged();
    madvise(const_cast<std::byte*>(file.bytes().data()), file.bytes().size(), MADV_DONTNEED);
  }
}

Gguf parse_named_gguf(const MappedFile& file, std::string_view name) {
  try {
    return parse_gguf(file.bytes());
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

SourceModel open_gguf_source(const std::filesystem::path& path) {
  SourceModel model;
  std::set<std::string> names;
  for (const std::filesystem::path& part : model_parts(path)) {
    Gguf gguf = parse_named_gguf(model.files.emplace_back(part), part.string());
    if (model.files.size() == 1) {
      model.metadata = std::move(gguf.metadata);
      model.sparse = gguf.sparse;
    }
    for (Tensor& tensor : gguf.tensors) {
      if (!names.insert(tensor.name).second) {
        fail(ErrorKind::kBadModel, "{} repeats the tensor {} of an earlier part; download the parts again",
             part.string(), tensor.name);
      }
      model.tensors.push_back({std::move(tensor)});
    }
  }
  const auto found = static_cast<std::int64_t>(model.tensors.size());
  if (const auto expected = model.metadata.integer("split.tensors.count").value_or(found); expected != found) {
    fail(ErrorKind::kBadModel,
         "{} is part of a model of {} tensors, but {} were found; keep all parts together, under their own names",
         path.string(), expected, found);
  }
  if (found == 0) fail(ErrorKind::kBadModel, "{} holds no weights; name a whole model", path.string());
  for (const char* key : {"split.no", "split.count", "split.tensors.count", "general.alignment"}) {
    model.metadata.erase(key);
  }
  return model;
}

}  // namespace powerinfer
