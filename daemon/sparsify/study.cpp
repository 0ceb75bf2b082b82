#include "daemon/sparsify/study.hpp"

#include <algorithm>

#include "daemon/sparsify/floors.hpp"
#include "daemon/sparsify/layers.hpp"
#include "daemon/sparsify/quality.hpp"

namespace powerinfer::sparsify {
namespace {

enum class Role : std::uint8_t { kUnused, kTried, kFitted };

// Neighbours are alike, so tokens are set apart for the trial in runs. Every kind of text has about as many.
std::vector<Role> assign_roles(const Texts& texts) {
  constexpr std::size_t kRun = 16, kMostTried = 2048, kLeastPeriod = 3, kMostFitted = 8192;
  std::vector<std::size_t> sizes(texts.kinds.size()), seen = sizes;
  for (const Window& window : texts.windows) sizes[window.kind] += window.tokens.size();
  std::vector<Role> roles;
  for (const Window& window : texts.windows) {
    const std::size_t period = std::max(kLeastPeriod, sizes[window.kind] * sizes.size() / kMostTried + 1);
    const std::size_t thinning = sizes[window.kind] / kMostFitted + 1;
    for (std::size_t i = 0; i < window.tokens.size(); ++i) {
      const std::size_t index = seen[window.kind]++;
      roles.push_back(index / kRun % period == 1 ? Role::kTried
                      : index % thinning == 0    ? Role::kFitted
                                                 : Role::kUnused);
    }
  }
  return roles;
}

Plan published_plan(const WorkingModel& model) {
  Plan plan(model.dense().dimensions.layers);
  for (std::size_t layer = 0; layer < plan.size(); ++layer) {
    if (const auto published = model.published(layer))
      plan[layer].predictor = std::make_shared<const Predictor>(published->predictor);
  }
  return plan;
}

Texts short_passages(const Texts& texts) {
  constexpr std::size_t kTokens = 96;
  Texts passages{{"all"}};
  for (std::size_t kind = 0; kind < texts.kinds.size(); ++kind) {
    const std::vector<Token>& tokens = std::ranges::find(texts.windows, kind, &Window::kind)->tokens;
    passages.add({{tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(std::min(kTokens, tokens.size()))}});
  }
  return passages;
}

// The first layer and the last differ most from their neighbours, so each is a stretch by itself.
std::vector<std::size_t> stretch_of_each_layer(std::size_t layers) {
  constexpr std::size_t kMostInnerStretches = 8;
  std::vector<std::size_t> stretches{0};
  const std::size_t inner = std::max<std::size_t>(layers, 2) - 2;
  for (std::size_t i = 0; i < inner; ++i) stretches.push_back(1 + i * std::min(inner, kMostInnerStretches) / inner);
  if (layers > 1) stretches.push_back(stretches.back() + 1);
  return stretches;
}

}  // namespace

std::vector<LayerStudy> study_layers(const Workbench& bench, const WorkingModel& model, const Texts& texts,
                                     Freedom freedom) {
  const Graph& turned = model.turned();
  const auto network_at = [&](std::size_t layer) {
    return Network{network_of_layer(turned, layer).feed_forward, turned.tensors};
  };
  const bool is_rectified = network_at(0).is_rectified();
  const Assembly scored = model.assemble(published_plan(model));
  // Where most neurons yield nothing, rows of `down` are the faster way, and they count the activations too.
  const Graph& graph = is_rectified ? scored.graph : model.dense();
  const Dimensions& dimensions = graph.dimensions;
  const std::vector<Role> roles = assign_roles(texts);
  StageMeter meter(bench.control, "profiling", dimensions.layers, 0, "layers");
  Rows stream = embed(bench, graph, texts);
  std::vector<LayerStudy> layers;
  for (std::size_t layer = 0; layer < dimensions.layers; ++layer) {
    Samples samples{.tried = Rows(0, dimensions.width),
                    .published_scores = Rows(0, dimensions.neurons),
                    .others = Rows(0, dimensions.width)};
    const Observer collect = [&](const Window& window, const Observation& seen) {
      for (std::size_t i = 0; i < window.tokens.size(); ++i) {
        const Role role = roles[window.first_row + i];
        if (role == Role::kFitted && is_rectified) samples.others.append(seen.inputs[i]);
        if (role != Role::kTried) continue;
        samples.tried.append(seen.inputs[i]);
        samples.kinds.push_back(window.kind);
        samples.stream_energies.push_back(squared_length(stream[window.first_row + i]) /
                                          std::max(seen.squared_gain(i), 1e-12F));
        if (seen.scores.count() != 0) samples.published_scores.append(seen.scores[i]);
      }
    };
    const LayerCounts counts = run_layer(bench, graph, layer, texts, {&stream}, collect);
    const Network network = network_at(layer);
    const Trial trial(bench, network, samples);
    if (!is_rectified) {
      layers.push_back(study_floors(network, trial));
    } else if (freedom == Freedom::kAsPublished) {
      layers.push_back({.choices = {try_as_published(network, samples, trial, model.published(layer).value())},
                        .profile = counts.shares()});
    } else {
      layers.push_back({.choices = study_predictors(bench, network, samples, trial, model.published(layer)),
                        .profile = counts.shares()});
    }
    meter.advance(1);
  }
  return layers;
}

void measure_sensitivities(const Workbench& bench, const WorkingModel& model, const Texts& texts,
                           std::vector<LayerStudy>& layers) {
  // Enough to stand out from the rounding of activations, and little enough for loss to be in proportion.
  constexpr double kProbeError = 0.01;
  const Texts passages = short_passages(texts);
  const std::vector<std::size_t> stretches = stretch_of_each_layer(layers.size());
  std::vector<double> errors(stretches.back() + 1);
  Plan plan;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    const std::vector<Choice>& choices = layers[layer].choices;
    const double wanted = kProbeError / static_cast<double>(std::ranges::count(stretches, stretches[layer]));
    plan.push_back(*std::ranges::lower_bound(choices.begin(), choices.end() - 1, wanted, {}, &Choice::error));
    errors[stretches[layer]] += plan.back().error;
  }
  const Assembly sparse = model.assemble(plan, layers);

  StageMeter meter(bench.control, "weighing the layers", layers.size(), 0, "layers");
  Rows exact = embed(bench, model.exact(), passages);
  std::vector<Rows> probes(errors.size());
  std::vector<Rows*> begun;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    if (stretches[layer] == begun.size()) begun.push_back(&(probes[stretches[layer]] = exact));
    std::vector<Rows*> others = begun;
    run_layer(bench, sparse.graph, layer, passages, {std::exchange(others.back(), &exact)});
    run_layer(bench, model.exact(), layer, passages, others);
    meter.advance(1);
  }
  const std::vector<Differences> differences = compare(bench, model.exact(), passages, exact, begun);
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    const std::size_t stretch = stretches[layer];
    // So little text can miss a layer's harm, so none is free.
    layers[layer].sensitivity = (differences[stretch][0].mean_divergence() + 1e-5) / (errors[stretch] + 1e-5);
  }
}

}  // namespace powerinfer::sparsify
