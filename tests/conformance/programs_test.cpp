// What holds for whole programs, whatever a plugin fuses.
#include "tests/conformance/trial.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

using enum TensorType;

class Fusing : public OnEachDevice {
 protected:
  static constexpr std::uint32_t kWidth = 64;
  static constexpr std::uint32_t kTokens = 11;

  pi_id input(Script& script) { return script.input(random_rows(random_, kTokens, kWidth, 1, 0.3)); }
  pi_id norm(Script& script, pi_id x, pi_op_kind kind = PI_RMS_NORM) {
    const StoredMatrix weight = random_rows(random_, 1, kWidth, 0.2, 1);
    return script.norm(kind, x, weight, kind == PI_LAYER_NORM ? random_bias(random_, kWidth) : StoredMatrix());
  }
  pi_id project(Script& script, pi_id x, TensorType type, pi_activation activation = PI_IDENTITY) {
    const StoredMatrix weight = StoredMatrix::random(random_, type, kWidth, kWidth);
    return script.project(x, weight, random_bias(random_, kWidth), activation, {.flags = PI_TENSOR_WHOLE});
  }
  static void sum(Script& script, const Indices& values) {
    pi_id total = values[0];
    for (std::size_t i = 1; i < values.size(); ++i) total = script.add(total, values[i]);
  }

  void expect_right(const Script& script) {
    for (const bool shares : {false, true}) {
      Trial trial(device(), shares ? script.with_shared_buffers() : script, kTokens);
      for (const Step& step : {Step(kTokens), Step(1, kTokens)}) {
        EXPECT_TRUE(trial.is_right(step)) << (shares ? "shared" : "separate") << " buffers";
      }
      if (script.cache) {
        EXPECT_TRUE(trial.holds_right_pages());
      }
    }
  }
};
RUN_ON_EACH_DEVICE(Fusing);

TEST_P(Fusing, ANormWithItsProjections) {
  const std::vector<std::vector<TensorType>> kinds{
      {kQ4_0}, {kQ4_0, kQ4_0, kQ4_0}, {kF16, kF16, kF16}, {kQ8_0, kF16, kQ4_0}, std::vector(6, kQ8_0)};
  for (std::size_t turn = 0; turn < 2 * kinds.size(); ++turn) {
    SCOPED_TRACE(fmt::format("case {}", turn));
    Script script;
    const pi_id normal = norm(script, input(script), turn % 3 == 0 ? PI_LAYER_NORM : PI_RMS_NORM);
    Indices values;
    for (const TensorType type : kinds[turn / 2]) {
      values.push_back(project(script, normal, type, kActivations[values.size()]));
    }
    if (turn % 2 == 1) values.push_back(normal);
    sum(script, values);
    expect_right(script);
  }
}

TEST_P(Fusing, AProjectionOrANetworkWithItsSum) {
  for (std::size_t turn = 0; turn < 12; ++turn) {
    SCOPED_TRACE(fmt::format("case {}", turn));
    const TensorType type = turn % 4 < 2 ? kQ4_0 : kF16;
    Script script;
    const pi_id x = input(script);
    const pi_id residual = turn % 4 == 3 ? x : input(script);
    const pi_id scores = turn >= 8 ? script.input(random_scores(random_, kTokens, 96, 50)) : 0;
    const pi_id y = turn < 4
                        ? project(script, x, type, kActivations[turn])
                        : script.feed_forward(x, scores, Network(random_, type, type, type, kWidth, 96, turn >= 8));
    const pi_id total = turn % 4 == 1 ? script.add(y, residual) : script.add(residual, y);
    const pi_id normal = norm(script, total);
    if (turn % 2 == 1) sum(script, {normal, y, total});
    expect_right(script);
  }
}

// With shared buffers, the sum lands where the projection's input was, and each later input where an earlier one was.
TEST_P(Fusing, WhereAResultReplacesAnEarlierInput) {
  for (const TensorType type : {kF16, kQ8_0}) {
    Script script;
    pi_id x = input(script);
    for (int layer = 0; layer < 3; ++layer) x = script.add(x, project(script, norm(script, input(script)), type));
    script.add(x, project(script, input(script), type));
    expect_right(script);
  }
}

