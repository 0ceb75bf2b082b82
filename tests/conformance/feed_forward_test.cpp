#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

using enum TensorType;

// Empty `scores` make it dense.
Script script_of(const Network& network, const StoredMatrix& input, const StoredMatrix& scores) {
  Script script;
  const pi_id x = script.input(input);
  script.feed_forward(x, scores.rows != 0 ? script.input(scores) : 0, network);
  return script;
}

class FeedForward : public OnEachDevice {
 protected:
  static constexpr int kDense = -1;

  void expect_right(const Network& network, std::uint32_t tokens, int percent_selected, std::uint32_t threads = 3) {
    SCOPED_TRACE(fmt::format("gate {}, up {}, down {}, width {}, {} neurons, {} picks, {} tokens, {}% selected",
                             network.gate.rows ? type_name(network.gate.type) : "none", type_name(network.up.type),
                             type_name(network.down.type), network.up.columns, network.up.rows,
                             network.layout.picks.size(), tokens, percent_selected));
    const StoredMatrix input = random_input(random_, tokens, network.up.columns);
    const StoredMatrix scores =
        percent_selected == kDense ? StoredMatrix() : random_scores(random_, tokens, network.up.rows, percent_selected);
    Trial trial(device({.threads = threads}), script_of(network, input, scores), tokens);
    EXPECT_TRUE(trial.is_right(Step(tokens)));
    EXPECT_TRUE(trial.counted_activations());
  }

  static std::array<std::optional<TensorType>, 2> with_and_without(TensorType gate) { return {gate, std::nullopt}; }
};
RUN_ON_EACH_DEVICE(FeedForward);

TEST_P(FeedForward, DenseHandlesEveryType) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    const TensorType type = layout.type;
    for (const std::optional<TensorType> gate : with_and_without(type)) {
      if (!takes_case(layout, gate ? 1 : 0)) continue;
      const std::size_t neurons = awkward_columns(type, layout.block_values == 256 ? 1 : 5);
      Network network(random_, gate, type, type, awkward_columns(type, 1), neurons, false);
      (gate ? network.gate_activation : network.up_activation) = kActivations[turn++ % kActivations.size()];
      if (is_left_out(turn)) continue;
      // A device that has only some neurons of a dense network gets some columns of `down`.
      network.layout = {.flags = PI_TENSOR_WHOLE, .sliced = gate.has_value()};
      for (const std::size_t tokens : {1, 7}) expect_right(network, tokens, kDense);
    }
  }
}

TEST_P(FeedForward, SparseHandlesEveryTypeAndSelection) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    const TensorType type = layout.type;
    const std::size_t width = awkward_columns(type, layout.block_values == 256 ? 2 : 9);
    for (const std::optional<TensorType> gate : with_and_without(type)) {
      if (!takes_case(layout, gate ? 0 : 1) || is_left_out(++turn)) continue;
      const Network network(random_, gate, type, type, width, 37, true);
      for (const auto& [tokens, percent] : {std::pair{1, 0}, {2, 0}, {1, 100}, {2, 100}, {1, 40}, {7, 10}}) {
        expect_right(network, tokens, percent);
      }
    }
  }
}

TEST_P(FeedForward, SparseAppliesEveryActivationWithoutBiases) {
  for (const pi_activation activation : kActivations) {
    for (const std::optional<TensorType> gate : with_and_without(kF16)) {
      Network network(random_, gate, kF16, kF16, 24, 21, true);
      (gate ? network.gate_activation : network.up_activation) = activation;
      network.gate_bias = network.up_bias = network.down_bias = {};
      for (const std::size_t tokens : {1, 3}) expect_right(network, tokens, 60);
    }
  }
}

TEST_P(FeedForward, ClampsItsFactorsAtTheThreshold) {
  for (const bool neuron_major : {false, true}) {
    Network network(random_, kF16, kF16, kF16, 24, 21, neuron_major);
    network.gate_activation = PI_CLAMPED_SWISH;
    network.up_activation = PI_CLAMPED_PLUS_ONE;
    network.threshold = 0.7F;
    for (const std::size_t tokens : {1, 9}) expect_right(network, tokens, neuron_major ? 60 : kDense);
  }
}

TEST_P(FeedForward, SelectsNeuronsOfAnOrdinaryDownMatrix) {
  for (const TensorType type : {kF16, kQ4_0}) {
    const Network network(random_, type, type, type, 64, 96, false);
    for (const std::size_t tokens : {1, 9}) expect_right(network, tokens, 50);
  }
}

