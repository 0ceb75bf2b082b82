#pragma once

#include <string_view>

#include "daemon/text/chat/jinja/syntax.hpp"

namespace powerinfer::jinja {

// `line` follows the work, so that it tells where an error arose.
Block parse(std::string_view source, int& line);

}  // namespace powerinfer::jinja
