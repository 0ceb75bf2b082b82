#include "client/wait.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace powerinfer::client {

bool await_readable(int source, Deadline deadline, int wake) {
  while (true) {
    int milliseconds = -1;
    if (deadline) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
      milliseconds = std::max(0, static_cast<int>(left.count()));
    }
    std::array<pollfd, 2> watched{{{source, POLLIN, 0}, {wake, POLLIN, 0}}};
    const int ready = poll(watched.data(), watched.size(), milliseconds);
    if (ready >= 0) return ready > 0 && watched[1].revents == 0;
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "cannot wait for input");
  }
}

}  // namespace powerinfer::client
