#pragma once

#include <string_view>
#include <vector>

#include "protocol/json.hpp"

namespace powerinfer {

struct ChatMessage {
  std::string_view role;
  std::string_view content;
};

// The result points into `messages`. Throws invalid_params, naming the message at fault, or too_large.
std::vector<ChatMessage> read_messages(const Json& messages);

}  // namespace powerinfer
