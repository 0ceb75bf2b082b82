#pragma once

#include <cstdint>
#include <string>

namespace powerinfer {

// Such as "3.6 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace powerinfer
