#pragma once

#include "daemon/text/chat/channel_reader.hpp"
#include "daemon/text/chat/tools.hpp"
#include "daemon/text/grammar/json_syntax.hpp"

namespace powerinfer {

// Replies in the harmony format that think freely, and end with one call of `tools` or with a final message. That is
// any text, or else `answer`. What cannot be enforced of a function that is not strict goes into `warnings`.
grammar::PartId add_channel_grammar(const grammar::JsonSyntax& json, const ChannelReader::Tokens& tokens,
                                    const Tools& tools, std::optional<grammar::PartId> answer,
                                    std::vector<std::string>& warnings);

}  // namespace powerinfer
