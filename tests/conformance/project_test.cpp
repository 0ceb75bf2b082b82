#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

// A plugin may rearrange a matrix that is read whole, but whether it does must not change a bit.
void expect_projection(const Device& device, const StoredMatrix& weights, const StoredMatrix& bias,
                       const StoredMatrix& input, pi_activation activation, bool sliced = false) {
  SCOPED_TRACE(fmt::format("{}, {} rows of {}, {} tokens, activation {}", type_name(weights.type), weights.rows,
                           weights.columns, input.rows, static_cast<int>(activation)));
  const auto script_with = [&](std::uint64_t flags) {
    Script script;
    script.project(script.input(input), weights, bias, activation, {.flags = flags, .sliced = sliced});
    return script;
  };
  const Step step(input.rows);
  Trial trial(device, script_with(0), input.rows);
  const Computed computed = trial.run(step);
  EXPECT_TRUE(trial.agrees(computed, step));
  EXPECT_EQ(largest_difference(run(device, script_with(PI_TENSOR_WHOLE), step).results, computed.results), 0);
}

using Project = OnEachDevice;
RUN_ON_EACH_DEVICE(Project);

TEST_P(Project, HandlesEveryTypeAndShape) {
  struct Shape {
    std::size_t half, rows, blocks, tokens;
  };
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    // Either half has one token, a few and many, and rows that fill whole groups of 16 and that do not.
    for (const auto [half, rows, blocks, tokens] :
         {Shape{0, 1, 1, 1}, Shape{0, 2, 3, 7}, Shape{0, 32, 3, 1}, Shape{0, 7, 1, 130}, Shape{0, 65, 2, 2},
          Shape{0, 16, 1, 65}, Shape{0, 33, 2, 11}, Shape{1, 17, 1, 65}, Shape{1, 130, 5, 1}, Shape{1, 48, 3, 7},
          Shape{1, 592, 2, 1}, Shape{1, 3, 2, 2}}) {
      if (!takes_case(layout, half) || is_left_out(++turn)) continue;
      const std::size_t columns = awkward_columns(layout.type, blocks);
      const StoredMatrix weights = StoredMatrix::random(random_, layout.type, rows, columns);
      const StoredMatrix bias = turn % 4 == 0 ? StoredMatrix() : random_bias(random_, rows);
      const pi_activation activation = kActivations[random_() % kActivations.size()];
      expect_projection(device(), weights, bias, random_input(random_, tokens, columns), activation);
    }
  }
}

TEST_P(Project, HandlesSigns) {
  for (const auto& [rows, units, tokens] :
       {std::tuple{1, 1, 1}, {7, 3, 5}, {48, 18, 1}, {32, 4, 70}, {131, 9, 2}, {16, 261, 1}, {65, 5, 33}}) {
    const StoredMatrix weights = StoredMatrix::random_signs(random_, rows, std::size_t{32} * units);
    expect_projection(device(), weights, random_bias(random_, rows), random_input(random_, tokens, weights.columns),
                      PI_IDENTITY);
  }
}

TEST_P(Project, SharesAnInputBetweenSignsAndOtherTypes) {
  Script script;
  const pi_id x = script.input(random_input(random_, 12, 64));
  const pi_id halves = script.project(x, StoredMatrix::random(random_, TensorType::kF16, 21, 64));
  const pi_id signs = script.project(x, StoredMatrix::random_signs(random_, 21, 64));
  const pi_id nibbles = script.project(x, StoredMatrix::random(random_, TensorType::kQ4_0, 21, 64));
  script.add(script.add(halves, signs), nibbles);
  for (const std::uint32_t tokens : {1, 12}) EXPECT_TRUE(is_right(device(), script, Step(tokens)));
}

TEST_P(Project, AppliesEveryActivation) {
  std::vector activations(kActivations.begin(), kActivations.end());
  activations.push_back(PI_SIGMOID);
  for (const pi_activation activation : activations) {
    const StoredMatrix weights = StoredMatrix::random(random_, TensorType::kF32, 21, 8);
    for (const std::size_t tokens : {1, 19}) {
      expect_projection(device(), weights, random_bias(random_, 21), random_input(random_, tokens, 8), activation);
    }
  }
}

TEST_P(Project, CapsItsResultsAfterTheActivation) {
  for (const auto& [type, activation, cap] : {std::tuple{TensorType::kF32, PI_IDENTITY, 30.0F},
                                              {TensorType::kQ8_0, PI_IDENTITY, 2.0F},
                                              {TensorType::kF16, PI_SIGMOID, 0.5F}}) {
    Script script;
    const pi_id x = script.input(random_input(random_, 19, 32));
    script.project(x, StoredMatrix::random(random_, type, 48, 32), random_bias(random_, 48), activation,
                   {.flags = PI_TENSOR_WHOLE});
    script.ops.back().project.soft_cap = cap;
    for (const std::uint32_t tokens : {1, 19}) EXPECT_TRUE(is_right(device(), script, Step(tokens))) << "cap " << cap;
  }
}