// A plugin may divide so many neurons among its threads, and only the last to finish can add.
TEST_P(Fusing, ALargeNetworkWithItsSum) {
  Script script;
  const pi_id x = script.input(random_rows(random_, 3, 1056));
  const pi_id scores = script.input(random_scores(random_, 3, 800, 10));
  const pi_id y = script.feed_forward(x, scores, Network(random_, std::nullopt, kQ4_0, kQ4_0, 1056, 800, true));
  script.add(x, y);
  Trial trial(device(), script, 3);
  for (const std::uint32_t tokens : {3, 1}) EXPECT_TRUE(trial.is_right(Step(tokens)));
}

TEST_P(Fusing, APredictorWithItsNetwork) {
  for (const TensorType type : {kF16, kQ4_0}) {
    for (const bool reads_scores_again : {false, true}) {
      Script script;
      const pi_id x = input(script);
      const pi_id scores = project(script, project(script, x, type, PI_RELU), kF16);
      const pi_id normal = norm(script, x);
      const pi_id y = script.feed_forward(normal, scores, Network(random_, type, type, type, kWidth, kWidth, true));
      sum(script, reads_scores_again ? Indices{x, y, scores, normal} : Indices{x, y});
      expect_right(script);
    }
  }
}

TEST_P(Fusing, RotationsWithAttention) {
  for (std::uint32_t turn = 0; turn < 8; ++turn) {
    SCOPED_TRACE(fmt::format("case {}", turn));
    Script script;
    script.cache = {sizeof(pi_cache_spec), 2, 2, 32, 1};
    const pi_rotate rotation{script.tensor(rotary_frequencies(turn % 3 == 0 ? 16 : 5)), 32, turn % 2, 1.1F};
    const pi_rotate other{script.tensor(rotary_frequencies(9)), 32, 1 - turn % 2, 1};
    const pi_id x = input(script);
    const pi_id queries = project(script, x, kQ8_0);
    const pi_id keys = project(script, x, kQ8_0);
    const pi_id values = project(script, x, kQ8_0);
    const pi_id turned_queries = script.rotate(queries, rotation);
    const pi_id turned_keys = turn == 2 ? keys : script.rotate(keys, turn == 3 ? other : rotation);
    const pi_id y = script.attend(turned_queries, turned_keys, turn == 4 ? turned_keys : values, {.layer = 1});
    if (turn < 2) project(script, y, kQ4_0);
    if (turn >= 5) sum(script, turn == 5 ? Indices{y, turned_queries, turned_keys} : Indices{y, queries, keys, values});
    expect_right(script);
  }
}

// A plugin that folds a norm into what reads it, or a sum into what feeds it, must see what else each one does.
TEST_P(Fusing, NormsOfHeadsSoftCapsAndScales) {
  for (const TensorType type : {kF16, kQ8_0}) {
    Script script;
    script.cache = {sizeof(pi_cache_spec), 1, 2, 32, 1, type == kQ8_0};
    const auto head_norm = [&](pi_id x) { return script.norm(PI_RMS_NORM, x, random_rows(random_, 1, 32, 0.2, 1)); };
    const auto capped = [&](pi_id x) {
      const pi_id y = project(script, x, type);
      script.ops.back().project.soft_cap = 1.5F;
      return y;
    };
    const pi_rotate rotation{script.tensor(rotary_frequencies(16)), 32, 1, 1};
    const pi_id x = script.scale(input(script), 3);
    const pi_id normal = head_norm(x);
    const pi_id queries = project(script, normal, type);
    const pi_id keys = capped(normal);
    const pi_id values = project(script, normal, type);
    const pi_id turned_queries = script.rotate(head_norm(queries), rotation);
    const pi_id y = script.attend(turned_queries, script.rotate(head_norm(keys), rotation), values, {.window = 4});
    sum(script, {script.add(x, capped(input(script))), script.scale(y, 0.5F)});
    expect_right(script);
  }
}

