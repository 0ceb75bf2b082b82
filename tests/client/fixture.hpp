#pragma once

#include <gmock/gmock.h>

#include "tests/client/fake_daemon.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace powerinfer::testing {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

using Words = std::vector<std::string>;

// Runs pi in a home of its own, against a fake daemon whose socket is named, so that pi never starts a real one.
class PiTest : public ::testing::Test {
 protected:
  PiTest() {
    variables["POWERINFER_SOCKET"] = home / "fake.sock";
    daemon.say({"Hello", " there"});
    daemon.serve();
  }

  Launch launch(const Words& arguments, Input input = Input::kNone) const {
    return {build_path("bin/pi"), arguments, variables, input, home.path()};
  }

  Outcome pi(const Words& arguments, std::optional<std::string_view> input = std::nullopt) const {
    return run_program(launch(arguments), input);
  }

  // The messages of a `generate` request, as "role: content".
  Words messages(std::size_t request) const {
    Words lines;
    const Json params = daemon.await_params("generate", request);
    for (const Json& message : params["messages"].as_array()) {
      lines.push_back(message["role"].as_string() + ": " + message["content"].as_string());
    }
    return lines;
  }

  TemporaryFolder home;
  Environment variables = isolated_environment(home.path());
  FakeDaemon daemon{home / "fake.sock"};
};

inline ::testing::AssertionResult ended_with(const Outcome& outcome, int status, std::string_view words) {
  if (outcome.status == status && outcome.output.empty() && outcome.errors.find(words) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << outcome.status << ", output '" << outcome.output << "', errors '"
                                       << outcome.errors << "'";
}

}  // namespace powerinfer::testing
