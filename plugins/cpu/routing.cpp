#include "plugins/cpu/routing.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace powerinfer::cpu {
namespace {

// Very negative scores have sigmoids of 0, but still have ratios.
float log_sigmoid(float x) { return std::min(x, 0.0F) - std::log1p(std::exp(-std::abs(x))); }

// From the highest score down. Each share is still a score.
void choose(std::span<const float> scores, std::span<Choice> best) {
  for (std::uint32_t expert = 0; expert < scores.size(); ++expert) {
    std::size_t place = std::min<std::size_t>(expert, best.size());
    for (; place > 0 && scores[expert] > best[place - 1].share; --place) {
      if (place < best.size()) best[place] = best[place - 1];
    }
    if (place < best.size()) best[place] = {expert, scores[expert]};
  }
}

}  // namespace

bool route(const pi_routing& routing, const float* scores, Choice* choices) {
  const std::span all(scores, routing.experts);
  const std::span chosen(choices, routing.chosen);
  if (!std::ranges::all_of(all, [](float score) { return std::isfinite(score); })) return false;
  choose(all, chosen);
  if (routing.shares == PI_SIGMOID_OF_CHOSEN) {
    for (Choice& choice : chosen) choice.share = log_sigmoid(choice.share);
  }
  const float highest = chosen.front().share;
  float total = 0;
  for (Choice& choice : chosen) total += choice.share = std::exp(choice.share - highest);
  if (routing.shares == PI_SOFTMAX_OF_ALL) {
    total = 0;
    for (const float score : all) total += std::exp(score - highest);
  }
  for (Choice& choice : chosen) choice.share /= total;
  std::ranges::sort(chosen, {}, &Choice::expert);
  return true;
}

}  // namespace powerinfer::cpu
