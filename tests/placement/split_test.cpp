// The engine, on placements that no planner would choose.
#include <algorithm>
#include <numeric>

#include "tests/engine/harness/tiny_model.hpp"
#include "tests/engine/reference/matrices.hpp"
#include "tests/placement/placements.hpp"
#include "tests/placement/rig.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

using Splits = OnEachRig;
RUN_ON_EACH_RIG(Splits);

TEST_P(Splits, MatchTheReferenceWhileThePlacementKeepsChanging) {
  constexpr std::size_t kLength = 42;
  constexpr std::size_t kPart = 7;
  Random random(GetParam().warp);
  for (const ModelSpec& spec : model_specs()) {
    const ReferenceCase expected(spec.name, TinyModel(spec).file(), kLength);
    const Graph& graph = expected.model.graph;
    Engine engine(graph, rig_.host(), kPart);
    Sequence stranger(engine.pages());
    stranger.extend(1);
    Sequence sequence(engine.pages());
    std::vector<float> logits;
    for (std::size_t first = 0; first < kLength; first += kPart) {
      const Placement placement = random_placement(graph, random);
      engine.place(&rig_.gpu(), placement);
      EXPECT_EQ(engine.device_bytes(), rig_.gpu().info().used_bytes);
      EXPECT_LE(engine.device_bytes(), Footprint(graph, placement, 256).total(placement.pages, placement.step_tokens));
      const auto rows =
          feed(engine, sequence, graph, std::span(expected.tokens).subspan(first, kPart), 1 + random() % kPart);
      logits.insert(logits.end(), rows.begin(), rows.end());
    }
    EXPECT_LE(largest_difference(logits, expected.logits), expected.tolerance()) << spec.name;
  }
  EXPECT_EQ(rig_.gpu().info().used_bytes, 0);
}

// Only the networks are quantised and only they move, so nothing differs but the order of a sum.
TEST_P(Splits, OfAnySizeChangeOnlyTheRoundingInEveryType) {
  constexpr double kTolerance = 1e-4;
  Random random(1);
  for (const TypeLayout& type : supported_types()) {
    for (const bool sparse : {true, false}) {
      const std::uint32_t neurons = sparse ? 45 : 512;
      TinyModel tiny({.sparse = sparse, .layers = 1, .width = 256, .neurons = neurons, .biases = true});
      for (const char* name : {"gate", "up", sparse ? "down_t" : "down"}) {
        // A dense down matrix rounds its input, which would magnify the rounding of the other two.
        if (sparse || name[0] == 'd') tiny.tensor(fmt::format("blk.0.ffn_{}.weight", name)).type = type.type;
      }
      const LoadedModel model(tiny.file());
      const Tokens tokens = random_tokens(3, model.graph.dimensions.vocabulary, 1);
      const std::vector<float> expected = logits_of(model.graph, rig_.host(), tokens, 3);
      for (const std::uint32_t hot :
           sparse ? std::vector<std::uint32_t>{0, 1, 17, 44, 45} : std::vector<std::uint32_t>{256}) {
        Engine engine(model.graph, rig_.host(), 2);
        engine.place(&rig_.gpu(), with_hot(model.graph, hot, kHost, random));
        Sequence sequence(engine.pages());
        EXPECT_LE(largest_difference(feed(engine, sequence, model.graph, tokens, 2), expected), kTolerance)
            << type.name << " with " << hot << " of " << neurons << " hot";
      }
    }
  }
}

class SplitModel : public ::testing::Test {
 protected:
  SplitModel() { engine_.place(&rig_.gpu(), placement_); }

  std::vector<float> run(std::span<const Token> tokens, std::size_t batch_size) {
    return feed(engine_, sequence_, graph_, tokens, batch_size);
  }

