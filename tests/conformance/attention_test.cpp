#include "tests/conformance/trial.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

struct Heads {
  std::uint32_t heads, kv_heads, size;
  bool quantized = false;

  friend std::ostream& operator<<(std::ostream& out, const Heads& shape) {
    return out << shape.heads << " heads on " << shape.kv_heads << ", of " << shape.size
               << (shape.quantized ? " in Q8_0" : "");
  }
};

class Attention : public OnEachDevice {
 protected:
  Script script_of(Heads shape, std::size_t ids, std::uint32_t pages, std::uint32_t layers = 1, double sharpness = 2) {
    Script script;
    script.cache = {sizeof(pi_cache_spec), layers, shape.kv_heads, shape.size, pages, shape.quantized};
    pi_id x = script.input(random_rows(random_, ids, shape.heads * shape.size, sharpness));
    for (std::uint32_t layer = layers; layer-- > 0;) {
      const pi_id keys = script.input(random_rows(random_, ids, shape.kv_heads * shape.size));
      x = script.attend(x, keys, script.input(random_rows(random_, ids, shape.kv_heads * shape.size)),
                        {.layer = layer});
    }
    return script;
  }

  // Of one layer, with sinks of about the size of its largest scores.
  Script script_with(Heads shape, std::size_t ids, std::uint32_t pages, std::uint32_t window, float soft_cap,
                     bool sinks) {
    Script script = script_of(shape, ids, pages);
    const pi_id vector = sinks ? script.tensor(random_rows(random_, 1, shape.heads, 3, 3)) : 0;
    pi_attend& op = script.ops.back().attend;
    op = {op.layer, op.heads, op.scale, window, soft_cap, vector};
    return script;
  }
};
RUN_ON_EACH_DEVICE(Attention);

TEST_P(Attention, HandlesGroupedHeadsOfEverySize) {
  for (const Heads shape :
       {Heads{1, 1, 1}, Heads{3, 3, 7}, Heads{4, 2, 16}, Heads{6, 2, 33}, Heads{7, 1, 64}, Heads{2, 2, 80},
        Heads{2, 1, 128}, Heads{17, 1, 8}, Heads{1, 1, 257}, Heads{2, 1, 512}, Heads{3, 3, 32, true},
        Heads{7, 1, 64, true}, Heads{4, 2, 96, true}, Heads{2, 1, 128, true}, Heads{1, 1, 512, true}}) {
    Trial trial(device(), script_of(shape, 5, 3), 5);
    const Indices pages{2, 0};
    EXPECT_TRUE(trial.is_right(Step().add(0, 1, 0, {1}))) << shape;
    trial.prefill(random_, pages, 29);
    EXPECT_TRUE(trial.is_right(Step().add(0, 5, 29, pages))) << shape;
    EXPECT_TRUE(trial.is_right(Step().add(2, 1, 34, pages))) << shape;
    EXPECT_TRUE(trial.holds_right_pages()) << shape;
  }
}

TEST_P(Attention, HandlesTheHeadsOfRealModels) {
  for (const Heads shape : {Heads{32, 8, 128}, Heads{71, 1, 64}, Heads{128, 8, 64}}) {
    Trial trial(device(), script_of(shape, 1, 1), 1);
    trial.prefill(random_, {0}, 6);
    EXPECT_TRUE(trial.is_right(Step(1, 6))) << shape;
  }
}

TEST_P(Attention, FollowsASequenceAcrossPagesInAnyChunks) {
  Trial trial(device(), script_of({2, 1, 12}, 70, 6, 2), 70);
  const Indices pages = shuffled_indices(random_, 6);
  std::uint32_t position = 0;
  for (const std::uint32_t count : {30, 1, 1, 1, 31, 1, 70, 2, 9}) {
    EXPECT_TRUE(trial.is_right(Step().add(70 - count, count, position, pages))) << count << " tokens at " << position;
    position += count;
  }
  EXPECT_TRUE(trial.holds_right_pages());
}

TEST_P(Attention, KeepsSequencesApart) {
  constexpr std::array<std::uint32_t, 5> kStarts{0, 31, 70, 5, 64};
  Trial trial(device(), script_of({4, 2, 10}, 40, 20), 40);
  const Indices all = shuffled_indices(random_, 20);
  std::vector<Indices> pages;
  std::array<std::uint32_t, 5> lengths = kStarts;
  for (std::size_t i = 0; i < kStarts.size(); ++i) {
    trial.prefill(random_, pages.emplace_back(&all[4 * i], &all[4 * i] + 4), kStarts[i]);
  }
  for (const std::uint32_t most : {1, 8, 1, 3}) {
    Step step;
    for (const std::uint32_t i : shuffled_indices(random_, kStarts.size())) {
      const std::uint32_t count = 1 + random_() % most;
      step.add(8 * i, count, lengths[i], pages[i]);
      lengths[i] += count;
    }
    EXPECT_TRUE(trial.is_right(step)) << "up to " << most << " tokens each";
  }
  EXPECT_TRUE(trial.holds_right_pages());
}

