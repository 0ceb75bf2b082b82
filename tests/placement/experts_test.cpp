// Mixtures of experts on two devices. The host's own results are checked against transformers elsewhere.
#include <numeric>

#include "daemon/placement/explanation.hpp"
#include "tests/engine/harness/tiny_model.hpp"
#include "tests/placement/placements.hpp"
#include "tests/placement/rig.hpp"

namespace powerinfer::testing {
namespace {

using Mixtures = OnEachRig;
RUN_ON_EACH_RIG(Mixtures);

TEST_P(Mixtures, MatchTheHostAndCountEveryChoiceWhileThePlacementKeepsChanging) {
  constexpr std::size_t kPart = 6;
  Random random(GetParam().warp);
  for (const char* architecture : {"llama", "qwen2moe", "smallthinker"}) {
    const LoadedModel model(TinyModel({.architecture = architecture, .biases = true, .experts = 7}).file());
    const Graph& graph = model.graph;
    const Tokens tokens = random_tokens(8 * kPart, graph.dimensions.vocabulary, 1);
    Engine alone(graph, rig_.host(), kPart);
    Engine split(graph, rig_.host(), kPart);
    Sequence expected(alone.pages());
    Sequence actual(split.pages());
    while (actual.length() < tokens.size()) {
      const Placement placement = random_placement(graph, random);
      split.place(&rig_.gpu(), placement);
      EXPECT_LE(split.device_bytes(), Footprint(graph, placement, 256).total(placement.pages, placement.step_tokens));
      const auto part = std::span(tokens).subspan(actual.length(), kPart);
      EXPECT_LE(largest_difference(feed(split, actual, graph, part, 1 + random() % kPart),
                                   feed(alone, expected, graph, part, kPart)),
                kFloatTolerance)
          << architecture;
      const std::vector<std::uint32_t> counts = split.take_activations().counts;
      EXPECT_EQ(counts, alone.take_activations().counts);
      EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), 0U), kPart * 2 * graph.dimensions.layers);
    }
  }
}

class HotExperts : public ::testing::Test {
 protected:
  static constexpr std::size_t kBatchSize = 16;

  // Few different tokens choose few different experts. Returns what the host reads for each of the last ones.
  std::uint64_t host_bytes_after_learning(Strategy strategy) {
    PlacedEngine engine(graph_, rig_.host(),
                        {.batch_size = kBatchSize, .context = 32, .strategy = strategy, .review_tokens = 64}, {});
    engine.enter({&rig_.gpu(), budget_});
    const Tokens tokens = random_tokens(kBatchSize, 2, 1);
    for (int request = 0; request < 10; ++request) {
      Sequence sequence(engine.engine().pages());
      feed(engine, sequence, graph_, tokens, kBatchSize);
    }
    Sequence sequence(engine.engine().pages());
    std::vector<float> logits(graph_.dimensions.vocabulary);
    StepWork work{};
    for (const Token& token : tokens) {
      const Chunk chunk{sequence, {&token, 1}, Logits::kLast};
      work += engine.step({&chunk, 1}, logits);
    }
    EXPECT_LE(engine.status().device_bytes, budget_);
    EXPECT_EQ(engine.status().warnings.size(), 0);
    return (work.bytes_read - work.device_bytes_read) / tokens.size();
  }

  const Rig rig_;
  const LoadedModel model_{TinyModel({.layers = 4, .width = 32, .neurons = 32, .heads = 2, .experts = 32}).file()};
  const Graph& graph_ = model_.graph;
  const std::uint64_t budget_ = model_.bytes.size() / 2;
};

TEST_F(HotExperts, AreLearntAndLeaveTheHostLessThanWholeLayersDo) {
  const std::uint64_t by_layers = host_bytes_after_learning(Strategy::kLayers);
  constexpr std::uint64_t kExpertBytes = 3 * 32 * 32 * sizeof(float);
  EXPECT_EQ(by_layers / kExpertBytes, 3 * 2) << "the experts of one layer fit, and all of the attention";
  EXPECT_LT(host_bytes_after_learning(Strategy::kBenefit), by_layers / 4);
}

TEST_F(HotExperts, AreExplainedByTheirNeurons) {
  const Explanation part = explain_placement(graph_, {}, {.context = 32}, budget_);
  EXPECT_EQ(part.layers.size(), 4);
  EXPECT_EQ(part.hot_neurons % 32, 0);
  EXPECT_NEAR(part.hit_share, static_cast<double>(part.hot_neurons) / (4 * 32 * 32), 1e-6);
  EXPECT_NEAR(part.hit_share, 0.42, 0.08);
  EXPECT_EQ(explain_placement(graph_, {}, {.context = 32}, 4 * budget_).hot_neurons, 4 * 32 * 32);
}

}  // namespace
}  // namespace powerinfer::testing
