// The operations that work on one row without a matrix product.
#include "tests/conformance/trial.hpp"

namespace powerinfer::testing {
namespace {

using Embed = OnEachDevice;
RUN_ON_EACH_DEVICE(Embed);

TEST_P(Embed, DecodesEveryTypeByIdAndByPosition) {
  const Step step = Step().add(6, 3, 0).add(0, 1, 7).add(2, 3, 3);
  for (const TypeLayout& layout : supported_types()) {
    for (const auto& [blocks, offset] : {std::pair{1, -1}, {3, 0}, {17, -1}, {1, 2}}) {
      const StoredMatrix table = StoredMatrix::random(random_, layout.type, 10, awkward_columns(layout.type, blocks));
      Script script;
      offset < 0 ? script.input(table) : script.positions(table, offset);
      EXPECT_TRUE(is_right(device(), script, step)) << layout.name << ", " << blocks << " blocks, offset " << offset;
    }
  }
}

using Norm = OnEachDevice;
RUN_ON_EACH_DEVICE(Norm);

TEST_P(Norm, HandlesEveryWidthWithAndWithoutABias) {
  for (const pi_op_kind kind : {PI_RMS_NORM, PI_LAYER_NORM}) {
    for (const std::size_t width : {1, 2, 13, 64, 255, 257, 1025, 4096, 12289}) {
      Script script;
      const pi_id x = script.input(random_input(random_, 7, width));
      script.norm(kind, x, random_rows(random_, 1, width),
                  width % 2 == 0 ? StoredMatrix() : random_bias(random_, width), width % 3 == 0 ? 1e-2F : 1e-6F);
      EXPECT_TRUE(is_right(device(), script, Step(7))) << "kind " << kind << ", width " << width;
    }
  }
}

TEST_P(Norm, TakesEachHeadByItself) {
  for (const pi_op_kind kind : {PI_RMS_NORM, PI_LAYER_NORM}) {
    for (const auto& [heads, size] : {std::pair{2, 1}, {3, 13}, {40, 128}, {71, 64}, {2, 520}}) {
      Script script;
      // Read as heads, these rows differ in size.
      const StoredMatrix input = random_input(random_, 3 * heads, size);
      const pi_id x = script.input(StoredMatrix::of(TensorType::kF32, 3, input.values));
      script.norm(kind, x, random_rows(random_, 1, size), heads % 2 == 0 ? StoredMatrix() : random_bias(random_, size));
      EXPECT_TRUE(is_right(device(), script, Step(3))) << "kind " << kind << ", " << heads << " heads of " << size;
    }
  }
}

// The mean of the squares less the square of the mean would have no digit left.
TEST_P(Norm, KeepsItsPrecisionFarFromZero) {
  Script script;
  const pi_id x = script.input(random_rows(random_, 3, 300, 1, 3000));
  script.norm(PI_LAYER_NORM, x, random_rows(random_, 1, 300));
  EXPECT_TRUE(is_right(device(), script, Step(3)));
}

TEST_P(Norm, TakesVectorsOfEveryType) {
  for (const TypeLayout& layout : supported_types()) {
    const auto vector = [&] { return StoredMatrix::random(random_, layout.type, 1, 256); };
    Script script;
    const pi_id x = script.input(random_input(random_, 2, 256));
    const StoredMatrix weight = vector();
    script.norm(PI_RMS_NORM, x, weight, vector());
    EXPECT_TRUE(is_right(device(), script, Step(2))) << layout.name;
  }
}

using Rotate = OnEachDevice;
RUN_ON_EACH_DEVICE(Rotate);

TEST_P(Rotate, TurnsWholeAndPartialHeadsAtAnyPosition) {
  struct Shape {
    std::uint32_t heads, head_size, pairs;
    float magnitude;
  };
  const Step step = Step().add(0, 3, 0).add(3, 1, 4095).add(4, 2, 131070).add(6, 1, 1048573);
  for (const auto [heads, head_size, pairs, magnitude] :
       {Shape{1, 2, 1, 1}, Shape{3, 10, 5, 1.25F}, Shape{2, 13, 3, 0.8F}, Shape{5, 80, 16, 1.1F}, Shape{40, 128, 64, 1},
        Shape{71, 64, 32, 1}, Shape{2, 512, 256, 1}}) {
    for (const std::uint32_t split_halves : {0, 1}) {
      Script script;
      const pi_id x = script.input(random_input(random_, 7, heads * head_size));
      script.rotate(x, {script.tensor(rotary_frequencies(pairs)), head_size, split_halves, magnitude});
      EXPECT_TRUE(is_right(device(), script, step))
          << heads << " heads of " << head_size << ", " << pairs << " pairs, split " << split_halves;
    }
  }
}

// A plugin may keep the sines from one rotation for the next.
TEST_P(Rotate, DoesNotMixUpFrequenciesOrSteps) {
  Script script;
  const pi_id first = script.tensor(rotary_frequencies(8));
  const pi_id second = script.tensor(random_rows(random_, 1, 8));
  pi_id x = script.input(random_input(random_, 3, 32));
  for (const pi_rotate& rotation :
       {pi_rotate{first, 16, 0, 1}, {first, 32, 1, 2}, {second, 16, 0, 1}, {first, 16, 1, 1}}) {
    x = script.rotate(x, rotation);
  }
  Trial trial(device(), script.with_shared_buffers(), 3);
  for (const Step& step : {Step(3, 5), Step(3, 90), Step(1, 7), Step(1, 8)}) EXPECT_TRUE(trial.is_right(step));
}

using Add = OnEachDevice;
RUN_ON_EACH_DEVICE(Add);

TEST_P(Add, HandlesEveryWidthAndOneInputTwice) {
  for (const std::size_t width : {1, 3, 64, 259, 8193}) {
    Script script;
    const pi_id a = script.input(random_input(random_, 7, width));
    const pi_id sum = script.add(a, script.input(random_rows(random_, 7, width)));
    script.add(sum, sum);
    EXPECT_TRUE(is_right(device(), script, Step(7))) << "width " << width;
  }
}

using Scale = OnEachDevice;
RUN_ON_EACH_DEVICE(Scale);

TEST_P(Scale, HandlesEveryWidthWithAndWithoutASecondFactor) {
  for (const std::size_t width : {1, 3, 64, 259, 8193}) {
    Script script;
    const pi_id x = script.scale(script.input(random_input(random_, 7, width)), -55.4F);
    script.scale(x, 0.3F, script.input(random_rows(random_, 7, 1)));
    EXPECT_TRUE(is_right(device(), script, Step(7))) << "width " << width;
  }
}

// As a shared expert is gated.
TEST_P(Scale, TakesItsFactorFromAMatrixOfOneRow) {
  for (const TensorType type : {TensorType::kF32, TensorType::kF16, TensorType::kQ8_0}) {
    Script script;
    const pi_id x = script.keep_outputs(script.input(random_input(random_, 12, 96)));
    const StoredMatrix row = StoredMatrix::random(random_, type, 1, 96);
    script.scale(x, 1, script.project(x, row, {}, PI_SIGMOID, {.flags = PI_TENSOR_WHOLE}));
    Trial trial(device(), script, 12);
    for (const Step& step : {Step(1), Step(12), Step(12).with_outputs({3, 11})}) {
      EXPECT_TRUE(trial.is_right(step)) << type_name(type);
    }
  }
}

using KeepOutputs = OnEachDevice;
RUN_ON_EACH_DEVICE(KeepOutputs);

TEST_P(KeepOutputs, KeepsNoneSomeOrAllForTheOperationsAfterIt) {
  for (const bool is_last : {true, false}) {
    Script script;
    const pi_id kept = script.keep_outputs(script.input(random_input(random_, 40, 96)));
    if (!is_last) script.project(kept, StoredMatrix::random(random_, TensorType::kQ8_0, 5, 96));
    Trial trial(device(), script, 40);
    for (const Indices& outputs :
         {Indices{}, {39}, {0}, {1, 2, 38}, random_picks(random_, 17, 40), first_indices(40), {}}) {
      EXPECT_TRUE(trial.is_right(Step(40).with_outputs(outputs))) << outputs.size() << " outputs";
    }
    EXPECT_TRUE(trial.is_right(Step(1).with_outputs({})));
    EXPECT_TRUE(trial.is_right(Step(1)));
  }
}

}  // namespace
}  // namespace powerinfer::testing