using Programs = OnEachDevice;
RUN_ON_EACH_DEVICE(Programs);

TEST_P(Programs, HandleEveryBatchSizeInAnyOrder) {
  for (const TensorType type : {kF16, kQ4_0}) {
    Script script;
    const pi_id x = script.input(random_input(random_, 130, 32));
    const pi_id scores = script.project(x, StoredMatrix::random(random_, type, 9, 32));
    script.add(x, script.feed_forward(x, scores, Network(random_, type, type, type, 32, 9, true)));
    Trial trial(device(), script, 130);
    for (const std::uint32_t count : {1, 130, 2, 3, 129, 4, 5, 7, 8, 9, 64, 15, 16, 17, 31, 32, 33, 63, 65, 128, 1}) {
      EXPECT_TRUE(trial.is_right(Step().add(130 - count, count, 0))) << type_name(type) << ", " << count << " tokens";
    }
    EXPECT_TRUE(trial.counted_activations());
  }
}

TEST_P(Programs, RunAWholeLayer) {
  Trial trial(device(), random_layer(random_, kF16), 33);
  EXPECT_TRUE(trial.is_right(Step(33).with_outputs({})));
  EXPECT_TRUE(trial.is_right(Step(9, 33).with_outputs({8})));
  EXPECT_TRUE(trial.is_right(Step().add(50, 3, 0, {5}).add(60, 1, 42, {0, 1})));
  EXPECT_TRUE(trial.is_right(Step(1, 43)));
  EXPECT_TRUE(trial.holds_right_pages());
  EXPECT_TRUE(trial.counted_activations());
}

TEST_P(Programs, RepeatTheirBits) {
  Trial trial(device(), random_layer(random_, kQ4_0), 9);
  trial.prefill(random_, first_indices(8), 200);
  for (const Step& step : {Step(1, 200), Step(9, 20)}) {
    const Computed first = trial.run(step);
    for (std::size_t repeat = 0; repeat < 20 / step.tokens.size(); ++repeat) {
      ASSERT_EQ(largest_difference(trial.run(step).results, first.results), 0);
    }
  }
}

TEST_P(Programs, GiveATokenTheSameBitsInAnyCompanyIfAskedTo) {
  const Device& reproducible = device({.threads = 3, .flags = PI_OPTION_REPRODUCIBLE});
  constexpr std::uint32_t kStart = 120;
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    const TensorType type = layout.type;
    const bool is_common = type == kQ4_0 || type == kF16 || type == kQ8_0 || type == kQ4_K;
    if ((sweeps_are_brief && !is_common) || is_left_out(turn++)) continue;
    const std::uint32_t count = type == kQ4_0 ? 36 : 10;
    const Script script = random_layer(random_, type);
    const auto in_chunks = [&](std::uint32_t size, std::uint32_t max_tokens, bool has_company) {
      Trial trial(reproducible, script, max_tokens);
      const Indices pages = has_company ? Indices{6, 2, 5, 0, 3} : first_indices(5);
      Random same(2);
      trial.prefill(same, pages, kStart);
      std::vector<float> results;
      for (std::uint32_t first = 0; first < count; first += size) {
        Step step;
        if (has_company) step.add(kLayerTokens - 2, 2, 0, {7}).outputs.clear();
        step.add(first, std::min(size, count - first), kStart + first, pages);
        std::ranges::copy(trial.run(step).results, std::back_inserter(results));
      }
      return results;
    };
    const std::vector<float> alone = in_chunks(1, 1, false);
    EXPECT_EQ(largest_difference(in_chunks(count, count, false), alone), 0) << type_name(type);
    EXPECT_EQ(largest_difference(in_chunks(3, 64, true), alone), 0) << type_name(type);
  }
}

