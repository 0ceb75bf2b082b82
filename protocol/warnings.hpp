#pragma once

#include <span>
#include <string>
#include <string_view>

#include "protocol/json.hpp"

namespace powerinfer {

constexpr std::string_view kOutOfTokensWhileThinking =
    "the reply ran out of tokens while the model was still thinking, so there is no answer; allow more tokens, or ask "
    "for less thinking";
constexpr std::string_view kTurnEndedWhileThinking =
    "the model ended its turn while it was still thinking, so there is no answer";

// To a result's `warnings`, which stays absent while there are none.
void append_warnings(Json::Object& result, std::span<const std::string> more);

}  // namespace powerinfer
