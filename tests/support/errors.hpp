#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

#include "protocol/error.hpp"

namespace powerinfer::testing {

// Whether `action` throws an Error of this kind whose message holds `words`.
::testing::AssertionResult fails_with(ErrorKind kind, std::string_view words, const std::function<void()>& action);

}  // namespace powerinfer::testing