TEST_P(Project, HandlesMatricesLargerThanACache) {
  for (const TensorType type : {TensorType::kF32, TensorType::kQ8_0}) {
    const StoredMatrix weights = StoredMatrix::random(random_, type, type == TensorType::kF32 ? 45 : 112, 2080);
    expect_projection(device({.threads = 1}), weights, {}, random_input(random_, 3, weights.columns), PI_IDENTITY);
  }
}

TEST_P(Project, HandlesRowsAsLongAsRealModelsHave) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    for (const auto& [length, tokens] : {std::pair{4096, 1}, {4544, 2}, {11008, 9}, {32768, 1}}) {
      if (!takes_case(layout, tokens == 2 || length == 32768 ? 1 : 0) || is_left_out(++turn)) continue;
      const std::size_t columns = pi_round_up(length, layout.block_values);
      const StoredMatrix weights = StoredMatrix::random(random_, layout.type, 3, columns);
      expect_projection(device(), weights, {}, random_input(random_, tokens, columns), PI_IDENTITY);
    }
  }
}

TEST_P(Project, ReadsOnlyItsOwnColumnsOfAWiderMatrix) {
  for (const TypeLayout& layout : supported_types()) {
    for (const auto& [rows, tokens] : {std::pair{16, 1}, {5, 9}}) {
      const StoredMatrix weights = StoredMatrix::random(random_, layout.type, rows, awkward_columns(layout.type, 3));
      expect_projection(device(), weights, {}, random_input(random_, tokens, weights.columns), PI_IDENTITY, true);
    }
  }
}

// With every activation at +127 or -127 steps, these bytes give the largest sums: -128 and 127, and all 15 or 63.
TEST_P(Project, DoesNotOverflowOnExtremeCodes) {
  constexpr std::size_t kColumns = 512;
  std::vector<float> signs(3 * kColumns);
  for (std::size_t i = 0; i < signs.size(); ++i) signs[i] = i < kColumns || (i >= 2 * kColumns && i % 3 == 0) ? -1 : 1;
  for (const TypeLayout& layout : supported_types()) {
    if (layout.block_values == 1) continue;
    for (const std::uint8_t byte : {0x00, 0x7F, 0x80, 0xFF}) {
      SCOPED_TRACE(fmt::format("bytes of {:#x}", byte));
      const StoredMatrix weights = StoredMatrix::filled(layout.type, 16, kColumns, byte);
      for (const std::size_t tokens : {1, 3}) {
        const auto input = StoredMatrix::of(TensorType::kF32, tokens, std::span(signs).first(tokens * kColumns));
        expect_projection(device(), weights, {}, input, PI_IDENTITY);
      }
    }
  }
}

using ProjectOnHost = OnEachDevice;
RUN_ON_EACH_HOST(ProjectOnHost);

TEST_P(ProjectOnHost, GivesTheSameBitsInOneStreamAndInSeveral) {
  for (const char* streams : {"one", "several"}) {
    Target target = GetParam();
    target.environment["POWERINFER_CPU_STREAMS"] = streams;
    const auto opened = target.open({.threads = 1});
    unsetenv("POWERINFER_CPU_STREAMS");
    for (const TypeLayout& layout : supported_types()) {
      const std::size_t columns = std::max<std::size_t>(layout.block_values, 96);
      const StoredMatrix weights = StoredMatrix::random(random_, layout.type, 80, columns);
      for (const std::size_t tokens : {1, 9})
        expect_projection(*opened, weights, {}, random_input(random_, tokens, columns), PI_IDENTITY);
    }
  }
}

// The cpu plugin rearranges so many bytes in the background.
TEST_P(ProjectOnHost, GivesTheSameBitsBeforeAndAfterItsWeightsSettle) {
  const StoredMatrix weights = StoredMatrix::random(random_, TensorType::kQ8_0, 1024, 1024);
  Script script;
  pi_id x = script.input(random_input(random_, 1, 1024));
  for (int layer = 0; layer < 18; ++layer) x = script.project(x, weights, {}, PI_SIGMOID, {.flags = PI_TENSOR_WHOLE});
  Step step(1);
  // This one is freed while its copies are being made.
  const Computed first = run(device(), script, step);
  Trial trial(device(), script, 1);
  for (int repeat = 0; repeat < 4; ++repeat) {
    step.settle = repeat >= 2 ? 1 : 0;
    EXPECT_EQ(largest_difference(trial.run(step).results, first.results), 0) << repeat;
  }
}

}  // namespace
}  // namespace powerinfer::testing