TEST_P(FeedForward, HandlesEveryPairOfTypes) {
  const std::span<const TypeLayout> types = supported_types();
  for (std::size_t gate = 0; gate < types.size(); ++gate) {
    for (std::size_t distance = 0; distance < types.size(); ++distance) {
      if (sweeps_are_brief && distance != 1 && distance != 10) continue;
      const std::size_t up = (gate + distance) % types.size();
      if (is_left_out(gate + up)) continue;
      const TensorType down = types[(up + distance + 1) % types.size()].type;
      Network network(random_, types[gate].type, types[up].type, down, 256, 19, true);
      network.up_activation = up % 2 == 0 ? PI_IDENTITY : PI_RELU;
      network.threshold = gate % 2 == 0 ? 0 : 0.3F;
      expect_right(network, 1 + (gate + up) % 2, 70);
      network.skip_nothing = true;
      expect_right(network, 2 - (gate + up) % 2, kDense);
    }
  }
}

TEST_P(FeedForward, HandlesThousandsOfNeuronsAndManyTokens) {
  for (const TensorType type : {kF16, kQ4_0}) {
    const std::size_t width = awkward_columns(type, 1);
    const Network wide(random_, type, type, type, width, 4133, true);
    for (const auto& [tokens, percent, threads] : {std::tuple{1, 100, 1}, {1, 30, 3}, {2, 30, 1}, {2, 30, 3}}) {
      expect_right(wide, tokens, percent, threads);
    }
    for (const std::size_t tokens : {65, 130}) {
      expect_right(Network(random_, type, type, type, width, 65, true), tokens, 3);
      expect_right(Network(random_, type, type, type, width, 96, false), tokens, kDense);
    }
  }
}

TEST_P(FeedForward, HandlesTheWidthsAndNeuronsOfRealModels) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    const Network network(random_, layout.type, layout.type, layout.type, turn % 2 == 0 ? 5120 : 12288, 5, true);
    if (!is_left_out(++turn)) expect_right(network, 1 + turn % 2, 90);
  }
  Network many(random_, std::nullopt, kQ4_0, kQ4_0, 32, 32768, true);
  expect_right(many, 1, 2);
  many.layout.picks = random_picks(random_, 9001, 32768);
  expect_right(many, 2, 2);
}

// 896 columns end inside a run of blocks, on the paths whose lanes lie across a row.
TEST_P(FeedForward, HandlesLongSelectedRowsForFewTokensAndMany) {
  for (const auto& [gate, up, width] :
       {std::tuple{std::optional(kQ4_0), kQ4_0, 896}, {kQ8_0, kQ4_0, 512}, {std::nullopt, kQ8_0, 896}}) {
    Network network(random_, gate, up, kQ4_0, width, 139, true);
    if (width == 512) network.layout.picks = random_picks(random_, 70, 139);
    for (const auto& [tokens, percent] : {std::pair{1, 50}, {3, 0}, {13, 15}}) {
      expect_right(network, tokens, percent, tokens == 1 ? 1 : 3);
    }
  }
}

TEST_P(FeedForward, ComputesOnlyThePickedNeurons) {
  constexpr std::size_t kNeurons = 70;
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    const TensorType type = layout.type;
    for (const std::size_t picks : {std::size_t{1}, std::size_t{33}, kNeurons - 1, kNeurons}) {
      if (!takes_case(layout, picks == 1 || picks == kNeurons - 1 ? 0 : 1) || is_left_out(++turn)) continue;
      const std::optional<TensorType> gate = with_and_without(type)[random_() % 2];
      Network network(random_, gate, type, type, awkward_columns(type, 1), kNeurons, true);
      network.layout.picks = random_picks(random_, picks, kNeurons);
      // Of a split network, only one side adds the bias.
      if (random_() % 2 == 0) network.down_bias = {};
      expect_right(network, 1, 100);
      expect_right(network, 5, 50);
      if (sweeps_are_brief && picks >= kNeurons - 1 && layout.block_values == 256) continue;
      network.skip_nothing = true;
      expect_right(network, 1 + turn % 3, kDense);
    }
  }
}

