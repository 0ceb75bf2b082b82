#pragma once

#include <string>
#include <vector>

#include "caches/repository_files.hpp"

namespace powerinfer {

// The GGUF models that `which` could mean, the best first; more than one only if `which` is empty and they are one
// model in several types. Empty if the repository's checkpoint is to be converted instead. Throws if neither will do.
std::vector<GgufOffer> choose_gguf(const std::string& repository, const std::vector<HubFile>& files,
                                   const std::string& which);

// Each gives nullptr if there is none.
const HubFile* find_weights_file(const std::vector<HubFile>& files);
const HubFile* find_hub_file(const std::vector<HubFile>& files, std::string_view path);

}  // namespace powerinfer
