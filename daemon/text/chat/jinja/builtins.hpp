#pragma once

#include <span>
#include <string_view>

#include "daemon/text/chat/jinja/arguments.hpp"

// What a template can call. A name that is not supported is refused when it is called.
namespace powerinfer::jinja {

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
// The filters that work through the items of a value.
std::span<const Builtin> sequence_filters();

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

// Whether Python has such a method that leaves the object as it is, supported here or not.
bool has_method(const Value& object, std::string_view name);
// Whether this names a method that would change a dict. Templates see those as undefined.
bool changes_dict(std::string_view name);
Value call_method(const Value& self, std::string_view name, const Arguments& arguments);

// All of Jinja's global functions. The renderer runs namespace() itself, since it owns the result.
bool is_global_function(std::string_view name);
Value call_global(std::string_view name, const Arguments& arguments);

}  // namespace powerinfer::jinja
