#pragma once

#include <cstddef>

#include "daemon/text/chat/jinja/value.hpp"

// Reaching into a value. What is not there is undefined, but reaching into an undefined value is refused.
namespace powerinfer::jinja {

// object.name, where a method comes before a key.
Value get_attribute(const Value& object, const Value& name);
// object[key], where a key comes before a method.
Value get_item(const Value& object, const Value& key);
// A bound that was left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);
// `path` is a key, or several joined by dots.
Value get_path(const Value& object, const Value& path);

// A value whose items() are what a loop over this one visits.
Value iterate(const Value& value);
std::size_t length(const Value& value);
// A tuple for each key and its value.
Items entry_pairs(const Entries& entries);

}  // namespace powerinfer::jinja
