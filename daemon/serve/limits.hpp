#pragma once

#include <cstddef>

namespace powerinfer {

constexpr std::size_t kMaxConnections = 1000;
// Unfinished requests of all clients together, and the bytes of their lines.
constexpr std::size_t kMaxRequests = 4096;
constexpr std::size_t kMaxRequestBytes = std::size_t{128} << 20;
// Requests past these wait their turn. The long jobs are pulls and conversions.
constexpr std::size_t kMaxWorkers = 64;
constexpr std::size_t kMaxLongJobs = 4;
constexpr std::size_t kMaxIdBytes = 256;
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 1024;

}  // namespace powerinfer
