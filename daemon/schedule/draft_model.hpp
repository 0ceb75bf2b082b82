#pragma once

#include <optional>

#include "daemon/residency/model.hpp"
#include "daemon/schedule/draft_odds.hpp"

namespace powerinfer {

// Guesses how a text goes on by running a smaller model. Unlike a lookup, its guesses take time, so it keeps an
// account of what they have saved, and rests while that is in debt.
class DraftModel {
 public:
  // Both models outlive it. Throws invalid_params unless they have the same vocabulary.
  DraftModel(Model& model, Model& target, std::optional<UserId> cache_user);

  const std::string& name() const { return model_.name(); }
  std::uint64_t held_bytes() const { return sequence_.pages().size() * sequence_.pool().page_bytes(); }

  // As Lookup::draft.
  void draft(std::span<const Token> text, std::size_t most, const StepCosts& costs, std::vector<Token>& tokens);
  // Of the last draft, so many tokens were right, and the step that verified it took so many plain steps.
  void settle(std::size_t accepted, double step_cost);
  // For each step that verifies no draft of its own, and in which so many tokens of a lookup were right.
  void rest(std::size_t looked_up);
  void release_pages(bool are_sound);

 private:
  // Computes the next batch of the text, and returns whether that was the last.
  bool read(std::span<const Token> text, const StepCosts& costs);
  // Returns the seconds that it took.
  double step(std::span<const Token> tokens, Logits logits);

  Model& model_;
  Model& target_;
  std::optional<UserId> cache_user_;
  Sequence sequence_;
  std::vector<Token> tokens_;  // of the text, and then of the last draft
  std::size_t text_length_ = 0;
  std::vector<float> logits_;
  std::vector<std::size_t> grades_;  // of the last draft
  Odds odds_{{0.3, 0.4, 0.55, 0.7, 0.85, 0.95}};
  double usual_chance_ = 0.7;
  double reading_cost_ = 0;  // of a token in a batch
  double balance_ = 2;
  bool has_read_prompt_ = false;
};

}  // namespace powerinfer
