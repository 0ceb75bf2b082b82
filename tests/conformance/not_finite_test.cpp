// The daemon finds a broken model by its logits. Quantising, ReLU and selection all hide NaN easily.
#include <algorithm>
#include <cstring>

#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

using enum TensorType;

// In the last block of a row, the last value or the factor.
StoredMatrix with_nan(StoredMatrix matrix, std::size_t row) {
  const std::size_t block_bytes = layout_of(matrix.type).block_bytes;
  std::byte* block = &matrix.bytes[(row + 1) * matrix.row_bytes() - block_bytes];
  matrix.is_quantized() ? std::memset(block + factor_offsets(matrix.type)[0], 0xFF, matrix.type == kMXFP4 ? 1 : 2)
                        : std::memset(block, 0xFF, block_bytes);
  return matrix;
}

bool is_finite(std::span<const float> row) {
  return std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
}

class NotFinite : public OnEachDevice {
 protected:
  // `record` gets an input in which token 1 has one bad value. It must show there, alone and in a batch, and only
  // there.
  void expect_to_show(std::size_t width, float bad, const std::function<void(Script&, pi_id)>& record) {
    std::vector<float> values = random_floats(random_, kTokens * width, 1, 0.5);
    Script script;
    StoredMatrix input = StoredMatrix::of(kF32, kTokens, values);
    // The oracle still sees the good value.
    std::memcpy(&input.bytes[(width + random_() % width) * sizeof bad], &bad, sizeof bad);
    record(script, script.input(input));
    Step step;
    for (std::uint32_t i = 0; i < kTokens; ++i) step.add(i, 1, 0, {i});
    Trial trial(device(), script, kTokens);
    const std::vector<float> results = trial.run(step).results;
    const Rows expected = trial.oracle().run(step).results;
    for (std::size_t i = 0; i < kTokens; ++i) {
      const auto row = std::span(results).subspan(i * expected[i].size(), expected[i].size());
      if (i == 1) {
        EXPECT_FALSE(is_finite(row)) << bad << " was hidden in a batch";
      } else {
        EXPECT_EQ(first_outlier(row, expected[i]), "") << bad << " spread to token " << i;
      }
    }
    EXPECT_FALSE(is_finite(trial.run(Step().add(1, 1, 0, {0}).with_outputs({0})).results)) << bad << " was hidden";
    EXPECT_TRUE(trial.is_right(Step().add(0, 1, 0, {0}))) << bad << " stayed behind";
  }

  static constexpr std::uint32_t kTokens = 9;
};
RUN_ON_EACH_DEVICE(NotFinite);

TEST_P(NotFinite, InputsPassThroughNorms) {
  for (const pi_op_kind kind : {PI_RMS_NORM, PI_LAYER_NORM}) {
    // The square of the last overflows, which would scale the row to a plausible zero.
    for (const float bad : {NAN, INFINITY, 1e30F}) {
      expect_to_show(96, bad, [&](Script& script, pi_id x) {
        x = script.norm(kind, x, random_rows(random_, 1, 96));
        script.project(x, StoredMatrix::random(random_, kQ4_0, 16, 96), {}, PI_RELU);
      });
    }
  }
}

TEST_P(NotFinite, InputsPassThroughProjectionsAndNetworks) {
  std::size_t turn = 0;
  for (const TypeLayout& layout : supported_types()) {
    SCOPED_TRACE(layout.name);
    const TensorType type = layout.type;
    const std::size_t width = awkward_columns(type, 1);
    for (const float bad : {NAN, INFINITY}) {
      if (!takes_case(layout, std::isnan(bad) ? 0 : 1)) continue;
      const pi_activation activation = kActivations[turn++ % kActivations.size()];
      if (is_left_out(turn)) continue;
      expect_to_show(width, bad, [&](Script& script, pi_id x) {
        script.project(x, StoredMatrix::random(random_, type, 32, width), {}, activation);
      });
      expect_to_show(width, bad, [&](Script& script, pi_id x) {
        const pi_id scores = script.input(random_scores(random_, kTokens, 40, 80));
        script.feed_forward(x, scores, Network(random_, type, type, type, width, 40, true));
      });
    }
  }
  for (const TensorType type : {kF16, kQ4_0}) {
    expect_to_show(32, NAN, [&](Script& script, pi_id x) {
      script.feed_forward(x, 0, Network(random_, std::nullopt, type, type, 32, 64, false));
    });
  }
}