TEST_P(FeedForward, SkipsWithoutScoresAndUnderFloors) {
  std::size_t turn = 0;
  for (const TensorType type : {kF16, kQ4_0, kQ8_0}) {
    for (const std::optional<TensorType> gate : with_and_without(type)) {
      if (is_left_out(++turn)) continue;
      Network network(random_, gate, type, type, 64, 272, true);
      for (const std::size_t tokens : {1, 5}) expect_right(network, tokens, kDense);
      (gate ? network.gate_activation : network.up_activation) = PI_SILU;
      if (gate) network.gate_floors = random_rows(random_, 1, 272, 0.05, 0.15);
      network.yield_floors = random_rows(random_, 1, 272, 0.05, 0.15);
      for (const std::size_t tokens : {1, 3, 12}) expect_right(network, tokens, kDense);
      expect_right(network, 2, 60);
      network.layout.picks = random_picks(random_, 100, 272);
      for (const std::size_t tokens : {1, 12}) expect_right(network, tokens, kDense);
    }
  }
}

TEST_P(FeedForward, AuditsOneNetworkAndChangesNoResult) {
  Script script;
  const pi_id x = script.input(random_input(random_, 12, 32));
  pi_id sum = x;
  for (const std::optional<TensorType> gate : with_and_without(kQ4_0)) {
    Network network(random_, gate, kQ4_0, kQ4_0, 32, 150, true);
    if (gate) network.layout.picks = random_picks(random_, 70, 150);
    sum = script.add(sum, script.feed_forward(x, script.input(random_scores(random_, 12, 150, 60)), network));
  }
  Trial trial(device(), script, 12);
  for (const std::uint32_t counter : {0, 150}) {
    for (const auto& [tokens, rows] : {std::pair{1, 1}, {2, 8}, {5, 2}, {12, 3}}) {
      Step step(tokens);
      const Computed plain = trial.run(step);
      step.audited_counter = counter;
      step.audited_rows = rows;
      const Computed audited = trial.run(step);
      EXPECT_TRUE(trial.agrees(audited, step));
      EXPECT_GT(audited.work.audit_missed, 0);
      EXPECT_EQ(largest_difference(audited.results, plain.results), 0);
    }
  }
}

TEST_P(FeedForward, CountsEachRowThatItReadsOnce) {
  Network network(random_, kQ4_0, kQ8_0, kF16, 32, 6, true);
  network.up_activation = PI_RELU;
  // The biases decide what fires. Neuron 1 stops at its gate, neuron 2 at its up row, and no token selects 4 or 5.
  network.gate_bias = StoredMatrix::of(kF32, 1, std::vector<float>{99, -99, 99, 99, 99, -99});
  network.up_bias = StoredMatrix::of(kF32, 1, std::vector<float>{99, 99, -99, 99, 99, 99});
  const auto scores = StoredMatrix::of(kF32, 2, std::vector<float>{1, 1, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0});
  const StoredMatrix input = random_input(random_, 2, 32);
  const pi_work work = run(device(), script_of(network, input, scores), Step(2)).work;
  EXPECT_EQ(work.bytes_read, input.bytes.size() + scores.bytes.size() + 4 * 18 + 3 * 34 + 2 * 64);
  EXPECT_EQ(work.neurons_offered, 12);
  EXPECT_EQ(work.neurons_computed, 6);
  EXPECT_EQ(work.neurons_fired, 3);
}

TEST_P(FeedForward, CountsActivationsOfEachNetworkUntilTheyAreRead) {
  Script script;
  const pi_id x = script.input(random_input(random_, 9, 32));
  pi_id sum = x;
  for (const auto& [neurons, picks] : {std::pair{45, 0}, {70, 31}, {3, 0}}) {
    Network network(random_, kQ4_0, kQ4_0, kQ4_0, 32, neurons, true);
    network.layout.picks = random_picks(random_, picks, neurons);
    sum = script.add(sum, script.feed_forward(x, script.input(random_scores(random_, 9, neurons, 60)), network));
  }
  Trial trial(device(), script, 9);
  for (const int steps : {0, 3, 0, 1}) {
    for (int i = 0; i < steps; ++i) EXPECT_TRUE(trial.is_right(Step(1 + 4 * i)));
    EXPECT_TRUE(trial.counted_activations()) << "after " << steps << " steps";
  }
}

TEST_P(FeedForward, RepeatsItsBitsOnEightThreads) {
  const Network network(random_, kQ4_0, kQ4_0, kQ4_0, 1024, 300, true);
  const StoredMatrix input = random_input(random_, 1, 1024);
  const Script script = script_of(network, input, random_scores(random_, 1, 300, 50));
  const Computed alone = run(device({.threads = 1}), script, Step(1));
  Trial trial(device({.threads = 8}), script, 1);
  for (int repeat = 0; repeat < 100; ++repeat) {
    if (is_left_out(repeat)) continue;
    ASSERT_EQ(largest_difference(trial.run(Step(1)).results, alone.results), 0);
  }
}

}  // namespace
}  // namespace powerinfer::testing
