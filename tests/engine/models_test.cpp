#include <algorithm>
#include <cstring>
#include <deque>

#include "tests/engine/harness/expected_logits.hpp"
#include "tests/engine/harness/tiny_model.hpp"
#include "tests/engine/reference/matrices.hpp"
#include "tests/engine/schedules.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

constexpr std::size_t kLongText = 600;

// Each is compared with one thread that takes a token at a time.
constexpr std::array<Schedule, 3> kSchedules{{
    {.threads = 3, .batch_size = 130, .sequences_per_step = 3, .uneven = true},
    {.threads = 2, .batch_size = kLongText},
    {.threads = 8, .batch_size = 47, .sequences_per_step = 2, .uneven = true, .all_logits = false},
}};

const std::deque<ReferenceCase>& reference_cases() {
  static const std::deque<ReferenceCase> cases = [] {
    std::deque<ReferenceCase> made;
    for (const ModelSpec& spec : model_specs()) made.emplace_back(spec.name, TinyModel(spec).file(), kLongText);
    made.emplace_back("the dense golden", golden_file("llama-dense-f16"), kLongText);
    return made;
  }();
  return cases;
}

class Models : public OnEachIsa {
 protected:
  // Returns the logits.
  std::vector<float> expect_the_same_bits(const Graph& graph, const Tokens& tokens,
                                          std::span<const Schedule> schedules) {
    const std::size_t vocabulary = graph.dimensions.vocabulary;
    const std::vector<Tokens> texts{tokens, random_tokens(40, vocabulary, 2), random_tokens(9, vocabulary, 3)};
    std::vector<std::vector<float>> alone(texts.size());
    for (std::size_t i = 0; i < texts.size(); ++i) alone[i] = logits_of(graph, device(1), texts[i], 1);
    for (const Schedule& schedule : schedules) {
      EXPECT_TRUE(gives_the_same_bits(graph, device(schedule.threads), schedule, texts, alone));
    }
    return alone.front();
  }
};
RUN_ON_EACH_ISA(Models);

TEST_P(Models, MatchTheReferenceWithTheSameBitsOnEverySchedule) {
  for (const ReferenceCase& each : reference_cases()) {
    SCOPED_TRACE(each.name);
    const std::vector<float> logits = expect_the_same_bits(each.model.graph, each.tokens, kSchedules);
    const double error = largest_difference(logits, each.logits);
    EXPECT_LE(error, each.tolerance());
    RecordProperty(each.name, std::to_string(error));
  }
}

// Among this many scores, some are too near the threshold for any reference to agree.
TEST_P(Models, ThatAreSparseGoldensOrMixturesHaveTheSameBitsOnEverySchedule) {
  std::map<std::string, std::string> files{{"the mixture", TinyModel(sparse_mixture()).file()}};
  for (const std::string name : kGoldenNames) {
    if (name.ends_with(".powerinfer")) files[name] = golden_file(name);
  }
  for (const auto& [name, file] : files) {
    SCOPED_TRACE(name);
    LoadedModel model(file);
    model.gguf.metadata.set_integer(model.graph.architecture + ".context_length", kLongText);
    const Graph graph = record_graph(model.gguf);
    // Emulation is too slow to give these large files more than the most varied schedule.
    const bool is_slow = !cpu_has(GetParam()) && name.ends_with(".powerinfer");
    expect_the_same_bits(graph, random_tokens(kLongText, graph.dimensions.vocabulary, 1),
                         std::span(kSchedules).first(is_slow ? 1 : kSchedules.size()));
  }
}

TEST_P(Models, WithLongSelectedRowsHaveTheSameBitsOnEverySchedule) {
  using enum TensorType;
  const ModelSpec spec{.sparse = true, .layers = 1, .width = 1024, .neurons = 150, .types = {kQ4_0}};
  const LoadedModel model(TinyModel(spec).file());
  expect_the_same_bits(model.graph, random_tokens(140, spec.vocabulary, 1), std::span(kSchedules).first(1));
}

TEST_P(Models, WithNothingSkippedMatchTheReferenceWithoutItsPredictor) {
  for (const ReferenceCase& each : reference_cases()) {
    // Without the predictor, the text no longer keeps clear of that activation's threshold.
    if (!each.model.gguf.sparse || each.model.graph.activation == "fatrelu") continue;
    const auto tokens = std::span(each.tokens).first(20);
    const std::vector<float> expected =
        logits_of(ForwardPass(each.model.gguf, ForwardPass::Predictor::kIgnored), tokens);
    const std::vector<float> logits = logits_of(each.model.graph, device(), tokens, 7, Skipping::kNothing);
    EXPECT_LE(largest_difference(logits, expected), kFloatTolerance) << each.name;
    EXPECT_GT(largest_difference(logits, std::span(each.logits).first(logits.size())), 1) << each.name;
  }
}

// Fills the first rows with NaN or infinity: enough of them for one of their neurons to be selected, and to fire.
void break_rows(LoadedModel& model, const Tensor& tensor, bool is_nan) {
  const TypeLayout& layout = layout_of(tensor.type);
  const bool is_wide = tensor.type == TensorType::kF32 || tensor.type == TensorType::kBF16;
  const std::uint16_t top_bits = (is_wide ? 0x7F80 : 0x7C00) | (is_nan ? 0x40 : 0);
  const std::size_t offset = tensor.type == TensorType::kF32 ? 2 : factor_offsets(tensor.type).front();
  std::byte* row = &model.bytes[tensor.data.data() - model.bytes.data()];
  const std::size_t rows = std::min<std::size_t>(tensor.rows(), 6);
  for (std::size_t at = 0; at < rows * bytes_of(tensor.type, tensor.columns()); at += layout.block_bytes) {
    if (tensor.type == TensorType::kF32) std::memset(row + at, 0, layout.block_bytes);
    std::memcpy(row + at + offset, &top_bits, sizeof top_bits);
  }
}

TEST_P(Models, WithAWeightThatIsNotFiniteFailInsteadOfGivingLogits) {
  const ModelSpec sparse_opt{.architecture = "opt", .sparse = true, .layers = 1, .types = {TensorType::kF16}};
  const ModelSpec dense_gpt2{.architecture = "gpt2", .layers = 1, .biases = true};
  for (const ModelSpec& spec : {sparse_mixture(), sparse_opt, dense_gpt2, ModelSpec{.layers = 1}}) {
    const std::string file = TinyModel(spec).file();
    Tokens tokens = random_tokens(24, spec.vocabulary, 1);
    tokens.front() = 0;
    const LoadedModel sound(file);
    for (std::size_t index = 0; index < sound.gguf.tensors.size(); ++index) {
      const std::string& name = sound.gguf.tensors[index].name;
      for (const bool is_nan : {true, false}) {
        LoadedModel model(file);
        break_rows(model, model.gguf.tensors[index], is_nan);
        EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "not finite",
                               [&] { logits_of(model.graph, device(), tokens, is_nan ? 1 : tokens.size()); }))
            << spec.architecture << " with " << (is_nan ? "NaN in " : "infinity in ") << name;
      }
    }
  }
}

}  // namespace
}  // namespace powerinfer::testing
