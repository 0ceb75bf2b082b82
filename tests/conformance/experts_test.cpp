#include <algorithm>
#include <cstring>

#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

using enum TensorType;

constexpr Mixture::Types kHalves{kF16, kF16, kF16};
constexpr Mixture::Types kNibbles{kQ4_0, kQ4_0, kQ4_0};
constexpr std::array<pi_shares, 3> kShares{PI_SOFTMAX_OF_CHOSEN, PI_SOFTMAX_OF_ALL, PI_SIGMOID_OF_CHOSEN};

Script script_of(const Mixture& mixture, const StoredMatrix& input, const StoredMatrix& scores) {
  Script script;
  const pi_id x = script.input(input);
  script.experts(x, script.input(scores), mixture);
  return script;
}

class Experts : public OnEachDevice {
 protected:
  // With a step of one token, and one of all.
  void expect_right(const Mixture& mixture, const StoredMatrix& scores) {
    const auto& [stacks, routing] = mixture;
    SCOPED_TRACE(fmt::format("{}, {} and {}, width {}, {} of {} experts with {} neurons, shares {}, {} picks",
                             type_name(stacks.gate.type), type_name(stacks.up.type), type_name(stacks.down.type),
                             stacks.up.columns, routing.chosen, routing.experts, stacks.down.columns, routing.shares,
                             stacks.layout.picks.size()));
    const std::uint32_t tokens = scores.rows;
    Trial trial(device(), script_of(mixture, random_input(random_, tokens, stacks.up.columns), scores), tokens);
    EXPECT_TRUE(trial.is_right(Step(1))) << "one token";
    if (tokens > 1) {
      EXPECT_TRUE(trial.is_right(Step(tokens))) << tokens << " tokens";
    }
    EXPECT_TRUE(trial.counted_activations());
  }

  void expect_right(const Mixture& mixture, std::size_t tokens) {
    expect_right(mixture, random_rows(random_, tokens, mixture.routing.experts, 2));
  }
};
RUN_ON_EACH_DEVICE(Experts);

TEST_P(Experts, ShareOutInEveryWay) {
  for (const pi_shares shares : kShares) {
    for (const auto& [experts, chosen] : {std::pair{1U, 1U}, {4U, 4U}, {7U, 1U}, {70U, 5U}}) {
      expect_right(Mixture(random_, kHalves, 13, 5, {experts, chosen, shares}), 3);
    }
  }
}

TEST_P(Experts, AreAsManyAsTheInterfaceAllows) {
  expect_right(Mixture(random_, kHalves, 4, 3, {PI_MAX_EXPERTS, PI_MAX_CHOSEN, PI_SOFTMAX_OF_ALL}), 2);
}

// Only the differences of these scores have exponentials that fit a float, and the highest have equal sigmoids.
TEST_P(Experts, HandleScoresFarFromZero) {
  for (const pi_shares shares : kShares) {
    const Mixture mixture(random_, kHalves, 8, 5, {9, 3, shares});
    expect_right(mixture, random_rows(random_, 3, 9, 2, 300));
    expect_right(mixture, random_rows(random_, 3, 9, 2, shares == PI_SIGMOID_OF_CHOSEN ? -30 : -300));
  }
}

TEST_P(Experts, OfEqualScoresTheFirstIsChosen) {
  constexpr std::uint32_t kExperts = 130;
  // The first token's are all zeros, of either sign, and the others' have a few values each.
  std::vector<float> scores(4 * kExperts);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    scores[i] = i < kExperts ? (i % 2 == 0 ? -0.0F : 0.0F) : -static_cast<float>(random_() % (10 * (i / kExperts)));
  }
  expect_right(Mixture(random_, kHalves, 8, 3, {kExperts, 6, PI_SOFTMAX_OF_CHOSEN}), StoredMatrix::of(kF32, 4, scores));
}

TEST_P(Experts, AScoreThatIsNotFiniteSpoilsAllOfItsTokenAlone) {
  const StoredMatrix input = random_rows(random_, 3, 8);
  std::size_t turn = 0;
  for (const Indices& picks : {Indices{}, {2}}) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      Mixture mixture(random_, kHalves, 8, 5, {40, 2, kShares[(turn++ + picks.size()) % 3]});
      mixture.stacks.layout.picks = picks;
      StoredMatrix scores = random_rows(random_, 3, 40);
      // The oracle still sees the good value.
      std::memcpy(&scores.bytes[(40 + 37) * sizeof bad], &bad, sizeof bad);
      Trial trial(device(), script_of(mixture, input, scores), 3);
      const std::vector<float> results = trial.run(Step(3)).results;
      const Rows expected = trial.oracle().run(Step(3)).results;
      const auto is_nan = [](float value) { return std::isnan(value); };
      EXPECT_EQ(first_outlier(std::span(results).first(8), expected[0]), "") << bad;
      EXPECT_TRUE(std::ranges::all_of(std::span(results).subspan(8, 8), is_nan)) << bad;
      EXPECT_EQ(first_outlier(std::span(results).last(8), expected[2]), "") << bad;
      EXPECT_TRUE(std::ranges::all_of(trial.run(Step().add(1, 1, 0)).results, is_nan)) << bad;
    }
  }
}

