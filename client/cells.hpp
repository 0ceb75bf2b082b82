#pragma once

#include <string>

#include "protocol/json.hpp"

// Fields of a reply, as people read them. One that is null or missing is "-", so another release's daemon will do.
namespace powerinfer::client {

std::string text_cell(const Json& value);
std::string bytes_cell(const Json& value);
std::string percent_cell(const Json& share);

// A list's items; none for anything else.
const Json::Array& items_of(const Json& list);

}  // namespace powerinfer::client
