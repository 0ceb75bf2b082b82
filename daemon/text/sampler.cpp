#include "daemon/text/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

constexpr float kInfiniteLogit = std::numeric_limits<float>::infinity();
constexpr float kLargestLogit = std::numeric_limits<float>::max();

// A total order, so that every sorting algorithm gives one result.
constexpr auto kLikelier = [](const auto& left, const auto& right) {
  return left.logit > right.logit || (left.logit == right.logit && left.token < right.token);
};

// e to the power x, for x <= 0, to 11 digits. It uses only exactly rounded operations, as std::exp does not.
double portable_exp(double x) {
  constexpr double kLn2 = 0.6931471805599453;
  if (x < -700) return 0;
  const int exponent = static_cast<int>(x / kLn2 - 0.5);
  const double rest = x - exponent * kLn2;
  double sum = 0;
  for (const double factorial : {362880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0}) {
    sum = sum * rest + 1 / factorial;
  }
  return std::ldexp(sum, exponent);
}

// SplitMix64, as a number in [0, 1).
double next_uniform(std::uint64_t& state) {
  std::uint64_t bits = state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

void require_setting(bool holds, std::string_view name, std::string_view range, float value) {
  if (!holds) fail(ErrorKind::kInvalidParams, "{} must be {}, not {}", name, range, value);
}

}  // namespace

void SamplingParams::check() const {
  require_setting(std::isfinite(temperature) && temperature >= 0, "temperature", "0 or more", temperature);
  require_setting(top_k >= 0, "top_k", "0 or more", static_cast<float>(top_k));
  require_setting(top_p >= 0 && top_p <= 1, "top_p", "from 0 to 1", top_p);
  require_setting(min_p >= 0 && min_p <= 1, "min_p", "from 0 to 1", min_p);
  require_setting(std::isfinite(repeat_penalty) && repeat_penalty > 0, "repeat_penalty", "above 0", repeat_penalty);
  require_setting(std::abs(presence_penalty) <= 100, "presence_penalty", "from -100 to 100", presence_penalty);
  require_setting(std::abs(frequency_penalty) <= 100, "frequency_penalty", "from -100 to 100", frequency_penalty);
}

Sampler::Sampler(SamplingParams params) : params_(std::move(params)), random_state_(params_.seed) {
  params_.check();
  if (params_.temperature == 0) params_.top_k = 1;
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history, const Filter& allows) {
  for (const auto& [token, bias] : params_.logit_bias) logits[token] = std::min(logits[token] + bias, kLargestLogit);
  penalise(logits, history);
  ++sampled_;
  keep_top_k(logits, allows);
  if (candidates_.empty() && (allows || !params_.logit_bias.empty())) {
    fail(ErrorKind::kInvalidParams, "no token of this model can come next; loosen the grammar, or logit_bias");
  }
  if (candidates_.empty()) fail(ErrorKind::kBackendFailed, "no token can be chosen: every logit is -inf");
  if (candidates_.size() == 1) return candidates_.front().token;
  const float best_logit = std::min_element(candidates_.begin(), candidates_.end(), kLikelier)->logit;
  if (params_.top_p < 1 || params_.min_p > 0) keep_probable(best_logit);
  return draw(best_logit);
}

template <class Visit>
void Sampler::for_each_used(std::span<float> logits, std::span<const Token> tokens, const Visit& visit) {
  sorted_.assign(tokens.begin(), tokens.end());
  std::ranges::sort(sorted_);
  for (auto run = sorted_.begin(), end = run; run != sorted_.end(); run = end) {
    end = std::upper_bound(run, sorted_.end(), *run);
    if (*run < 0 || *run >= std::ssize(logits) || *run == params_.unpenalised || !std::isfinite(logits[*run])) continue;
    logits[*run] = std::clamp(visit(logits[*run], static_cast<float>(end - run)), -kLargestLogit, kLargestLogit);
  }
}

void Sampler::penalise(std::span<float> logits, std::span<const Token> history) {
  const auto latest = [&](std::size_t usual) {
    return history.last(std::min(history.size(), params_.penalty_window.value_or(usual)));
  };
  if (params_.repeat_penalty != 1) {
    for_each_used(logits, latest(kPenaltyWindow), [&](float logit, float /*count*/) {
      return logit > 0 ? logit / params_.repeat_penalty : logit * params_.repeat_penalty;
    });
  }
  if (params_.presence_penalty != 0 || params_.frequency_penalty != 0) {
    for_each_used(logits, latest(sampled_), [&](float logit, float count) {
      return logit - params_.presence_penalty - count * params_.frequency_penalty;
    });
  }
}

void Sampler::keep_top_k(std::span<const float> logits, const Filter& allows) {
  const bool limited = params_.top_k > 0 && params_.top_k < std::ssize(logits);
  const std::size_t limit = limited ? params_.top_k : logits.size();
  candidates_.clear();
  candidates_.reserve(limit);
  // When limited, the candidates are a heap with the least likely on top, and most logits fail to beat it.
  float to_beat = -kInfiniteLogit;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const float logit = logits[token];
    if (logit <= to_beat) continue;
    if (!std::isfinite(logit)) {
      fail(ErrorKind::kBackendFailed, "the model gave token {} the logit {}; its weights may be damaged", token, logit);
    }
    if (allows && !allows(static_cast<Token>(token))) continue;
    if (candidates_.size() == limit) {
      std::pop_heap(candidates_.begin(), candidates_.end(), kLikelier);
      candidates_.pop_back();
    }
    candidates_.push_back({logit, static_cast<Token>(token), 0});
    if (!limited) continue;
    std::push_heap(candidates_.begin(), candidates_.end(), kLikelier);
    if (candidates_.size() == limit) to_beat = candidates_.front().logit;
  }
  if (limited) std::sort_heap(candidates_.begin(), candidates_.end(), kLikelier);
}

double Sampler::weigh(float best_logit, double temperature) {
  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.weight = portable_exp((static_cast<double>(candidate.logit) - best_logit) / temperature);
    total += candidate.weight;
  }
  return total;
}

void Sampler::keep_probable(float best_logit) {
  const double wanted = weigh(best_logit, 1) * params_.top_p;
  // Both rules keep some of the likeliest, so min-p can go first and leave less to sort.
  std::erase_if(candidates_, [this](const Candidate& candidate) { return candidate.weight < params_.min_p; });
  if (params_.top_p == 1) return;
  // A few tokens usually make up the sum, so sorting goes only as far as it must.
  auto kept = candidates_.begin();
  auto sorted = kept;
  double sum = 0;
  do {
    if (kept == sorted) {
      sorted += std::min(64 + 3 * (sorted - candidates_.begin()), candidates_.end() - sorted);
      std::nth_element(kept, sorted, candidates_.end(), kLikelier);
      std::sort(kept, sorted, kLikelier);
    }
    sum += kept++->weight;
  } while (sum < wanted && kept != candidates_.end());
  candidates_.erase(kept, candidates_.end());
}

Token Sampler::draw(float best_logit) {
  // The target is below the total, which the sum reaches by the same additions.
  const double target = weigh(best_logit, params_.temperature) * next_uniform(random_state_);
  double sum = 0;
  for (const Candidate& candidate : candidates_) {
    sum += candidate.weight;
    if (sum > target) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace powerinfer