TEST_P(Attention, HandlesLongContexts) {
  Trial trial(device(), script_of({2, 1, 8}, 9, 130), 9);
  const Indices pages = shuffled_indices(random_, 130);
  trial.prefill(random_, pages, 4150);
  // Going back also leaves later positions in the pages, which must not be seen.
  for (const auto& [position, count] :
       {std::pair{4150, 1}, {4095, 2}, {2048, 1}, {1023, 1}, {1019, 9}, {512, 1}, {255, 1}, {128, 1}, {0, 1}}) {
    EXPECT_TRUE(trial.is_right(Step().add(0, count, position, pages))) << count << " tokens at " << position;
  }
}

// Scores are in the hundreds, so only their differences have exponentials that fit a float.
TEST_P(Attention, HandlesSharpScores) {
  Trial trial(device(), script_of({3, 1, 16}, 4, 10, 1, 100), 4);
  trial.prefill(random_, first_indices(10), 300);
  EXPECT_TRUE(trial.is_right(Step(4, 300)));
  EXPECT_TRUE(trial.is_right(Step(1, 304)));
}

// What lies before every window is garbage.
TEST_P(Attention, SeesOnlyItsWindow) {
  std::size_t turn = 0;
  for (const std::uint32_t window : {1, 2, 31, 32, 33, 70, 1100, 0xFFFFFFF}) {
    const Heads shape = ++turn % 3 == 0 ? Heads{2, 1, 32, true} : Heads{1 + window % 4, 1, 8};
    const std::uint32_t start = window == 1100 ? 2200 : 92;
    Trial trial(device(), script_with(shape, 10, start / 32 + 2, window, 0, false), 10);
    const Indices pages = shuffled_indices(random_, start / 32 + 2);
    trial.prefill(random_, pages, start, start - std::min(start, window - 1));
    EXPECT_TRUE(trial.is_right(Step().add(0, 1, start, pages))) << "window " << window;
    EXPECT_TRUE(trial.is_right(Step().add(1, 9, start + 1, pages))) << "window " << window;
  }
}

TEST_P(Attention, GivesEachSequenceAndLayerItsOwnWindow) {
  Script script = script_of({2, 1, 8}, 44, 5, 2);
  script.ops.back().attend.window = 5;
  Trial trial(device(), script, 44);
  trial.prefill(random_, {4, 1, 2}, 66);
  EXPECT_TRUE(trial.is_right(Step().add(0, 3, 66, {4, 1, 2}).add(3, 41, 0, {3, 0})));
  EXPECT_TRUE(trial.is_right(Step().add(0, 1, 41, {3, 0}).add(1, 1, 69, {4, 1, 2})));
  EXPECT_TRUE(trial.holds_right_pages());
}

// A long context may be divided, and its sink must still count once.
TEST_P(Attention, CapsScoresAndAddsSinks) {
  for (const auto& [cap, sinks] : {std::pair{50.0F, false}, {1.5F, false}, {0.0F, true}, {3.0F, true}}) {
    const std::uint32_t length = cap == 0 ? 1030 : 40;
    Trial trial(device(), script_with({4, 2, 8}, 9, length / 32 + 1, 0, cap, sinks), 9);
    trial.prefill(random_, first_indices(length / 32 + 1), length);
    for (const Step& step : {Step(1, length), Step(2, length), Step(9), Step(1)}) {
      EXPECT_TRUE(trial.is_right(step)) << "cap " << cap << (sinks ? ", with sinks" : "");
    }
  }
}

TEST_P(Attention, HandlesSinksFarFromEveryScore) {
  Script script = script_of({3, 1, 8}, 3, 1);
  script.ops.back().attend.sinks =
      script.tensor(StoredMatrix::of(TensorType::kF32, 1, std::vector<float>{-200, 30, 200}));
  for (const std::uint32_t tokens : {1, 3}) EXPECT_TRUE(is_right(device(), script, Step(tokens)));
}