TEST_P(Programs, GiveATokenTheSameBitsFromEveryTypeIfAskedTo) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    if (is_left_out(turn++)) continue;
    const TensorType type = layout.type;
    const std::size_t width = awkward_columns(type, 2);
    Script script;
    const pi_id x = script.input(random_rows(random_, 10, width));
    const pi_id scores = script.input(random_scores(random_, 10, 9, 60));
    const pi_id y = script.feed_forward(x, scores, Network(random_, type, type, type, width, 9, true));
    script.project(y, StoredMatrix::random(random_, type, 16, width), {}, PI_IDENTITY, {.flags = PI_TENSOR_WHOLE});
    Trial trial(device({.threads = 3, .flags = PI_OPTION_REPRODUCIBLE}), script, 10);
    const std::vector<float> together = trial.run(Step(10)).results;
    for (const std::size_t count : {1, 3}) {
      const std::vector<float> last = trial.run(Step().add(10 - count, count, 0)).results;
      EXPECT_EQ(largest_difference(last, std::span(together).last(16 * count)), 0) << layout.name << ", " << count;
    }
  }
}

TEST_P(Programs, GiveATokenTheSameBitsFromALargeNetworkIfAskedTo) {
  Script script;
  const pi_id x = script.input(random_rows(random_, 12, 64));
  const pi_id scores = script.input(random_scores(random_, 12, 1100, 10));
  script.feed_forward(x, scores, Network(random_, kQ4_0, kQ4_0, kQ4_0, 64, 1100, true));
  Trial trial(device({.threads = 3, .flags = PI_OPTION_REPRODUCIBLE}), script, 12);
  EXPECT_EQ(largest_difference(trial.run(Step(1)).results, std::span(trial.run(Step(12)).results.data(), 64)), 0);
}

// As when the daemon replaces a model's hot neurons and keeps its other weights.
TEST_P(Programs, ShareTheTensorsOfTheirBase) {
  Network network(random_, kQ4_0, kQ4_0, kQ4_0, 64, 50, true);
  const StoredMatrix input = random_input(random_, 3, 64);
  const StoredMatrix weight = random_rows(random_, 1, 64);
  const StoredMatrix predictor = StoredMatrix::random(random_, kQ8_0, 50, 64);
  const auto script_with = [&](std::size_t picks) {
    network.layout.picks = random_picks(random_, picks, 50);
    Script script;
    const pi_id x = script.norm(PI_RMS_NORM, script.input(input), weight);
    script.feed_forward(x, script.project(x, predictor, {}, PI_IDENTITY, {.flags = PI_TENSOR_WHOLE}), network);
    return script;
  };
  const auto keeping = [](Script script, bool picked) {
    for (pi_tensor& tensor : script.tensors) tensor = (tensor.picks != nullptr) == picked ? tensor : pi_tensor{};
    return script;
  };
  const Script fixed = keeping(script_with(1), false);
  const auto base = device().load_weights(fixed.tensors);
  Trial lasting(device(), keeping(script_with(20), true), 3, base.get());
  EXPECT_EQ(lasting.memory(), device().info().used_bytes);
  for (const std::size_t picks : {7, 49}) {
    EXPECT_TRUE(Trial(device(), keeping(script_with(picks), true), 3, base.get()).is_right(Step(3)));
    EXPECT_TRUE(lasting.is_right(Step(3)));
  }
}

TEST_P(Programs, UnknownTypesAndOperationsAreRefused) {
  const std::array<std::byte, 2 * 66> bytes{};
  const pi_tensor iq2{.type = 16, .rows = 2, .columns = 256, .row_bytes = 66, .data = bytes.data()};
  EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "type 16", [&] { device().load_weights({&iq2, 1}); }));
  Script operation, activation;
  operation.append({.kind = 1000, .reserved = {}}, 1);
  activation.project(activation.input(random_input(random_, 1, 8)), random_rows(random_, 2, 8));
  activation.ops.back().project.activation = 1000;
  for (const Script& script : {operation, activation}) {
    EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "operation", [&] { Trial(device(), script, 1); }));
  }
}

}  // namespace
}  // namespace powerinfer::testing
