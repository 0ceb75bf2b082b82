#include "daemon/store/split_files.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "daemon/model/ollama/layout.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

void require_place(const Gguf& part, std::size_t index, std::size_t parts) {
  const std::int64_t count = std::max<std::int64_t>(part.metadata.integer("split.count").value_or(1), 1);
  const std::int64_t number = part.metadata.integer("split.no").value_or(0);
  if (std::cmp_not_equal(count, parts) || (count > 1 && std::cmp_not_equal(number, index))) {
    fail(ErrorKind::kBadModel,
         "it is part {} of {}, but is not named so; give the parts their own names back, or in the Hugging Face cache "
         "use those under snapshots/",
         static_cast<std::uint64_t>(number) + 1, count);
  }
}

void require_all_tensors(const Gguf& whole) {
  const std::int64_t found = std::ssize(whole.tensors);
  if (const auto expected = whole.metadata.integer("split.tensors.count").value_or(found); expected != found) {
    fail(ErrorKind::kBadModel, "it is part of a model of {} tensors, but {} were found; download the parts again",
         expected, found);
  }
}

}  // namespace

std::vector<InputPath> model_parts(const InputPath& path) {
  const auto split = SplitName::parse(path.name().filename().string());
  if (!split) return {path};
  std::vector<InputPath> parts;
  for (int number = 1; number <= split->count; ++number) {
    const InputPath& part = parts.emplace_back(path.beside(split->part(number)));
    if (part.is_missing()) {
      fail(ErrorKind::kBadModel, "part {} of {} is missing; download it to {}", number, split->count, part.string());
    }
  }
  return parts;
}

Gguf open_parts(const InputPath& path, std::deque<MappedFile>& parts) {
  for (const InputPath& part : model_parts(path)) parts.emplace_back(part);
  Gguf whole;
  std::set<std::string> names;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    try {
      Gguf part = parse_gguf(parts[index].bytes());
      require_place(part, index, parts.size());
      for (const Tensor& tensor : part.tensors) {
        if (names.insert(tensor.name).second) continue;
        fail(ErrorKind::kBadModel, "it repeats the tensor {} of an earlier part; download the parts again",
             tensor.name);
      }
      if (index == 0) {
        whole = std::move(part);
      } else {
        whole.tensors.insert(whole.tensors.end(), part.tensors.begin(), part.tensors.end());
      }
      if (index + 1 < parts.size()) continue;
      require_all_tensors(whole);
      ollama::to_usual_layout(whole);
    } catch (const Error& error) {
      parts[index].require_unchanged();  // which would explain whatever else went wrong
      fail(error.kind(), "{}: {}", parts[index].path().string(), error.what());
    }
  }
  return whole;
}

}  // namespace powerinfer
