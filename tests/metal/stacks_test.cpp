// Joins the conformance suite where there is the shim, for what only a plugin that reads a file in place can get wrong.
#include <sys/mman.h>

#include <cstring>

#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

class MappedStacks : public OnEachDevice {};
RUN_ON_EACH_DEVICE(MappedStacks);

// Rows are 1 GiB apart in a mapping of which few pages exist, so the last expert is out of the reach of 32 bits.
TEST_P(MappedStacks, MayBeLongerThanFourGibibytes) {
  if ((device().info().flags & PI_DEVICE_OWN_MEMORY) != 0) GTEST_SKIP() << "it keeps a copy";
  constexpr std::uint32_t kStride = 1 << 30, kExperts = 3, kSize = 2, kTokens = 12;
  constexpr std::size_t kBytes = std::size_t{kExperts} * kSize * kStride;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const std::shared_ptr<void> mapping(pages, [](void* start) { munmap(start, kBytes); });

  using enum TensorType;
  Script script;
  const pi_id x = script.input(random_rows(random_, kTokens, kSize));
  const pi_id scores = script.input(random_rows(random_, kTokens, kExperts));
  script.experts(x, scores,
                 Mixture(random_, {kF32, kF32, kF32}, kSize, kSize, {kExperts, kExperts, PI_SOFTMAX_OF_ALL}));
  auto* start = static_cast<std::byte*>(pages);
  for (pi_tensor& tensor : script.tensors) {
    if (tensor.expert_rows == 0) continue;
    for (std::size_t row = 0; row < tensor.rows; ++row) {
      std::memcpy(start + row * kStride, static_cast<const std::byte*>(tensor.data) + row * tensor.row_bytes,
                  tensor.row_bytes);
    }
    tensor.data = std::exchange(start, start + tensor.row_bytes);
    tensor.row_bytes = kStride;
    tensor.flags = PI_TENSOR_MAPPED;
  }
  Trial trial(device(), script, kTokens);
  EXPECT_TRUE(trial.is_right(Step(1)));
  EXPECT_TRUE(trial.is_right(Step(kTokens)));
}

}  // namespace
}  // namespace powerinfer::testing
