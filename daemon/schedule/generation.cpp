#include "daemon/schedule/generation.hpp"

#include <algorithm>

#include "protocol/warnings.hpp"

namespace powerinfer {
namespace {

std::optional<std::string> warning_of_no_answer(const Reply& reply) {
  if (!reply.is_still_thinking() || reply.finish_reason() == "cancelled") return std::nullopt;
  return std::string(reply.finish_reason() == "stop" ? kTurnEndedWhileThinking : kOutOfTokensWhileThinking);
}

}  // namespace

Generation::Completion::Completion(Generation& owner, std::size_t number)
    : index(number),
      sequence(owner.model_->engine().pages()),
      reply(owner.model_->tokenizer(), owner.request_.reply, number, owner.prompt_hash_) {}

Generation::Generation(Residency::Lease model, GenerationRequest request)
    : model_(std::move(model)), request_(std::move(request)), context_(std::min(model_->context(), request_.context)) {
  if (request_.prompt.size() >= context_) fit_prompt(request_.prompt);
  prompt_length_ = request_.prompt.size();
  for (const Token token : request_.prompt) prompt_hash_ = 1'000'003 * prompt_hash_ + token;
  open_.push_back(&completions_.emplace_back(*this, 0));
  open_.front()->tokens = std::move(request_.prompt);
  if (request_.draft_model != nullptr)
    speculation_ = Speculation(std::make_unique<DraftModel>(*request_.draft_model, *model_, request_.cache_user));
}

void Generation::fit_prompt(std::vector<Token>& prompt) {
  const std::size_t context = context_;
  if (request_.truncation == Truncation::kNone || context < 2) {
    fail(ErrorKind::kContextOverflow,
         "the prompt has {} tokens, but the context holds {}, the reply included; shorten it, or set truncate to start "
         "or middle",
         prompt.size(), context);
  }
  const std::size_t kept = context - std::clamp<std::size_t>(request_.max_tokens.value_or(context / 4), 1, context / 2);
  const bool middle = request_.truncation == Truncation::kMiddle;
  const bool keeps_bos = kept > 1 && prompt.front() == model_->tokenizer().bos();
  truncated_ = prompt.size() - kept;
  request_.warnings.push_back(fmt::format("{} of the prompt's {} tokens were cut from its {} to fit the context of {}",
                                          truncated_, prompt.size(), middle ? "middle" : "start", context));
  const auto cut = prompt.begin() + static_cast<std::ptrdiff_t>(middle ? kept / 2 : keeps_bos ? 1 : 0);
  prompt.erase(cut, cut + static_cast<std::ptrdiff_t>(truncated_));
  prompt.shrink_to_fit();
}

const Sequence& Generation::longest() const {
  return (*std::ranges::max_element(open_, {}, [](const Completion* each) { return each->sequence.length(); }))
      ->sequence;
}

Demand Generation::demand() const {
  const bool has_replies = prompt_reached_ == prompt_length_;
  const std::size_t shared_pages = prompt_length_ / PI_PAGE_TOKENS;
  std::size_t pages = shared_pages + (has_replies ? 0 : request_.completions - 1);
  std::size_t held_pages = std::min(shared_pages, longest().pages().size());
  Demand demand;
  for (const Completion* completion : open_) {
    demand.tokens += completion->waiting().size();
    pages += pages_for(completion->tokens.size()) - shared_pages;
    held_pages += std::max(shared_pages, completion->sequence.pages().size()) - shared_pages;
  }
  demand.is_prompt = !has_replies || demand.tokens > open_.size();
  demand.bytes = pages * model_->engine().pages().page_bytes() + speculation_.held_bytes();
  demand.held_bytes = held_pages * model_->engine().pages().page_bytes() + speculation_.held_bytes();
  if (!demand.is_prompt && request_.completions == 1) demand.draft_tokens = Speculation::kMostTokens;
  return demand;
}

bool Generation::may_speculate() const { return request_.speculate.value_or(model_->is_batch_invariant()); }

std::size_t Generation::room_for_drafts() const {
  const Completion& completion = completions_.front();
  const std::size_t tokens_left =
      std::min(context_ - completion.tokens.size(), request_.max_tokens.value_or(SIZE_MAX) - completion.reply.length());
  // A guess is no reason to place the model anew.
  const Engine& engine = model_->engine();
  const bool has_page = engine.device() == nullptr || engine.pages().reserve_for(1) <= engine.placement().pages;
  const std::size_t in_page = -completion.tokens.size() % PI_PAGE_TOKENS;
  return std::min(tokens_left - 1, has_page ? SIZE_MAX : in_page);
}

// Looking before each chunk lets requests that begin alike, and come together, share the work. The last token is always
// computed, for its logits.
void Generation::catch_up(Completion& completion) {
  if (completion.waiting().size() == 1) return;
  if (request_.cache_user) {
    model_->engine().prefixes().recall(cache_user(), std::span(completion.tokens).first(completion.tokens.size() - 1),
                                       completion.sequence);
  }
  const std::size_t reached = std::min(completion.sequence.length(), prompt_length_);
  cached_ += std::max(reached, prompt_reached_) - prompt_reached_;
  prompt_reached_ = std::max(reached, prompt_reached_);
  const Sequence& leader = longest();
  if (reached < prompt_length_ && leader.length() >= prompt_length_) completion.sequence.share(leader, prompt_length_);
  completion.sequence.expect(completion.tokens.size());
}

void Generation::offer(std::size_t most_tokens, std::vector<Chunk>& chunks, Requester& /*requester*/) {
  sampled_.clear();
  speculated_ = {};
  if (request_.max_tokens == 0U) return;
  if (const Demand wanted = demand();
      wanted.draft_tokens != 0 && most_tokens > wanted.tokens && may_speculate() && !has_overflowed_) {
    Completion& completion = completions_.front();
    speculated_ =
        speculation_.next_tokens(completion.tokens, std::min(most_tokens - 1, room_for_drafts()), request_.warnings);
    return chunks.push_back({completion.sequence, speculated_, Logits::kAll});
  }
  for (Completion* completion : open_) {
    catch_up(*completion);
    const std::span<const Token> waiting = completion->waiting();
    const std::size_t count = std::min(waiting.size(), most_tokens);
    chunks.push_back(
        {completion->sequence, waiting.first(count), count == waiting.size() ? Logits::kLast : Logits::kNone});
    if (count == waiting.size()) sampled_.push_back(completion);
    most_tokens -= count;
    // After a pause, the others wait for one to compute the prompt again.
    if (most_tokens == 0 || completion->sequence.length() < prompt_length_) break;
  }
  std::rotate(open_.begin(), open_.begin() + std::ssize(sampled_), open_.end());
}

void Generation::keep(const Completion& completion, std::size_t length) {
  if (!request_.cache_user) return;
  model_->engine().prefixes().keep(cache_user(), std::span(completion.tokens).first(length), completion.sequence);
}

void Generation::branch() {
  const Completion& first = completions_.front();
  while (completions_.size() < request_.completions) {
    Completion& completion = completions_.emplace_back(*this, completions_.size());
    completion.tokens = first.tokens;
    completion.sequence.share(first.sequence, first.sequence.length());
    open_.push_back(&completion);
  }
}

bool Generation::absorb(const StepOutcome& outcome, Requester& requester) {
  if (request_.max_tokens == 0U) {
    finish_all(requester, "length");
    return true;
  }
  if (prompt_reached_ < prompt_length_) {
    prompt_time_ += outcome.time;
    prompt_reached_ = std::max(prompt_reached_, completions_.front().sequence.length());
    // Sharing a page that is still being filled would cost a copy.
    keep(completions_.front(), completions_.front().sequence.length() / PI_PAGE_TOKENS * PI_PAGE_TOKENS);
    if (sampled_.empty()) return false;
    branch();
    std::vector<float> logits;
    for (Completion& completion : completions_) {
      logits.assign(outcome.logits.begin(), outcome.logits.end());
      sample(completion, logits, requester);
    }
  } else if (!speculated_.empty()) {
    verify(completions_.front(), outcome, requester);
  } else {
    const std::size_t vocabulary = model_->dimensions().vocabulary;
    for (std::size_t row = 0; row < sampled_.size(); ++row) {
      sample(*sampled_[row], outcome.logits.subspan(row * vocabulary, vocabulary), requester);
    }
  }
  std::erase_if(open_, [](const Completion* completion) { return completion->reply.is_finished(); });
  return open_.empty();
}

std::optional<std::string_view> Generation::extend(Completion& completion, std::span<float> logits,
                                                   Requester& requester) {
  const std::optional<Token> token = completion.reply.extend(logits, completion.tokens);
  if (!token) return "stop";
  const Clock::time_point now = Clock::now();
  first_token_time_ = first_token_time_.value_or(now);
  decode_time_ = now - *first_token_time_;
  completion.tokens.push_back(*token);

  if (completion.reply.is_whole()) return "stop";
  if (completion.reply.length() == request_.max_tokens) return "length";
  if (completion.tokens.size() >= context_) {
    filled_context_ = true;
    return "length";
  }
  send(completion, requester);
  return std::nullopt;
}

void Generation::sample(Completion& completion, std::span<float> logits, Requester& requester) {
  if (const auto reason = extend(completion, logits, requester)) finish(completion, requester, *reason);
}

// A row of logits counts only if the sampler chose every drafted token before it.
void Generation::verify(Completion& completion, const StepOutcome& outcome, Requester& requester) {
  const std::size_t vocabulary = model_->dimensions().vocabulary;
  const std::size_t known = completion.tokens.size();
  // Perhaps only a wrong guess has overflowed. Plain steps will tell.
  has_overflowed_ = is_guessing() && !are_finite(outcome.logits);
  if (has_overflowed_) return completion.sequence.truncate(known - 1);
  std::size_t accepted = 0;
  std::optional<std::string_view> reason;
  for (;; ++accepted) {
    reason = extend(completion, outcome.logits.subspan(accepted * vocabulary, vocabulary), requester);
    if (reason || accepted + 1 == speculated_.size() || completion.tokens.back() != speculated_[accepted + 1]) break;
  }
  completion.sequence.truncate(known + accepted);
  speculation_.record(accepted, std::chrono::duration<double>(outcome.time).count());
  if (reason) finish(completion, requester, *reason);
}

void Generation::send(Completion& completion, Requester& requester) const {
  std::optional<Json::Object> delta = request_.stream ? completion.reply.take_delta() : std::nullopt;
  if (!delta) return;
  if (request_.completions > 1) delta->emplace_back("index", completion.index);
  requester.notify("delta", std::move(*delta));
}

void Generation::finish(Completion& completion, Requester& requester, std::string_view reason) {
  completion.reply.finish(reason);
  send(completion, requester);
  keep(completion, completion.sequence.length());
  completion.sequence.clear();
}

void Generation::finish_all(Requester& requester, std::string_view reason) {
  branch();
  for (Completion* completion : std::exchange(open_, {})) finish(*completion, requester, reason);
}

void Generation::release_pages(bool are_sound) {
  speculation_.release_pages(are_sound);
  for (Completion& completion : completions_) {
    if (are_sound) keep(completion, completion.sequence.length());
    completion.sequence.clear();
  }
}

Json::Object Generation::unstarted_result(const std::optional<std::string>& model_name) {
  return {{"text", ""},
          {"tokens", Json::Array{}},
          {"finish_reason", "cancelled"},
          {"model", model_name ? Json(*model_name) : Json()},
          {"usage", Json::Object{{"prompt_tokens", 0}, {"cached_tokens", 0}, {"completion_tokens", 0}}},
          {"timings", Json::Object{{"prompt_ms", 0}, {"decode_ms", 0}}}};
}

Totals Generation::totals() const {
  Totals done{prompt_reached_ - cached_, cached_, 0, prompt_time_, decode_time_};
  for (const Completion& completion : completions_) done.completion_tokens += completion.reply.length();
  return done;
}

Json::Object Generation::result() {
  Json::Array choices;
  std::size_t thinking_tokens = 0;
  for (const Completion& completion : completions_) {
    if (completions_.size() > 1) choices.emplace_back(completion.reply.describe());
    thinking_tokens += completion.reply.thinking_tokens();
    const std::optional<std::string> warning = warning_of_no_answer(completion.reply);
    if (warning && std::ranges::count(request_.warnings, *warning) == 0) request_.warnings.push_back(*warning);
  }
  Json::Object usage{
      {"prompt_tokens", prompt_length_}, {"cached_tokens", cached_}, {"completion_tokens", totals().completion_tokens}};
  if (thinking_tokens != 0) usage.emplace_back("reasoning_tokens", thinking_tokens);
  if (truncated_ != 0) usage.emplace_back("truncated_tokens", truncated_);
  Json::Object result = completions_.front().reply.describe();
  if (!choices.empty()) result.emplace_back("choices", std::move(choices));
  result.emplace_back("model", request_.model_name);
  result.emplace_back("usage", std::move(usage));
  Json::Object timings{{"prompt_ms", milliseconds(prompt_time_)}, {"decode_ms", milliseconds(decode_time_)}};
  if (speculation_.drafted() != 0) {
    timings.emplace_back("drafted_tokens", speculation_.drafted());
    timings.emplace_back("accepted_tokens", speculation_.accepted());
  }
  result.emplace_back("timings", std::move(timings));
  if (request_.draft_model != nullptr && !may_speculate()) {
    request_.warnings.emplace_back(
        "the draft model was not used, since on a GPU it could change the last bits; set speculate or reproducible");
  }
  if (filled_context_) {
    result.emplace_back("context_full", true);
    request_.warnings.push_back(fmt::format("the reply ends because the context of {} tokens is full", context_));
  }
  if (!request_.warnings.empty()) result.emplace_back("warnings", Json::array_of(request_.warnings));
  return result;
}

}  // namespace powerinfer
