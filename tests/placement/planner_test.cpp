// Placement on the shapes of published models, without their weights.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "daemon/placement/explanation.hpp"
#include "tests/placement/rig.hpp"

namespace powerinfer::testing {
namespace {

constexpr std::uint64_t kGiB = 1 << 30;
constexpr PlacementOptions kOptions{.batch_size = 128, .context = 2048};

struct Shape {
  const char* architecture;
  std::uint32_t layers, width, neurons, heads, kv_heads, vocabulary, predictor;
};
constexpr Shape kFalcon40B{"falcon", 60, 8192, 32768, 128, 8, 65024, 1152};
constexpr Shape kOpt175B{"opt", 96, 12288, 49152, 96, 96, 50272, 1024};
constexpr Shape kLlama13B{"llama", 40, 5120, 13824, 40, 40, 32000, 1280};

// Its tensors all lie in memory that cannot be read.
class Weightless {
 public:
  Weightless(Shape shape, TensorType type) : shape_(shape), type_(type) {
    const std::string architecture = shape.architecture;
    gguf_.sparse = shape.predictor != 0;
    gguf_.metadata.set_string("general.architecture", architecture);
    gguf_.metadata.set_strings("tokenizer.ggml.tokens", Metadata::Strings(shape.vocabulary));
    gguf_.metadata.set_real(architecture + ".attention.layer_norm_epsilon", 1e-5);
    gguf_.metadata.set_real(architecture + ".attention.layer_norm_rms_epsilon", 1e-5);
    for (const auto& [key, value] : {std::pair{".block_count", shape.layers},
                                     {".context_length", 2048},
                                     {".embedding_length", shape.width},
                                     {".feed_forward_length", shape.neurons},
                                     {".attention.head_count", shape.heads},
                                     {".attention.head_count_kv", shape.kv_heads}}) {
      gguf_.metadata.set_integer(architecture + key, value);
    }
    add("token_embd", shape.width, shape.vocabulary);
    add(architecture == "opt" ? "position_embd" : "output", shape.width,
        architecture == "opt" ? 2050 : shape.vocabulary);
    add("output_norm", shape.width, 1);
    for (std::uint32_t layer = 0; layer < shape.layers; ++layer) add_layer(fmt::format("blk.{}.", layer), architecture);
    graph = record_graph(gguf_);
  }

  Graph graph;
  std::uint64_t file_bytes = 0;

