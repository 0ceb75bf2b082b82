#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/json.hpp"

// Looking into folders that another program may be changing. What cannot be reached counts as absent.
namespace powerinfer {

// Sorted, and without hidden names or those that could not be printed. A name from a request or from a file is only
// ever compared with these, so it cannot lead out of the folder.
std::vector<std::string> names_in_folder(const std::filesystem::path& folder);

// The one of `names` that is spelt so, or else the first that differs only in case.
std::optional<std::size_t> find_ignoring_case(const std::vector<std::string>& names, std::string_view name);

// It follows links. Nothing unless a regular file is there.
std::optional<std::uint64_t> size_of_file(const std::filesystem::path& path);

// These throw bad_model, or forbidden. The message says what is wrong with "it".
std::string text_of_small_file(const std::filesystem::path& path);
Json object_in_file(const std::filesystem::path& path);

}  // namespace powerinfer
