#pragma once

#include <array>
#include <cstddef>

// What decides whether a drafted token is worth verifying. Times are in plain steps, which have one token.
namespace powerinfer {

// How often guesses of each grade have lately come true.
class Odds {
 public:
  static constexpr std::size_t kGrades = 6;

  constexpr explicit Odds(std::array<double, kGrades> priors) : chances_(priors) {}

  double of(std::size_t grade) const { return chances_[grade]; }
  void record(std::size_t grade, bool came_true) { chances_[grade] += ((came_true ? 1 : 0) - chances_[grade]) / 12; }

 private:
  std::array<double, kGrades> chances_;
};

// What a step costs, learnt from the steps of one reply.
class StepCosts {
 public:
  // Whether a plain step has been timed.
  bool are_known() const { return plain_seconds_ > 0; }
  double in_steps(double seconds) const { return seconds / plain_seconds_; }
  // What each drafted token adds.
  double of_token() const { return token_cost_; }
  void record(std::size_t drafted, double seconds);

 private:
  static constexpr double kUsualTokenCost = 0.25;

  double plain_seconds_ = 0;
  double token_cost_ = kUsualTokenCost;
};

// A step that grows by a token for as long as that raises the expected tokens a second.
class Bet {
 public:
  explicit Bet(double token_cost) : token_cost_(token_cost) {}

  // Whether the next token would pay, if it has this chance once those before it are right, and takes so long to guess.
  bool would_gain(double chance, double guessing = 0) const {
    return reach_ * chance * cost_ > kMargin * (token_cost_ + guessing) * expected_;
  }
  void raise(double chance, double guessing = 0) {
    reach_ *= chance;
    expected_ += reach_;
    cost_ += token_cost_ + guessing;
  }

 private:
  // The chances and the costs are estimates, and an even bet is not worth their error.
  static constexpr double kMargin = 1.25;

  double token_cost_;
  double reach_ = 1;  // the chance that all so far are right
  double expected_ = 1;
  double cost_ = 1;
};

}  // namespace powerinfer
