#include "daemon/text/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

SamplingParams unfiltered() { return {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0, .seed = 7}; }

std::vector<Token> draws(const SamplingParams& params, const std::vector<float>& logits, std::size_t count,
                         const std::vector<Token>& history = {}) {
  Sampler sampler(params);
  std::vector<Token> tokens;
  while (tokens.size() < count) {
    std::vector<float> copy = logits;
    tokens.push_back(sampler.sample(copy, history));
  }
  return tokens;
}

// Each count lies within four standard deviations, so a weight of 0 allows no draw.
void expect_shares(const std::vector<Token>& tokens, const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto count = static_cast<double>(tokens.size());
  for (Token token = 0; token < std::ssize(weights); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(std::ranges::count(tokens, token), count * share, 4 * std::sqrt(count * share * (1 - share))) << token;
  }
}

// For the probabilities 0.1, 0.4, 0.05, 0.25, 0 and 0.2.
void expect_distribution(const std::function<void(SamplingParams&)>& change, const std::vector<double>& weights) {
  std::vector<float> logits{0.1F, 0.4F, 0.05F, 0.25F, 0, 0.2F};
  for (float& logit : logits) logit = std::log(logit) + 100;
  SamplingParams params = unfiltered();
  change(params);
  expect_shares(draws(params, logits, 10000), weights);
}

TEST(Sampler, DrawsBySoftmaxAtTheTemperature) {
  expect_distribution([](auto&) {}, {10, 40, 5, 25, 0, 20});
  expect_distribution([](auto& p) { p.temperature = 0.5F; }, {100, 1600, 25, 625, 0, 400});
  expect_distribution([](auto& p) { p.temperature = 1e30F; }, {1, 1, 1, 1, 0, 1});
  expect_distribution([](auto& p) { p.temperature = 1e-40F; }, {0, 1, 0, 0, 0, 0});
}

TEST(Sampler, EachFilterKeepsTheLikeliest) {
  expect_distribution([](auto& p) { p.top_k = 3; }, {0, 40, 0, 25, 0, 20});
  expect_distribution([](auto& p) { p.top_k = std::numeric_limits<int>::max(); }, {10, 40, 5, 25, 0, 20});
  expect_distribution([](auto& p) { p.top_p = 0.6F; }, {0, 40, 0, 25, 0, 0});
  expect_distribution([](auto& p) { p.top_p = 0; }, {0, 1, 0, 0, 0, 0});
  expect_distribution([](auto& p) { p.min_p = 0.2F; }, {10, 40, 0, 25, 0, 20});
  expect_distribution([](auto& p) { p.min_p = 1; }, {0, 1, 0, 0, 0, 0});
}

TEST(Sampler, FiltersApplyInOrderAndTemperatureLast) {
  // 0.65 of all is 0.76 of the top three, and 0.76 of those that min-p leaves.
  expect_distribution([](auto& p) { p = {1, 3, 0.7F, 0}; }, {0, 40, 0, 25, 0, 0});
  expect_distribution([](auto& p) { p = {1, 0, 0.7F, 0.3F}; }, {0, 40, 0, 25, 0, 20});
  expect_distribution([](auto& p) { p = {0.5F, 0, 0.7F, 0}; }, {0, 1600, 0, 625, 0, 400});
}

TEST(Sampler, TopKAgreesWithSortingAndBreaksTiesById) {
  std::mt19937 random(1);
  std::vector<float> logits(300);
  for (float& logit : logits) logit = static_cast<float>(random() % 40) / 100;
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Token token) { return logits[token]; });
  SamplingParams params = unfiltered();
  params.top_k = 20;
  const std::vector<Token> tokens = draws(params, logits, 500);
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()), std::set(order.begin(), order.begin() + 20));
  EXPECT_EQ(draws({.temperature = 0}, logits, 3), std::vector(3, order.front()));
}

TEST(Sampler, TopPDrawsAsTheTopKOfTheSameTokensHoweverManyTheyAre) {
  std::mt19937 random(1);
  std::vector<float> logits(2000);
  for (float& logit : logits) logit = static_cast<float>(random() % 300) / 100;
  std::vector<float> falling = logits;
  std::ranges::sort(falling, std::greater());
  std::vector<double> sums{0};
  for (const float logit : falling) sums.push_back(sums.back() + std::exp(double{logit}));
  for (const int kept : {2, 63, 64, 65, 320, 321, 1500, 1999}) {
    SamplingParams by_share = unfiltered();
    by_share.top_p = static_cast<float>((sums[kept - 1] + sums[kept]) / 2 / sums.back());
    SamplingParams by_count = unfiltered();
    by_count.top_k = kept;
    EXPECT_EQ(draws(by_share, logits, 30), draws(by_count, logits, 30)) << kept;
  }
}

TEST(Sampler, PenalisesEachRecentTokenOnce) {
  SamplingParams params = unfiltered();
  params.repeat_penalty = 2;
  std::vector<Token> history(Sampler::kPenaltyWindow + 1, 1);
  history[0] = 2;
  history[1] = 0;
  history[2] = 4;
  expect_shares(draws(params, {2, -0.5F, 1, 0, -kInf}, 10000, history), {std::exp(1), std::exp(-1), std::exp(1), 1, 0});
  params.repeat_penalty = 1e38F;
  EXPECT_EQ(draws(params, {-kInf, -10}, 1, {0, 1}).front(), 1);
}

// With equal weights for 256 tokens, each draw is the top byte of SplitMix64's published output for the seed 0.
TEST(Sampler, ASeedFixesTheTokensOnEveryPlatform) {
  SamplingParams params = unfiltered();
  params.seed = 0;
  const std::vector<float> logits(256);
  EXPECT_EQ(draws(params, logits, 3), (std::vector<Token>{0xE2, 0x6E, 0x06}));
  std::vector<Token> firsts;
  for (params.seed = 0; params.seed < 4000; ++params.seed) firsts.push_back(draws(params, {0, 0, 0, 0}, 1).front());
  expect_shares(firsts, {1, 1, 1, 1});
}

TEST(Sampler, RefusesBadLogitsAndSettings) {
  for (const SamplingParams& params : {SamplingParams{}, {.temperature = 0}, unfiltered()}) {
    EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "token 1", [&] { draws(params, {1, std::nanf(""), 0}, 1); }));
    EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "token 2", [&] { draws(params, {1, 0, kInf}, 1); }));
    EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "every logit", [&] { draws(params, {-kInf, -kInf}, 1); }));
  }
  const std::vector<std::pair<const char*, SamplingParams>> cases{{"temperature", {.temperature = -1}},
                                                                  {"temperature", {.temperature = kInf}},
                                                                  {"top_k", {.top_k = -1}},
                                                                  {"top_p", {.top_p = 1.5F}},
                                                                  {"min_p", {.min_p = std::nanf("")}},
                                                                  {"repeat_penalty", {.repeat_penalty = 0}}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, bad.first, [&] { const Sampler sampler(bad.second); }));
  }
}

}  // namespace
}  // namespace powerinfer::testing
