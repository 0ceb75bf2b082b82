#include "protocol/warnings.hpp"

#include <algorithm>

namespace powerinfer {

void append_warnings(Json::Object& result, std::span<const std::string> more) {
  if (more.empty()) return;
  auto member = std::ranges::find(result, "warnings", &Json::Object::value_type::first);
  if (member == result.end()) member = result.emplace(member, "warnings", Json::Array());
  Json::Array all = member->second.as_array();
  all.insert(all.end(), more.begin(), more.end());
  member->second = std::move(all);
}

}  // namespace powerinfer
