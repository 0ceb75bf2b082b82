#include "daemon/schedule/speculation.hpp"

namespace powerinfer {

std::span<const Token> Speculation::next_tokens(std::span<const Token> text, std::size_t most,
                                                std::vector<std::string>& warnings) {
  if (!costs_.are_known()) most = 0;
  lookup_.draft(text, most, costs_.of_token(), tokens_);
  is_by_model_ = false;
  if (model_ != nullptr && tokens_.empty() && most != 0) {
    try {
      model_->draft(text, most, costs_, tokens_);
      is_by_model_ = !tokens_.empty();
    } catch (const Error& error) {
      warnings.push_back(fmt::format("the reply went on without the draft model {}: {}", model_->name(), error.what()));
      release_pages(false);
      model_.reset();
      tokens_.clear();
    }
  }
  tokens_.insert(tokens_.begin(), text.back());
  return tokens_;
}

void Speculation::record(std::size_t accepted, double seconds) {
  const std::size_t drafted = tokens_.size() - 1;
  if (is_by_model_) {
    model_->settle(accepted, costs_.in_steps(seconds));
  } else if (model_ != nullptr) {
    model_->rest(accepted);
  }
  costs_.record(drafted, seconds);
  drafted_ += drafted;
  accepted_ += accepted;
}

void Speculation::release_pages(bool are_sound) {
  if (model_ != nullptr) model_->release_pages(are_sound);
}

}  // namespace powerinfer
