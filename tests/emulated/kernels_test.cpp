#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/emulated/bench.hpp"

namespace powerinfer::gpu {
namespace {

using probes::Divergence;
using probes::kBlockThreads;

class EmulatedKernels : public ::testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(Warps, EmulatedKernels, ::testing::Values(32U, 64U));

std::vector<unsigned> order_of_blocks(unsigned warp, unsigned seed) {
  constexpr unsigned kBlocks = 5 * 3 * 2;
  Bench bench(warp, seed);
  const auto visits = bench.pinned<unsigned>(kBlocks * kBlockThreads);
  const auto order = bench.pinned<unsigned>(1 + kBlocks);
  probes::visit(bench.stream, {5, 3, 2}, visits.data(), order.data());
  bench.finish();
  EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), visits.size());
  return {order.begin() + 1, order.end()};
}

TEST_P(EmulatedKernels, RunEveryThreadOnceAndBlocksInTheSeedsOrder) {
  EXPECT_EQ(order_of_blocks(GetParam(), 1), order_of_blocks(GetParam(), 1));
  EXPECT_NE(order_of_blocks(GetParam(), 1), order_of_blocks(GetParam(), 2));
}

unsigned wrong_sums(unsigned warp, bool with_barrier) {
  constexpr unsigned kBlocks = 40;
  Bench bench(warp);
  const auto values = bench.pinned<float>(kBlocks * kBlockThreads);
  const auto sums = bench.pinned<float>(kBlocks);
  // Every block has the same values, so that what the one before left in the shared variables would be right.
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % kBlockThreads);
  probes::sum_blocks(bench.stream, kBlocks, values.data(), sums.data(), with_barrier);
  bench.finish();
  return kBlocks - std::count(sums.begin(), sums.end(), kBlockThreads * (kBlockThreads - 1) / 2);
}

TEST_P(EmulatedKernels, ShowAMissingBarrierBetweenWarps) {
  EXPECT_EQ(wrong_sums(GetParam(), true), 0);
  EXPECT_GT(wrong_sums(GetParam(), false), 10);
}

TEST_P(EmulatedKernels, ShowAMissingBarrierWithinAWarp) {
  Bench bench(GetParam());
  const auto out = bench.pinned<unsigned>(kBlockThreads);
  probes::read_neighbour_unsafely(bench.stream, out.data());
  bench.finish();
  EXPECT_EQ(std::count(out.begin(), out.end(), ~0U), kBlockThreads / 2);
}

TEST_P(EmulatedKernels, FindGarbageInSharedVariablesAtTheStartOfEveryBlock) {
  Bench bench(GetParam());
  const auto found = bench.pinned<float>(50);
  probes::read_shared_unset(bench.stream, found.size(), found.data());
  bench.finish();
  for (const float value : found) EXPECT_TRUE(std::isnan(value)) << value;
}

TEST_P(EmulatedKernels, ExchangeValuesWithinWarps) {
  const unsigned warp = GetParam();
  Bench bench(warp);
  const auto views = bench.pinned<probes::WarpView>(kBlockThreads);
  probes::view_warps(bench.stream, views.data());
  bench.finish();
  for (unsigned thread = 0; thread < kBlockThreads; ++thread) {
    const unsigned first = thread / warp * warp;
    std::uint64_t thirds = 0;
    for (unsigned lane = 0; lane < warp; ++lane) thirds |= std::uint64_t{(first + lane) % 3 == 0} << lane;
    EXPECT_THAT(views[thread],
                ::testing::FieldsAre(warp, first + 5, -static_cast<int>(thread ^ 2), thirds, std::popcount(thirds)));
  }
}

TEST(EmulatedArithmetic, HasSignedBytesAndRoundsHalvesToEven) {
  Bench bench;
  probes::Arithmetic& numbers = bench.pinned<probes::Arithmetic>()[0];
  numbers = {.a = static_cast<int>(0x807f02ff), .b = static_cast<int>(0x8080fd05), .sum = -1000, .value = 2051};
  numbers.picked = 0xffff1c5a;
  probes::calculate(bench.stream, &numbers);
  bench.finish();
  EXPECT_EQ(numbers.sum, -128 * -128 + 127 * -128 + 2 * -3 + -1 * 5 - 1000);
  EXPECT_EQ(numbers.picked, 0x0205fd7f);
  EXPECT_EQ(numbers.half, 0xe802);
  EXPECT_EQ(numbers.value, -2052);
  EXPECT_EQ(numbers.total, 64ULL << 32);
}

TEST_P(EmulatedKernels, LetThreadsReturnBeforeABarrier) {
  Bench bench(GetParam());
  const auto survivors = bench.pinned<unsigned>();
  probes::diverge(bench.stream, Divergence::kThreadsReturnBeforeBarrier, survivors.data());
  bench.finish();
  EXPECT_EQ(survivors[0], 1);
}

void expect_fault(unsigned warp, Divergence how, std::string_view words) {
  in_own_process([&] {
    Bench bench(warp);
    probes::diverge(bench.stream, how, bench.pinned<unsigned>().data());
    EXPECT_TRUE(fails(PI_DEVICE_LOST, words, [&] { bench.finish(); }));
  });
}

TEST_P(EmulatedKernels, FaultWhenThreadsDoNotMeet) {
  expect_fault(GetParam(), Divergence::kLaneReturns, "not every lane reached the warp call at kernels.cpp:");
  expect_fault(GetParam(), Divergence::kLaneAtBarrier, "not every lane reached the warp call");
  expect_fault(GetParam(), Divergence::kTwoWarpCalls, "different warp calls");
  expect_fault(GetParam(), Divergence::kTwoBarriers, "different barriers");
}

TEST(EmulatedLaunch, RefusesAGridThatAGpuWould) {
  Bench bench;
  for (const Grid grid : {Grid{0}, Grid{1, 0}, Grid{1, 1, 0}, Grid{1, 65536}, Grid{1, 1, 65536}, Grid{1U << 25}})
    EXPECT_TRUE(fails(PI_FAILED, "cannot launch a grid", [&] { probes::visit(bench.stream, grid, nullptr, nullptr); }));
}

}  // namespace
}  // namespace powerinfer::gpu