TEST_P(Experts, ApplyEachFamilysActivationsWithAndWithoutBiases) {
  for (const auto& [gate, up, threshold] : {std::tuple{PI_SILU, PI_IDENTITY, 0.0F},
                                            {PI_CLAMPED_SWISH, PI_CLAMPED_PLUS_ONE, 0.7F},
                                            {PI_RELU, PI_IDENTITY, 0.0F},
                                            {PI_RELU, PI_RELU, 0.3F}}) {
    for (const Mixture::Types& types : {kHalves, kNibbles}) {
      SCOPED_TRACE(fmt::format("activations {} and {}", static_cast<int>(gate), static_cast<int>(up)));
      Mixture mixture(random_, types, 32, 64, {4, 2, PI_SOFTMAX_OF_CHOSEN});
      Network& stacks = mixture.stacks;
      stacks.gate_activation = gate;
      stacks.up_activation = up;
      stacks.threshold = threshold;
      if ((types == kHalves) == (up == PI_IDENTITY)) stacks.gate_bias = stacks.up_bias = stacks.down_bias = {};
      expect_right(mixture, 6);
    }
  }
}

// Each type serves once in each of the three places.
TEST_P(Experts, HandleEveryType) {
  const std::span<const TypeLayout> all = supported_types();
  for (std::size_t turn = 0; turn < all.size(); ++turn) {
    if (is_left_out(turn)) continue;
    const auto layout = [&](std::size_t later) { return all[(turn + later) % all.size()]; };
    const std::size_t width = std::max<std::size_t>({32, layout(0).block_values, layout(1).block_values});
    const Mixture::Types types{layout(0).type, layout(1).type, layout(5).type};
    expect_right(Mixture(random_, types, width, awkward_columns(types[2], 1), {2, 1, PI_SOFTMAX_OF_ALL}), 1 + turn % 2);
  }
}

TEST_P(Experts, HandleLongRowsAndManyNeurons) {
  expect_right(Mixture(random_, {kQ4_0, kQ4_0, kF16}, 2880, 5, {3, 2, PI_SOFTMAX_OF_CHOSEN}), 2);
  expect_right(Mixture(random_, kNibbles, 32, 1440, {3, 2, PI_SOFTMAX_OF_CHOSEN}), 2);
}

// Expert 3 has every token, expert 1 has none, and the others have a few.
TEST_P(Experts, HandleCrowdedAndEmptyExpertsInALargeBatch) {
  for (const auto& [types, tokens] : {std::pair{kHalves, 67}, {kNibbles, 130}}) {
    std::vector<float> scores = random_floats(random_, std::size_t{6} * tokens, 1);
    for (std::size_t i = 0; i < scores.size(); i += 6) scores[i + 3] = 5, scores[i + 1] = -5;
    const std::size_t size = awkward_columns(types[0], 1);
    Mixture mixture(random_, types, size, size, {6, 2, PI_SIGMOID_OF_CHOSEN});
    if (types == kHalves) mixture.stacks.layout.picks = {0, 1, 3, 4};
    expect_right(mixture, StoredMatrix::of(kF32, tokens, scores));
  }
}

TEST_P(Experts, HandleAPromptWithPicksInEveryType) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    if (is_left_out(++turn)) continue;
    const std::size_t size = awkward_columns(layout.type, 1);
    Mixture mixture(random_, {layout.type, layout.type, layout.type}, size, size, {4, 2, PI_SOFTMAX_OF_CHOSEN});
    mixture.stacks.layout.picks = {1, 3};
    expect_right(mixture, 9);
  }
}

TEST_P(Experts, HandleAPromptThatSpreadsOverHundredsOfThem) {
  expect_right(Mixture(random_, kHalves, 4, 3, {300, 8, PI_SOFTMAX_OF_ALL}), 10);
}

