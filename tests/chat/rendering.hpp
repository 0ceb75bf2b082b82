#pragma once

#include <string>
#include <string_view>

#include "daemon/text/chat/jinja/template.hpp"

namespace powerinfer::testing {

// Renders with the variables `text`, `numbers`, `table` and `people`.
std::string render(std::string_view source, jinja::Limits limits = {});

}  // namespace powerinfer::testing
