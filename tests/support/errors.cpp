#include "tests/support/errors.hpp"

namespace powerinfer::testing {

::testing::AssertionResult fails_with(ErrorKind kind, std::string_view words, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.kind() == kind && message.find(words) != std::string_view::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "it failed with " << kind_name(error.kind()) << ": " << message;
  }
  return ::testing::AssertionFailure() << "it did not fail";
}

}  // namespace powerinfer::testing
