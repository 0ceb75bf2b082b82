#pragma once

#include <chrono>
#include <deque>

#include "daemon/residency/residency.hpp"
#include "daemon/schedule/job.hpp"
#include "daemon/schedule/reply.hpp"
#include "daemon/schedule/speculation.hpp"

namespace powerinfer {

enum class Truncation { kNone, kStart, kMiddle };

struct GenerationRequest {
  std::string model_name;
  std::vector<Token> prompt;
  std::optional<std::size_t> max_tokens;  // none for the rest of the context
  std::size_t context = SIZE_MAX;         // if it is to be less than the model's
  ReplyRules reply;
  std::size_t completions = 1;
  std::optional<UserId> cache_user;  // none to leave the prefix cache alone
  Skipping skipping = Skipping::kIdleNeurons;
  Truncation truncation = Truncation::kNone;
  bool stream = false;
  std::optional<bool> speculate;  // none for wherever that can change no result
  Turn draft_model;               // may be null
  std::vector<std::string> warnings;
};

// Computes a prompt once, and continues it one or more times.
class Generation : public Job {
 public:
  static constexpr std::size_t kMaxCompletions = 64;

  // Throws context_overflow, or invalid_params for a draft model that does not suit.
  Generation(Residency::Lease model, GenerationRequest request);

  // For a request that was cancelled before it had its model.
  static Json::Object unstarted_result(const std::optional<std::string>& model_name);

  Demand demand() const override;
  void offer(std::size_t most_tokens, std::vector<Chunk>& chunks, Requester& requester) override;
  Pass pass() const override { return request_.skipping; }
  bool absorb(const StepOutcome& outcome, Requester& requester) override;
  void release_pages(bool are_sound) override;
  void cancel(Requester& requester) override { finish_all(requester, "cancelled"); }
  Json::Object result() override;
  Totals totals() const override;
  bool waits_for_reader() const override { return request_.stream; }
  bool holds_awaited_model() const override {
    return request_.draft_model != nullptr && request_.draft_model->awaited();
  }
  bool is_guessing() const override { return speculated_.size() > 1; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Completion {
    Completion(Generation& owner, std::size_t number);

    std::span<const Token> waiting() const { return std::span(tokens).subspan(sequence.length()); }

    std::size_t index;
    Sequence sequence;
    std::vector<Token> tokens;  // the prompt, then the reply
    Reply reply;
  };

  CacheUser cache_user() const { return {*request_.cache_user, request_.skipping == Skipping::kNothing}; }
  void fit_prompt(std::vector<Token>& prompt);
  // Of the open completions.
  const Sequence& longest() const;
  void catch_up(Completion& completion);
  void keep(const Completion& completion, std::size_t length);
  void branch();
  bool may_speculate() const;
  std::size_t room_for_drafts() const;
  // Adds a token, and gives the reason if the reply ends with that.
  std::optional<std::string_view> extend(Completion& completion, std::span<float> logits, Requester& requester);
  void sample(Completion& completion, std::span<float> logits, Requester& requester);
  void verify(Completion& completion, const StepOutcome& outcome, Requester& requester);
  void finish(Completion& completion, Requester& requester, std::string_view reason);
  void finish_all(Requester& requester, std::string_view reason);
  void send(Completion& completion, Requester& requester) const;

  Residency::Lease model_;
  GenerationRequest request_;
  std::size_t context_;
  std::uint64_t prompt_hash_ = 0;
  std::deque<Completion> completions_;  // only the first until the prompt is computed
  std::vector<Completion*> open_;       // the next to run first
  std::vector<Completion*> sampled_;    // in the step under way
  Speculation speculation_;
  std::span<const Token> speculated_;  // the tokens of the step under way, if it is the reply's alone
  std::size_t prompt_length_ = 0;
  std::size_t prompt_reached_ = 0;
  std::size_t cached_ = 0;
  std::size_t truncated_ = 0;
  bool filled_context_ = false;
  bool has_overflowed_ = false;  // a step with a draft
  Clock::duration prompt_time_{};
  std::optional<Clock::time_point> first_token_time_;
  Clock::duration decode_time_{};
};

}  // namespace powerinfer
