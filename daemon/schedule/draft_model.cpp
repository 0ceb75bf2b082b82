#include "daemon/schedule/draft_model.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace powerinfer {
namespace {

// The share of the time that may be lost on trying again.
constexpr double kAllowance = 0.005;
// Past gains pay for only so many steps of later losses.
constexpr double kMostBalance = 12;

struct Guess {
  Token token = 0;
  std::size_t grade = 0;  // by its lead over the next
};

Guess likeliest_of(std::span<const float> logits) {
  Token token = 0;
  float best = -INFINITY;
  float second = -INFINITY;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] <= second) continue;
    second = std::min(best, logits[i]);
    if (logits[i] <= best) continue;
    best = logits[i];
    token = static_cast<Token>(i);
  }
  constexpr std::array<float, Odds::kGrades - 1> kLeads{0.4F, 1, 2, 3, 5};
  return {token, static_cast<std::size_t>(std::ranges::upper_bound(kLeads, best - second) - kLeads.begin())};
}

}  // namespace

DraftModel::DraftModel(Model& model, Model& target, std::optional<UserId> cache_user)
    : model_(model),
      target_(target),
      // Its margins may change in mid-reply, and what it had computed would then be wrong for others.
      cache_user_(model.has_fixed_margins() ? cache_user : std::nullopt),
      sequence_(model_.engine().pages()),
      logits_(model_.dimensions().vocabulary) {
  if (&model == &target) fail(ErrorKind::kInvalidParams, "draft_model is the model itself; name a smaller one");
  // Sizes of one family pad their vocabularies differently.
  const auto common = static_cast<Token>(std::min(model_.tokenizer().size(), target.tokenizer().size()));
  for (Token token = 0; token < common; ++token) {
    if (model_.tokenizer().spelling(token) == target.tokenizer().spelling(token)) continue;
    fail(ErrorKind::kInvalidParams, "{} cannot draft for {}, since their token {} differs; name one of the same family",
         name(), target.name(), token);
  }
}

double DraftModel::step(std::span<const Token> tokens, Logits logits) {
  const auto start = std::chrono::steady_clock::now();
  const Chunk chunk{sequence_, tokens, logits};
  model_.engine().limit_threads(target_.engine().thread_limit());
  model_.step({&chunk, 1}, logits_, {});
  if (logits == Logits::kLast) model_.check_logits(logits_);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

bool DraftModel::read(std::span<const Token> text, const StepCosts& costs) {
  // What it has computed of its last draft stands as far as the text agrees.
  const auto agreed = static_cast<std::size_t>(
      std::ranges::mismatch(std::span(tokens_).subspan(text_length_), text.subspan(text_length_)).in2 - text.begin());
  sequence_.truncate(std::min(agreed, text.size() - 1));
  tokens_.resize(text_length_);
  for (const Token token : text.subspan(text_length_)) tokens_.push_back(token < std::ssize(logits_) ? token : 0);
  text_length_ = text.size();
  if (cache_user_ && sequence_.length() == 0)
    model_.engine().prefixes().recall(*cache_user_, std::span(tokens_).first(text.size() - 1), sequence_);

  const std::size_t waiting = text.size() - sequence_.length();
  const bool is_behind = has_read_prompt_ && waiting > 2;
  if (balance_ < (is_behind ? reading_cost_ * static_cast<double>(waiting) : 0)) return false;
  const std::size_t count = std::min(waiting, model_.engine().batch_size());
  const double cost = costs.in_steps(
      step(std::span(tokens_).subspan(sequence_.length(), count), count == waiting ? Logits::kLast : Logits::kNone));
  if (count >= 8) reading_cost_ = cost / static_cast<double>(count);
  // Reading the prompt is the price of asking for a draft model.
  if (has_read_prompt_) balance_ -= cost;
  has_read_prompt_ = has_read_prompt_ || count == waiting;
  return count == waiting;
}

void DraftModel::draft(std::span<const Token> text, std::size_t most, const StepCosts& costs,
                       std::vector<Token>& tokens) {
  tokens.clear();
  grades_.clear();
  const auto held = model_.hold();
  if (text.size() + most > model_.context() || !read(text, costs)) return;
  const std::size_t common = std::min<std::size_t>(logits_.size(), target_.dimensions().vocabulary);
  double guessing = 0;
  for (Bet bet(costs.of_token());;) {
    const auto [token, grade] = likeliest_of(std::span(logits_).first(common));
    if (!bet.would_gain(odds_.of(grade))) return;
    bet.raise(odds_.of(grade), guessing);
    tokens.push_back(token);
    tokens_.push_back(token);
    grades_.push_back(grade);
    if (tokens.size() == most || !bet.would_gain(usual_chance_, guessing)) return;
    guessing = costs.in_steps(step(std::span(tokens_).last(1), Logits::kLast));
    balance_ -= guessing;
  }
}

void DraftModel::settle(std::size_t accepted, double step_cost) {
  for (std::size_t i = 0; i < std::min(accepted + 1, grades_.size()); ++i) {
    odds_.record(grades_[i], i < accepted);
    usual_chance_ += ((i < accepted ? 1 : 0) - usual_chance_) / 24;
  }
  balance_ = std::min(balance_ + static_cast<double>(accepted + 1) - step_cost, kMostBalance);
}

void DraftModel::rest(std::size_t looked_up) {
  if (balance_ < kMostBalance) balance_ += kAllowance;
  // A lookup saves more than reading its tokens later will cost.
  if (looked_up != 0) balance_ += reading_cost_ * static_cast<double>(looked_up + 1);
}

void DraftModel::release_pages(bool are_sound) {
  const auto held = model_.hold();
  if (are_sound && cache_user_) {
    const std::size_t length = std::min(sequence_.length(), text_length_);
    model_.engine().prefixes().keep(*cache_user_, std::span(tokens_).first(length), sequence_);
  }
  sequence_.clear();
}

}  // namespace powerinfer
