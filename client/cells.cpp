#include "client/cells.hpp"

#include <fmt/core.h>

#include "protocol/sizes.hpp"

namespace powerinfer::client {

std::string text_cell(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_bool()) return value.as_bool() ? "yes" : "no";
  return value.is_string() ? value.as_string() : value.dump();
}

std::string bytes_cell(const Json& value) {
  return value.is_number() && value.as_number() >= 0 ? format_bytes(static_cast<std::uint64_t>(value.as_number()))
                                                     : "-";
}

std::string percent_cell(const Json& share) {
  return share.is_number() ? fmt::format("{:.0f}%", 100 * share.as_number()) : "-";
}

const Json::Array& items_of(const Json& list) {
  static const Json::Array kNone;
  return list.is_array() ? list.as_array() : kNone;
}

}  // namespace powerinfer::client
