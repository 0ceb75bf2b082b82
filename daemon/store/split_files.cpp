#include "daemon/store/split_files.hpp"

#include <algorithm>

#include "protocol/error.hpp"

namespace powerinfer {

std::optional<SplitName> SplitName::parse(std::string_view file_name) {
  constexpr std::string_view kPattern = "-#####-of-#####.gguf";
  if (file_name.size() <= kPattern.size()) return std::nullopt;
  const std::string_view stem = file_name.substr(0, file_name.size() - kPattern.size());
  const std::string tail(file_name.substr(stem.size()));
  const auto fits = [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : c == wanted; };
  if (!std::equal(kPattern.begin(), kPattern.end(), tail.begin(), fits)) return std::nullopt;
  SplitName name{std::string(stem), std::stoi(tail.substr(1, 5)), std::stoi(tail.substr(10, 5))};
  if (name.number < 1 || name.number > name.count) return std::nullopt;
  return name;
}

std::string SplitName::part(int other_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, other_number, count);
}

std::vector<std::filesystem::path> model_parts(const std::filesystem::path& path) {
  const auto split = SplitName::parse(path.filename().string());
  if (!split) return {path};
  std::vector<std::filesystem::path> parts;
  for (int number = 1; number <= split->count; ++number) {
    const auto& part = parts.emplace_back(path.parent_path() / split->part(number));
    std::error_code unreadable;  // opening the part reports that better
    if (!std::filesystem::exists(part, unreadable) && !unreadable) {
      fail(ErrorKind::kBadModel, "part {} of {} is missing; download it to {}", number, split->count, part.string());
    }
  }
  return parts;
}

}  // namespace powerinfer