TEST_P(Attention, GivesATokenTheSameBitsWithAnyOptionsIfAskedTo) {
  constexpr std::uint32_t kTokens = 11, kStart = 283;
  for (const auto& [shape, window] : {std::pair{Heads{1, 1, 8}, 33}, {Heads{2, 1, 32, true}, 160}}) {
    Trial trial(device({.threads = 3, .flags = PI_OPTION_REPRODUCIBLE}),
                script_with(shape, kTokens, 10, window, 20, true), kTokens);
    trial.prefill(random_, first_indices(10), kStart);
    const Step whole(kTokens, kStart);
    const Computed together = trial.run(whole);
    EXPECT_TRUE(trial.agrees(together, whole)) << shape;
    for (const std::uint32_t chunk : {1, 4}) {
      std::vector<float> results;
      for (std::uint32_t first = 0; first < kTokens; first += chunk) {
        const Step step = Step().add(first, std::min(chunk, kTokens - first), kStart + first, first_indices(10));
        std::ranges::copy(trial.run(step).results, std::back_inserter(results));
      }
      EXPECT_EQ(largest_difference(results, together.results), 0) << shape << ", in chunks of " << chunk;
    }
  }
}

TEST_P(Attention, QuantizesKeysAndValuesOfAnySizeInEachLayer) {
  Script script;
  script.cache = {sizeof(pi_cache_spec), 2, 2, 64, 3, 1};
  // Each block has a size of its own, and some are all zeros.
  const auto blocks = [&] {
    return script.input(StoredMatrix::of(TensorType::kF32, 12, random_input(random_, 12 * 4, 32).values));
  };
  const pi_id queries = script.input(random_rows(random_, 12, 128, 0.02));
  const pi_id keys = blocks();
  const pi_id values = blocks();
  const pi_id first = script.attend(queries, keys, values, {.layer = 1});
  script.add(first, script.attend(queries, values, keys));
  Trial trial(device(), script, 12);
  trial.prefill(random_, {2, 0}, 27);
  EXPECT_TRUE(trial.is_right(Step().add(0, 9, 27, {2, 0}).add(9, 3, 0, {1})));
  EXPECT_TRUE(trial.is_right(Step().add(4, 1, 36, {2, 0})));
  EXPECT_TRUE(trial.holds_right_pages());
}

TEST_P(Attention, ReusesAPageThatWasReleased) {
  Trial trial(device(), script_of({2, 2, 8}, 9, 2), 9);
  EXPECT_TRUE(trial.is_right(Step().add(0, 4, 0, {0}).add(4, 5, 0, {1})));
  device().release_page(trial.cache(), 0);
  device().commit_page(trial.cache(), 0);
  EXPECT_TRUE(trial.is_right(Step().add(0, 2, 5, {1}).add(6, 3, 0, {0})));
}

TEST_P(Attention, PagesKeepEveryBitThatIsWrittenOrCopied) {
  for (const pi_cache_spec& spec :
       {pi_cache_spec{sizeof(pi_cache_spec), 3, 2, 13, 3}, {sizeof(pi_cache_spec), 3, 2, 96, 3, 1}}) {
    const std::size_t halves =
        PI_PAGE_TOKENS * 2 * pi_row_data_bytes(spec.quantized != 0 ? PI_Q8_0 : PI_F16, spec.head_size);
    const auto cache = device().create_cache(spec);
    std::vector<std::vector<std::uint16_t>> written(6, std::vector<std::uint16_t>(halves));
    for (std::uint32_t i = 0; i < 6; ++i) {
      if (i % 3 == 0) device().commit_page(*cache, i / 3);
      for (std::uint16_t& half : written[i]) half = static_cast<std::uint16_t>(random_());
      device().write_page(*cache, i / 3, i % 3, written[i].data());
    }
    device().commit_page(*cache, 2);
    device().copy_page(*cache, 0, 2);
    for (std::uint32_t i = 0; i < 9; ++i) {
      std::vector<std::uint16_t> read(written[0].size());
      device().read_page(*cache, i / 3, i % 3, read.data());
      EXPECT_EQ(read, written[i % 6]) << "page " << i / 3 << ", layer " << i % 3;
    }
  }
}

TEST_P(Attention, HeadsBeyondItsLimitAreRefusedOrRight) {
  try {
    EXPECT_TRUE(is_right(device(), script_of({1, 1, 2056}, 2, 1), Step(2)));
  } catch (const Error&) {
    EXPECT_TRUE(fails_with(ErrorKind::kUnsupportedModel, "2056", [] { throw; }));
  }
}

}  // namespace
}  // namespace powerinfer::testing
