#pragma once

#include <string_view>

#include "daemon/text/chat/jinja/value.hpp"

// Python's operators. An integer that does not fit 64 bits is refused.
namespace powerinfer::jinja {

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& wanted);
// symbol: one of == != < <= > >= in, and "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);
// symbol: one of + - * / // % ** ~
Value calculate(std::string_view symbol, const Value& left, const Value& right);
Value negate(const Value& number);

// nullptr if no entry has the key.
const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

}  // namespace powerinfer::jinja
