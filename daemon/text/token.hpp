#pragma once

#include <cstdint>

namespace powerinfer {

// An index into a model's vocabulary.
using Token = std::int32_t;

}  // namespace powerinfer
