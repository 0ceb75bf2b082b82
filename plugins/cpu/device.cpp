#include "plugins/cpu/device.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "plugins/cpu/memory.hpp"

namespace powerinfer::cpu {

double Device::measure_bandwidth() {
  // Not a power of two, so that the streams use different cache sets.
  constexpr std::size_t kPiece = (2 << 20) + 4608;
  constexpr std::size_t kPieces = 512;
  constexpr int kRounds = 4;
  const Memory memory(kPieces * kPiece);
  auto* bytes = memory.as<std::uint8_t>();
  pool.limit(0);
  // Untouched memory would all be one shared page of zeros.
  pool.run(kPieces,
           [&](std::size_t begin, std::size_t end) { std::memset(bytes + begin * kPiece, 1, (end - begin) * kPiece); });
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const std::size_t streams : {1, 2, 4, 8}) {
      const auto start = std::chrono::steady_clock::now();
      pool.run(kPieces, [&](std::size_t begin, std::size_t end) {
        kernels.read_memory(bytes + begin * kPiece, (end - begin) * kPiece, streams);
      });
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      best = std::max(best, kPieces * kPiece / took.count());
    }
  }
  return best;
}

}  // namespace powerinfer::cpu
