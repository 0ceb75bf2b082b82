#include "tests/conformance/samples.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace powerinfer::testing {

std::size_t awkward_columns(TensorType type, std::size_t blocks) {
  const std::size_t block = layout_of(type).block_values;
  return block == 1 ? 32 * blocks - 19 : block * blocks;
}

bool takes_case(const TypeLayout& layout, std::size_t index) {
  if (!sweeps_are_brief || layout.type == TensorType::kF16 || layout.type == TensorType::kQ4_0) return true;
  const std::span<const TypeLayout> types = supported_types();
  return (std::ranges::find(types, layout.type, &TypeLayout::type) - types.begin() + index) % 2 == 0;
}

StoredMatrix random_input(Random& random, std::size_t tokens, std::size_t width) {
  constexpr std::array<float, 7> kSizes{1, 3, 1e-3F, 200, 0.5F, 0, 1};
  std::vector<float> values = random_floats(random, tokens * width, 1);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= kSizes[i / width % kSizes.size()];
  return StoredMatrix::of(TensorType::kF32, tokens, values);
}

StoredMatrix random_rows(Random& random, std::size_t rows, std::size_t width, double deviation, double mean) {
  return StoredMatrix::of(TensorType::kF32, rows, random_floats(random, rows * width, deviation, mean));
}

StoredMatrix random_bias(Random& random, std::size_t size) { return random_rows(random, 1, size, 0.5); }

StoredMatrix random_scores(Random& random, std::size_t tokens, std::size_t neurons, unsigned percent_selected) {
  std::vector<float> scores(tokens * neurons, Network::kScoreThreshold);
  for (float& score : scores) score = random() % 100 < percent_selected ? score : std::nextafter(score, 0.0F);
  return StoredMatrix::of(TensorType::kF32, tokens, scores);
}

StoredMatrix rotary_frequencies(std::size_t pairs) {
  std::vector<float> values(pairs);
  for (std::size_t i = 0; i < pairs; ++i) values[i] = 0.9F * std::pow(1e4F, -static_cast<float>(i) / pairs);
  return StoredMatrix::of(TensorType::kF32, 1, values);
}

Indices first_indices(std::size_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Indices shuffled_indices(Random& random, std::size_t count) {
  Indices indices = first_indices(count);
  std::ranges::shuffle(indices, random);
  return indices;
}

Indices random_picks(Random& random, std::size_t count, std::size_t among) {
  Indices picks = shuffled_indices(random, among);
  picks.resize(count);
  std::ranges::sort(picks);
  return picks;
}

Script random_layer(Random& random, TensorType type) {
  const std::size_t width = std::max<std::size_t>(64, layout_of(type).block_values);
  const std::uint32_t head_size = width / 2;
  Script script;
  script.cache = {sizeof(pi_cache_spec), 1, 1, head_size, 8};
  const auto norm = [&](pi_id x) { return script.norm(PI_RMS_NORM, x, random_rows(random, 1, width, 0.2, 1)); };
  const auto project = [&](pi_id x, std::size_t rows, pi_activation activation = PI_IDENTITY) {
    const StoredMatrix weight = StoredMatrix::random(random, type, rows, script.widths[x]);
    return script.project(x, weight, {}, activation, {.flags = PI_TENSOR_WHOLE});
  };
  const pi_rotate rotation{script.tensor(rotary_frequencies(head_size / 2)), head_size, 0, 1};
  pi_id x = script.input(random_rows(random, kLayerTokens, width));
  const pi_id normal = norm(x);
  pi_id queries = project(normal, width);
  pi_id keys = project(normal, head_size);
  const pi_id values = project(normal, head_size);
  queries = script.rotate(queries, rotation);
  keys = script.rotate(keys, rotation);
  const pi_id attended = script.keep_outputs(script.attend(queries, keys, values));
  x = script.keep_outputs(x);
  x = script.add(x, project(attended, width));
  const pi_id scores = project(project(x, width, PI_RELU), 75);
  x = script.add(x, script.feed_forward(norm(x), scores, Network(random, type, type, type, width, 75, true)));
  project(norm(x), 19);
  return script.with_shared_buffers();
}

pi_id add_split_layer(Random& random, Script& script, pi_id x, bool outputs_only) {
  using enum TensorType;
  const std::size_t width = script.widths[x];
  Network network(random, kF16, kF16, kF16, width, 21, true);
  network.layout.picks = random_picks(random, 9, 21);
  const pi_id scores = script.project(x, StoredMatrix::random(random, kF16, 21, width));
  const pi_id normal = script.norm(PI_RMS_NORM, x, random_rows(random, 1, width, 0.2, 1));
  script.send(normal);
  script.send(scores);
  const pi_id hot = script.feed_forward(normal, scores, network);
  return script.add(x, script.add(hot, script.receive(random_rows(random, kLayerTokens, width), outputs_only)));
}

Script random_split_model(Random& random) {
  Script script;
  add_split_layer(random, script, add_split_layer(random, script, script.input(random_rows(random, kLayerTokens, 13))));
  return script;
}

}  // namespace powerinfer::testing