  const Rig rig_;
  Random random_{1};
  const ReferenceCase expected_{"", TinyModel({.sparse = true, .layers = 3, .biases = true}).file(), 24};
  const Graph& graph_ = expected_.model.graph;
  const Placement placement_ = with_hot(graph_, 31, kDevice, random_);
  Engine engine_{graph_, rig_.host(), 24};
  Sequence sequence_{engine_.pages()};
};

TEST_F(SplitModel, CountsTheSameActivationsAsTheHostAlone) {
  Engine alone(graph_, rig_.host(), 24);
  Sequence sequence(alone.pages());
  feed(alone, sequence, graph_, expected_.tokens, 24);
  const Activations expected = alone.take_activations();
  run(expected_.tokens, 5);
  const Activations counted = engine_.take_activations();
  EXPECT_EQ(counted.counts, expected.counts);
  EXPECT_EQ(counted.tokens, std::vector<std::uint64_t>(3, 24));

  double hot = 0;
  for (std::size_t i = 0; i < graph_.ops.size(); ++i) {
    for (const std::uint32_t neuron : placement_.hot[i])
      hot += counted.counts[graph_.ops[i].feed_forward.first_counter + neuron];
  }
  EXPECT_NEAR(engine_.device_share().value(), hot / std::accumulate(counted.counts.begin(), counted.counts.end(), 0.0),
              0.01);
  EXPECT_EQ(std::ranges::max(engine_.take_activations().counts), 0);
}

TEST_F(SplitModel, ReadsEachByteOnOneSideOnly) {
  Engine alone(graph_, rig_.host(), 1);
  Sequence sequence(alone.pages());
  std::vector<float> logits(graph_.dimensions.vocabulary);
  for (const Skipping skipping : {Skipping::kIdleNeurons, Skipping::kNothing}) {
    sequence.clear();
    sequence_.clear();
    const std::array<Chunk, 2> chunks{
        {{sequence, {&expected_.tokens[0], 1}, Logits::kLast}, {sequence_, {&expected_.tokens[0], 1}, Logits::kLast}}};
    const StepWork whole = alone.step({&chunks[0], 1}, logits, skipping);
    const std::vector<float> expected = logits;
    const StepWork split = engine_.step({&chunks[1], 1}, logits, skipping);
    EXPECT_LE(largest_difference(logits, expected), kFloatTolerance);
    EXPECT_EQ(split.bytes_read, whole.bytes_read);
    EXPECT_EQ(split.neurons_computed, whole.neurons_computed);
    EXPECT_GT(split.device_bytes_read, 0);
    EXPECT_LT(split.device_bytes_read, split.bytes_read);
  }
}

TEST_F(SplitModel, GivesEachSequenceOfAStepItsOwnRowsThoughTheDeviceTakesItInParts) {
  const std::size_t vocabulary = graph_.dimensions.vocabulary;
  Placement small = placement_;
  small.step_tokens = 4;
  engine_.place(&rig_.gpu(), small);
  Sequence second(engine_.pages());
  Sequence third(engine_.pages());
  const std::span<const Token> tokens = expected_.tokens;
  const std::array<Chunk, 3> chunks{{{sequence_, tokens.first(6), Logits::kLast},
                                     {second, tokens.first(9), Logits::kNone},
                                     {third, tokens.first(3), Logits::kAll}}};
  std::vector<float> logits(4 * vocabulary);
  engine_.step(chunks, logits);
  const std::span<const float> rows = expected_.logits;
  EXPECT_LE(largest_difference(std::span(logits).first(vocabulary), rows.subspan(5 * vocabulary, vocabulary)),
            kFloatTolerance);
  EXPECT_LE(largest_difference(std::span(logits).subspan(vocabulary), rows.first(3 * vocabulary)), kFloatTolerance);
  EXPECT_LE(largest_difference(feed(engine_, second, graph_, tokens.subspan(9), 15), rows.subspan(9 * vocabulary)),
            kFloatTolerance);
}