 private:
  void add(const std::string& name, std::uint32_t columns, std::uint32_t rows) {
    static const void* const unreadable = mmap(nullptr, 2 * kGiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const TensorType type = rows == 1 ? TensorType::kF32 : type_;
    const std::size_t bytes = bytes_of(type, columns) * rows;
    gguf_.tensors.push_back(
        {name + ".weight", type, {columns, rows}, {static_cast<const std::byte*>(unreadable), bytes}});
    file_bytes += bytes;
  }

  void add_layer(const std::string& layer, const std::string& architecture) {
    const std::uint32_t width = shape_.width;
    add(layer + "attn_norm", width, 1);
    add(layer + (architecture == "falcon" ? "attn_norm_2" : "ffn_norm"), width, 1);
    add(layer + "attn_qkv", width, width + 2 * width / shape_.heads * shape_.kv_heads);
    add(layer + "attn_output", width, width);
    if (architecture == "llama") add(layer + "ffn_gate", width, shape_.neurons);
    add(layer + "ffn_up", width, shape_.neurons);
    if (!gguf_.sparse) return add(layer + "ffn_down", shape_.neurons, width);
    add(layer + "ffn_down_t", width, shape_.neurons);
    add(layer + "fc1", width, shape_.predictor);
    add(layer + "fc2", shape_.predictor, shape_.neurons);
  }

  Shape shape_;
  TensorType type_;
  Gguf gguf_;
};

// The share of activations that the best choice of so many neurons would serve.
double best_hit_share(const Profile& profile, std::size_t hot) {
  std::vector<float> counts;
  for (const std::vector<float>& layer : profile.counts) counts.insert(counts.end(), layer.begin(), layer.end());
  const auto cut = counts.begin() + static_cast<std::ptrdiff_t>(std::min(hot, counts.size()));
  std::nth_element(counts.begin(), cut, counts.end(), std::greater());
  return std::accumulate(counts.begin(), cut, 0.0) / std::accumulate(counts.begin(), counts.end(), 0.0);
}

std::size_t messages_of(const Graph& graph, const Placement& placement) {
  return std::ranges::count_if(CommandList::from(graph, placement, kDevice, Skipping::kIdleNeurons).ops, is_message);
}

TEST(Falcon40B, HasAllAttentionAndNearlyTheBestNeuronsOnTheDevice) {
  const Profile profile = random_profile({.layers = 60, .neurons = 32768}, 1);
  for (const auto& [type, budget] : {std::pair{TensorType::kQ4_0, 23 * kGiB}, {TensorType::kQ4_0, 11 * kGiB}}) {
    const Weightless model(kFalcon40B, type);
    const Explanation placed = explain_placement(model.graph, profile, kOptions, budget);
    EXPECT_LE(placed.device_bytes, budget);
    EXPECT_TRUE(placed.output_on_device);
    for (const Explanation::Layer& layer : placed.layers)
      EXPECT_TRUE(layer.attention_share == 1 && layer.keys_on_device);
    const std::uint64_t room = placed.neuron_bytes + budget - placed.device_bytes;
    const double best = best_hit_share(profile, room / (2 * bytes_of(type, kFalcon40B.width)));
    EXPECT_GE(placed.hit_share, 0.99 * best);
    EXPECT_LE(placed.hit_share, best);
    RecordProperty(fmt::format("{} GiB", budget / kGiB), fmt::format("{:.5f} of {:.5f}", placed.hit_share, best));
  }
}

// Its attention, predictors and head alone take 22.2 GiB.
TEST(Falcon40B, InF16HasItsAttentionAndAFewNeuronsOnTheDevice) {
  const Weightless model(kFalcon40B, TensorType::kF16);
  const Explanation placed =
      explain_placement(model.graph, random_profile(model.graph.dimensions, 1), kOptions, 23 * kGiB);
  EXPECT_LE(placed.device_bytes, 23 * kGiB);
  EXPECT_GE(placed.device_bytes, 23 * kGiB / 1000 * 999);
  EXPECT_EQ(std::ranges::count(placed.layers, 1.0, &Explanation::Layer::attention_share), 60);
  EXPECT_GT(placed.hot_neurons, 0);
  EXPECT_GT(placed.device_bytes_per_token, 2 * placed.host_bytes_per_token);
}

TEST(Opt175B, FillsTheDeviceWithTheAttentionOfItsLastLayers) {
  const Profile profile = random_profile({.layers = 96, .neurons = 49152}, 1);
  const Weightless model(kOpt175B, TensorType::kQ4_0);
  const Explanation placed = explain_placement(model.graph, profile, kOptions, 23 * kGiB);
  EXPECT_LE(placed.device_bytes, 23 * kGiB);
  EXPECT_GE(placed.device_bytes, 23 * kGiB / 1000 * 999);
  EXPECT_TRUE(placed.output_on_device);
  EXPECT_EQ(placed.layers.front().attention_share, 0);
  EXPECT_EQ(placed.layers.back().attention_share, 1);
  EXPECT_GE(std::ranges::count(placed.layers, 1.0, &Explanation::Layer::attention_share), 58);
  // Only what is too little for one more matrix of attention goes to neurons.
  EXPECT_LT(placed.neuron_bytes, bytes_of(TensorType::kQ4_0, kOpt175B.width) * kOpt175B.width);
}

// The estimate counts a neuron only when it fires. docs/performance.md has what the kernels read.
TEST(Llama13B, AtHalfItsFileIsEstimatedToLeaveTheHostATenthOfWhatWholeDenseLayersWould) {
  const Weightless sparse(kLlama13B, TensorType::kQ4_0);
  Shape dense_shape = kLlama13B;
  dense_shape.predictor = 0;
  const Weightless dense(dense_shape, TensorType::kQ4_0);
  PlacementOptions options{.batch_size = 128, .context = 2048, .reserve_tokens = 128};
  const Explanation hot =
      explain_placement(sparse.graph, random_profile(sparse.graph.dimensions, 1), options, sparse.file_bytes / 2);
  const Explanation filled = explain_placement(dense.graph, {}, options, sparse.file_bytes / 2);
  options.strategy = Strategy::kLayers;
  const Explanation layers = explain_placement(dense.graph, {}, options, sparse.file_bytes / 2);
  EXPECT_LT(10 * hot.host_bytes_per_token, layers.host_bytes_per_token);
  EXPECT_LT(filled.host_bytes_per_token, layers.host_bytes_per_token);
  EXPECT_LT(sparse.file_bytes / 2 - layers.device_bytes, dense.file_bytes / kLlama13B.layers * 11 / 10);
  for (const Explanation::Layer& layer : layers.layers) {
    EXPECT_EQ(layer.hot_neurons, layer.attention_share * kLlama13B.neurons);
    EXPECT_EQ(layer.keys_on_device, layer.attention_share == 1);
  }
}

TEST(Planner, KeepsWithinAnyBudgetAndUsesMostOfIt) {
  std::mt19937_64 random(1);
  const auto between = [&](std::uint32_t least, std::uint32_t most) {
    return least + static_cast<std::uint32_t>(random() % (most - least + 1));
  };
  for (int round = 0; round < 150; ++round) {
    const Shape shape{std::array{"llama", "falcon", "opt"}[random() % 3],
                      between(2, 9),
                      256 * between(1, 4),
                      256 * between(2, 8),
                      8,
                      8,
                      between(100, 3000),
                      256 * between(0, 1)};
    const Weightless model(shape, supported_types()[random() % supported_types().size()].type);
    const PlacementOptions options{between(1, 200), 2048, between(0, 1) * between(1, 100)};
    const DeviceTraits traits{std::uint64_t{256} << between(0, 4), between(0, 1) * std::uint64_t{2000}};
    const Planner planner(model.graph, options, traits);
    const std::uint64_t whole = planner.wanted_bytes(UINT64_MAX);
    const std::uint64_t budget = random() % (model.file_bytes * 5 / 4);
    const Popularity popularity(model.graph.dimensions,
                                round % 2 == 0 ? Profile{} : random_profile(model.graph.dimensions, round));
    const Placement placement = planner.plan(budget, popularity);
    SCOPED_TRACE(fmt::format("round {}: {} of {} bytes", round, budget, whole));
    EXPECT_LE(planner.bytes_of(placement), budget);
    if (budget > model.file_bytes / 3) {
      EXPECT_GE(planner.bytes_of(placement), std::min(budget, whole) * 9 / 10);
    }
    const std::uint64_t wanted = planner.wanted_bytes(budget);
    EXPECT_LE(wanted, budget);
    if (wanted != 0) {
      EXPECT_EQ(planner.plan(wanted, popularity).on_device, placement.on_device);
    }
    EXPECT_EQ(messages_of(model.graph, planner.plan(whole, popularity)), 0);
  }
}

TEST(Planner, GivesADenseModelAtMostAFewHandovers) {
  Shape shape = kLlama13B;
  shape.predictor = 0;
  const Weightless model(shape, TensorType::kQ4_0);
  for (std::uint64_t budget = kGiB; budget < model.file_bytes; budget += kGiB / 3) {
    const Planner planner(model.graph, kOptions, DeviceTraits::typical(budget));
    const Placement placement = planner.plan(budget, {model.graph.dimensions, {}});
    EXPECT_LE(messages_of(model.graph, placement), 8) << budget;
    EXPECT_GE(planner.bytes_of(placement), budget / 100 * 98) << budget;
  }
}

TEST(HotNeurons, FinishALayerWhereThatSavesAHandoverAndSkipOneThatWouldNotRepayIt) {
  std::vector<float> frequencies(100, 1);
  std::fill(frequencies.begin() + 90, frequencies.end(), 0.001F);
  const Ranking ranking(frequencies);
  for (std::size_t i = 90; i < 100; ++i) frequencies[i] = 0.002F - 1e-5F * static_cast<float>(i - 90) * 20;
  const Ranking sloping(frequencies);
  const std::array<NeuronOffer, 2> near{{{&ranking, 10, true}, {&sloping, 10, true}}};
  EXPECT_EQ(count_hot_neurons(near, 1850, 0), (std::vector<std::size_t>{90, 95}));
  EXPECT_EQ(count_hot_neurons(near, 1900, 5), (std::vector<std::size_t>{90, 100}));
  const std::array<NeuronOffer, 1> far{{{&ranking, 10, false}}};
  EXPECT_EQ(count_hot_neurons(far, 950, 800).front(), 95);
  EXPECT_EQ(count_hot_neurons(far, 950, 1000).front(), 0);
}

// A benchmark, which only runs when asked for.
TEST(Planner, DISABLED_Time) {
  const Weightless model(kFalcon40B, TensorType::kQ4_0);
  const Profile profile = random_profile(model.graph.dimensions, 1);
  for (const std::uint64_t budget : {11 * kGiB, 23 * kGiB}) {
    const auto start = std::chrono::steady_clock::now();
    const Placement placement =
        Planner(model.graph, kOptions, DeviceTraits::typical(budget)).plan(budget, {model.graph.dimensions, profile});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    EXPECT_TRUE(placement.uses_device());
    fmt::print("{} GiB: {:.3f} s\n", budget / kGiB, time.count());
  }
}

}  // namespace
}  // namespace powerinfer::testing