TEST_P(Experts, TwoSidesPicksAddUpToTheWhole) {
  constexpr std::uint32_t kExperts = 8, kTokens = 7;
  std::size_t turn = 0;
  for (const Indices& own : {Indices{5}, {1, 3, 5, 7}, {0, 1, 2, 3, 4, 5, 6}}) {
    Mixture mixture(random_, turn == 1 ? kNibbles : kHalves, 32, 32, {kExperts, 3, kShares[turn]});
    ++turn;
    const StoredMatrix input = random_input(random_, kTokens, 32);
    const StoredMatrix scores = random_rows(random_, kTokens, kExperts);
    const Script whole = script_of(mixture, input, scores);
    Indices others;
    std::ranges::set_difference(first_indices(kExperts), own, std::back_inserter(others));
    std::vector<float> sum(std::size_t{kTokens} * 32);
    for (const Indices& picks : {own, others}) {
      mixture.stacks.layout.picks = picks;
      Trial trial(device(), script_of(mixture, input, scores), kTokens);
      const Computed side = trial.run(Step(kTokens));
      EXPECT_TRUE(trial.agrees(side, Step(kTokens))) << picks.size() << " picks";
      EXPECT_TRUE(trial.is_right(Step(1))) << picks.size() << " picks";
      EXPECT_TRUE(trial.counted_activations()) << picks.size() << " picks";
      std::ranges::transform(sum, side.results, sum.begin(), std::plus());
    }
    const Rows expected = Oracle(whole).run(Step(kTokens)).results;
    for (std::size_t token = 0; token < kTokens; ++token) {
      EXPECT_EQ(first_outlier(std::span(sum).subspan(32 * token, 32), expected[token]), "") << own.size() << " picks";
    }
  }
}

TEST_P(Experts, CountEachOneThatIsReadOnce) {
  Mixture mixture(random_, {kQ4_0, kQ8_0, kF16}, 32, 6, {5, 2, PI_SOFTMAX_OF_CHOSEN});
  mixture.stacks.layout.picks = {0, 2, 3, 4};
  // The tokens choose 0 and 1, 0 and 3, and 0 and 3.
  const auto scores = StoredMatrix::of(kF32, 3, std::vector<float>{1, 1, 0, 0, 0, 1, 0, 0, 2, 0, 2, 0, 0, 1, 0});
  const StoredMatrix input = random_input(random_, 3, 32);
  const pi_work work = run(device(), script_of(mixture, input, scores), Step(3)).work;
  EXPECT_EQ(work.bytes_read, input.bytes.size() + scores.bytes.size() + 2 * (6 * 18 + 6 * 34 + 32 * 12));
  EXPECT_EQ(work.neurons_offered, 3 * 4 * 6);
  EXPECT_EQ(work.neurons_computed, 5 * 6);
  EXPECT_EQ(work.neurons_fired, 5 * 6);
}

// The last layer has rows only for the outputs, and a network's counters lie between those of the two mixtures.
TEST_P(Experts, RunInLayersWithRoutersNormsAndSums) {
  Script script;
  const auto layer = [&](pi_id x, const Mixture& mixture) {
    const pi_id normal = script.norm(PI_RMS_NORM, x, random_rows(random_, 1, 32, 0.2, 1));
    const pi_id scores = script.project(normal, StoredMatrix::random(random_, kF32, mixture.routing.experts, 32));
    return script.add(x, script.experts(normal, scores, mixture));
  };
  pi_id x =
      layer(script.input(random_rows(random_, 12, 32)), Mixture(random_, kHalves, 32, 9, {5, 2, PI_SOFTMAX_OF_ALL}));
  x = script.add(x, script.feed_forward(x, 0, Network(random_, kF16, kF16, kF16, 32, 7, true)));
  layer(script.keep_outputs(x), Mixture(random_, kHalves, 32, 40, {9, 3, PI_SOFTMAX_OF_CHOSEN}));
  Trial trial(device(), script.with_shared_buffers(), 12);
  for (const Step& step : {Step(12).with_outputs({}), Step(12).with_outputs({2, 3, 11}), Step(1), Step(9)}) {
    EXPECT_TRUE(trial.is_right(step)) << step.outputs.size() << " outputs";
    if (step.tokens.size() != 1) {
      EXPECT_TRUE(trial.counted_activations());
    }
  }
}

TEST_P(Experts, GiveATokenTheSameBitsInAnyCompanyIfAskedTo) {
  constexpr std::uint32_t kTokens = 20;
  for (const auto& [types, gate] : {std::pair{kHalves, PI_SILU}, {kNibbles, PI_SILU}, {kNibbles, PI_RELU}}) {
    Mixture mixture(random_, types, 32, 64, {5, 3, PI_SOFTMAX_OF_CHOSEN});
    mixture.stacks.gate_activation = gate;
    const StoredMatrix input = random_rows(random_, kTokens, 32);
    const Script script = script_of(mixture, input, random_rows(random_, kTokens, 5));
    Trial trial(device({.threads = 3, .flags = PI_OPTION_REPRODUCIBLE}), script, kTokens);
    const std::vector<float> together = trial.run(Step(kTokens)).results;
    for (const auto& [first, count] : {std::pair{0, 1}, {19, 1}, {4, 2}, {7, 9}}) {
      const std::vector<float> apart = trial.run(Step().add(first, count, 0)).results;
      EXPECT_EQ(largest_difference(apart, std::span(together).subspan(32 * first, 32 * count)), 0)
          << type_name(types[0]) << ", " << count << " tokens from " << first;
    }
  }
}

}  // namespace
}  // namespace powerinfer::testing
