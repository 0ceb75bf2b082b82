#pragma once

#include <cstdint>
#include <string>

#include "client/wait.hpp"
#include "protocol/json.hpp"

namespace powerinfer::client {

// A long job's progress on standard error: a bar on a terminal, and elsewhere a line now and then.
class Progress {
 public:
  struct Step {
    std::string stage;
    std::int64_t done;
    std::int64_t total;  // 0 if it is not known
    std::string unit;
  };

  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(const Step& step);
  // Takes the parameters of a `progress` notification, so that std::ref(progress) is a Session::Listener.
  void operator()(const Json& params);

 private:
  std::string describe(const Step& step) const;

  Step first_{};  // of this stage; a download that resumes does not begin at 0
  Clock::time_point began_;
  Clock::time_point shown_;
};

}  // namespace powerinfer::client
