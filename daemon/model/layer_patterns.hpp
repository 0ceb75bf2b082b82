#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "daemon/model/dimensions.hpp"

namespace powerinfer {

// What an architecture's files mean where they do not say.
struct UsualWindows {
  std::uint32_t size = 0;
  std::uint32_t period = 0;  // one layer in so many sees everything; 0 for none
  bool full_first = false;   // that is the first of each period, not the last
};

// For each layer, how many positions its queries see; 0 for all.
std::vector<std::uint32_t> read_windows(const ArchitectureKeys& keys, UsualWindows usual = {});

// A key that has a flag for each layer, if the file has it.
std::optional<std::vector<bool>> read_layer_flags(const ArchitectureKeys& keys, std::string_view name);

}  // namespace powerinfer