TEST_P(NotFinite, AScoreDoesNotPassForANeuronThatIsNotSelected) {
  for (const std::size_t picks : {0, 70}) {
    expect_to_show(70, NAN, [&](Script& script, pi_id scores) {
      Network network(random_, kQ4_0, kQ4_0, kQ4_0, 32, 70, true);
      network.layout.picks = first_indices(picks);
      script.feed_forward(script.input(random_rows(random_, kTokens, 32)), scores, network);
    });
  }
}

TEST_P(NotFinite, InputsPassThroughRotationAndAttention) {
  for (std::size_t which = 0; which < 3; ++which) {
    expect_to_show(24, NAN, [&](Script& script, pi_id x) {
      script.cache = {sizeof(pi_cache_spec), 1, 2, 12, kTokens};
      std::array<pi_id, 3> inputs{};
      inputs.fill(script.input(random_rows(random_, kTokens, 24)));
      inputs[which] = script.rotate(x, {script.tensor(rotary_frequencies(4)), 12, 0, 1});
      script.attend(inputs[0], inputs[1], inputs[2]);
    });
  }
}

TEST_P(NotFinite, InputsPassThroughCapsClampsAndScales) {
  expect_to_show(32, NAN, [&](Script& script, pi_id x) {
    script.project(x, StoredMatrix::random(random_, kF16, 5, 32), {}, PI_SIGMOID);
    script.ops.back().project.soft_cap = 30;
  });
  expect_to_show(1, NAN, [&](Script& script, pi_id factor) {
    script.scale(script.input(random_rows(random_, kTokens, 5)), 2, factor);
  });
  for (const pi_activation activation : {PI_CLAMPED_SWISH, PI_CLAMPED_PLUS_ONE}) {
    expect_to_show(32, NAN, [&](Script& script, pi_id x) {
      Network network(random_, kF16, kF16, kF16, 32, 5, false);
      network.gate_activation = network.up_activation = activation;
      network.threshold = 7;
      script.feed_forward(x, 0, network);
    });
  }
}

TEST_P(NotFinite, InputsPassThroughAQuantizedCacheAndCappedScores) {
  for (std::size_t which = 0; which < 3; ++which) {
    expect_to_show(32, NAN, [&](Script& script, pi_id x) {
      script.cache = {sizeof(pi_cache_spec), 1, 1, 32, kTokens, 1};
      std::array<pi_id, 3> inputs{};
      inputs.fill(script.input(random_rows(random_, kTokens, 32)));
      inputs[which] = x;
      script.attend(inputs[0], inputs[1], inputs[2], {.soft_cap = 50, .sinks = script.tensor(random_bias(random_, 1))});
    });
  }
}

TEST_P(NotFinite, InputsAndScoresPassThroughExperts) {
  for (const TensorType type : {kF16, kQ4_0}) {
    Mixture mixture(random_, {type, type, type}, 32, 32, {5, 2, PI_SOFTMAX_OF_CHOSEN});
    mixture.stacks.gate_activation = PI_RELU;
    expect_to_show(32, NAN, [&](Script& script, pi_id x) {
      script.experts(x, script.input(random_rows(random_, kTokens, 5)), mixture);
    });
    expect_to_show(5, NAN, [&](Script& script, pi_id scores) {
      script.experts(script.input(random_rows(random_, kTokens, 32)), scores, mixture);
    });
  }
}

TEST_P(NotFinite, WeightsShow) {
  for (const TypeLayout& layout : supported_types()) {
    const TensorType type = layout.type;
    const std::size_t width = awkward_columns(type, 1);
    for (std::size_t which = 0; which < 4; ++which) {
      Network network(random_, type, type, type, width, 4, true);
      network.gate_bias = random_rows(random_, 1, 4, 1, 99);
      StoredMatrix& broken = *std::array{&network.gate, &network.up, &network.down, &network.up}[which];
      broken = with_nan(broken, 2);
      Script script;
      const pi_id x = script.input(random_rows(random_, 1, width));
      which == 3 ? script.project(x, broken, {}, PI_RELU)
                 : script.feed_forward(x, script.input(random_scores(random_, 1, 4, 100)), network);
      EXPECT_FALSE(is_finite(run(device(), script, Step(1)).results)) << layout.name << ", matrix " << which;
    }
  }
}

}  // namespace
}  // namespace powerinfer::testing
