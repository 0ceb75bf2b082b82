#pragma once

#include <memory>
#include <string>

#include "daemon/schedule/draft_model.hpp"
#include "daemon/schedule/lookup.hpp"

namespace powerinfer {

// Drafts the next tokens of one reply, so that one step can verify several. A draft never chooses a token: it only
// has the logits after it computed early, in case the sampler chooses the same.
class Speculation {
 public:
  static constexpr std::size_t kMostTokens = 15;

  // `model` may be null.
  explicit Speculation(std::unique_ptr<DraftModel> model = nullptr) : model_(std::move(model)) {}

  // The text's last token, and then at most `most` drafted ones. If the draft model fails, it is dropped with a
  // warning.
  std::span<const Token> next_tokens(std::span<const Token> text, std::size_t most, std::vector<std::string>& warnings);
  // To follow each step of those tokens.
  void record(std::size_t accepted, double seconds);

  std::uint64_t drafted() const { return drafted_; }
  std::uint64_t accepted() const { return accepted_; }
  std::uint64_t held_bytes() const { return model_ != nullptr ? model_->held_bytes() : 0; }
  void release_pages(bool are_sound);

 private:
  StepCosts costs_;
  Lookup lookup_;
  std::unique_ptr<DraftModel> model_;
  std::vector<Token> tokens_;
  bool is_by_model_ = false;
  std::uint64_t drafted_ = 0;
  std::uint64_t accepted_ = 0;
};

}  // namespace powerinfer