TEST_F(SplitModel, UploadsOnlyItsNeuronsForANewHotSet) {
  const Placement other = with_hot(graph_, 30, kDevice, random_);
  const Footprint footprint(graph_, other, 256);
  const std::uint64_t before = rig_.counters().bytes_uploaded;
  engine_.place(&rig_.gpu(), other);
  EXPECT_LT(rig_.counters().bytes_uploaded - before,
            footprint.neuron_bytes() + (footprint.weight_bytes() - footprint.neuron_bytes()) / 8);
}

TEST_F(SplitModel, FailsOnlyTheStepWhoseLaunchFailed) {
  for (int passes = 0; passes < 4; ++passes) {
    rig_.order("fail-launch", passes);
    EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "", [&] { run({expected_.tokens.data(), 1}, 1); })) << passes;
    sequence_.clear();
    EXPECT_LE(largest_difference(run(expected_.tokens, 12), expected_.logits), kFloatTolerance);
    sequence_.clear();
  }
}

// In falcon the host need not wait for attention.
TEST(CommandLists, SendANetworksInputsBeforeAttentionWhereItDoesNotReadThat) {
  Random random(1);
  for (const std::string architecture : {"falcon", "llama"}) {
    const LoadedModel model(TinyModel({.architecture = architecture, .sparse = true}).file());
    const Placement placement = with_hot(model.graph, 9, kDevice, random);
    std::string order;
    for (const pi_op& op : CommandList::from(model.graph, placement, kDevice, Skipping::kIdleNeurons).ops) {
      order += op.kind == PI_SEND           ? "S"
               : op.kind == PI_RECEIVE      ? "R"
               : op.kind == PI_ATTEND       ? "A"
               : op.kind == PI_FEED_FORWARD ? "F"
                                            : "";
    }
    EXPECT_EQ(order, architecture == "falcon" ? "SSAFRSSAFR" : "ASSFRASSFR");
  }
}

class Decoding : public ::testing::TestWithParam<std::tuple<bool, std::uint32_t>> {};
INSTANTIATE_TEST_SUITE_P(, Decoding, ::testing::Combine(::testing::Bool(), ::testing::Values(0, PI_OPTION_COUNTERS)));

TEST_P(Decoding, MovesNoWeightAllocatesNothingAndLaunchesFewGraphs) {
  const auto [is_split, flags] = GetParam();
  constexpr std::uint32_t kLayers = 4;
  constexpr std::uint64_t kTokens = 40;
  const Rig rig({.flags = flags});
  Random random(1);
  const LoadedModel model(TinyModel({.sparse = true, .layers = kLayers, .width = 128}).file());
  const Dimensions& dimensions = model.graph.dimensions;
  Engine engine(model.graph, rig.host(), 16);
  engine.place(&rig.gpu(), with_hot(model.graph, is_split ? 33 : dimensions.neurons, kDevice, random));
  Sequence sequence(engine.pages());
  const pi_emulated_counters before = rig.counters();
  feed(engine, sequence, model.graph, random_tokens(kTokens, dimensions.vocabulary, 1), 1);
  const pi_emulated_counters after = rig.counters();

  EXPECT_EQ(after.device_allocations, before.device_allocations);
  EXPECT_EQ(after.pinned_allocations, before.pinned_allocations);
  EXPECT_EQ(after.kernel_launches, before.kernel_launches);
  const std::uint64_t partial_sums = is_split ? kLayers * dimensions.width * sizeof(float) : 0;
  EXPECT_LE((after.bytes_uploaded - before.bytes_uploaded) / kTokens, partial_sums + 512);
  const std::uint64_t handovers = is_split && flags == 0 ? kLayers : 0;
  EXPECT_LE(after.graph_launches - before.graph_launches, kTokens * (1 + 2 * handovers));
  EXPECT_LE(after.events_recorded - before.events_recorded, kTokens * (1 + handovers));
}

}  // namespace
}  // namespace powerinfer::testing
