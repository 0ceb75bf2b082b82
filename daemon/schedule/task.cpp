#include "daemon/schedule/task.hpp"

#include <algorithm>

#include "protocol/warnings.hpp"

namespace powerinfer {

Claim Task::claim() const {
  // A client that does not read must not keep others waiting for the model to leave.
  const bool is_stalled = job_->waits_for_reader() && !is_awaited() && requester_->backlogged();
  return {job_->demand(), terms_.user, terms_.priority, turn_->id(), turn_->engine().batch_size(),
          last_step,      is_stalled,  pass()};
}

template <class Action>
void Task::ending_on_error(const Action& action) {
  try {
    action();
  } catch (const std::exception&) {
    fail_with(current_error());
  }
}

void Task::fail_with(const Error& error) {
  job_->release_pages(false);
  error_ = error;
}

void Task::check_device() const {
  // A GPU that shares the host's memory takes the CPU's place.
  if (!terms_.requires_gpu || turn_->engine().host().is_integrated()) return;
  const Whereabouts where = residency_.gpus().whereabouts(*turn_);
  if (where.device != nullptr && !where.device->lost()) return;
  const std::string cause = where.device != nullptr  ? *where.device->loss()
                            : where.warnings.empty() ? "the daemon uses no GPU; see `pi doctor`"
                                                     : where.warnings.front();
  fail(ErrorKind::kBackendFailed, "require_gpu is set, but {}", cause);
}

void Task::offer(std::size_t most_tokens, std::vector<Chunk>& chunks) {
  has_begun_ = true;
  const std::size_t others = chunks.size();
  ending_on_error([&] {
    if (job_->waits_for_reader() && is_awaited()) requester_->require_room();
    check_device();
    job_->offer(most_tokens, chunks, *requester_);
    for (const Chunk& chunk : std::span(chunks).subspan(others)) chunk.sequence.require_intact();
  });
  while (has_ended() && chunks.size() > others) chunks.pop_back();
}

void Task::absorb(const StepOutcome& outcome) {
  ending_on_error([&] {
    if (!job_->is_guessing()) turn_->check_logits(outcome.logits);
    check_device();
    if (job_->absorb(outcome, *requester_)) conclude();
  });
}

void Task::pause() {
  ending_on_error([&] { job_->release_pages(true); });
}

void Task::cancel() {
  ending_on_error([&] {
    job_->cancel(*requester_);
    conclude();
  });
}

// The result names the device that computed, and says why if that was not the one expected.
void Task::conclude() {
  job_->release_pages(true);
  Json::Object result = job_->result();
  const Whereabouts where = residency_.whereabouts(*turn_);
  if (std::ranges::count(result, "device", &Json::Object::value_type::first) == 0)
    result.emplace_back("device", residency_.device_name(where));
  append_warnings(result, where.warnings);
  result_ = std::move(result);
}

// A client that has its answer finds the pages and the model free.
void Task::answer() {
  job_.reset();
  turn_.reset();
  try {
    if (error_) return requester_->reject(*error_);
    requester_->reply(std::move(*result_));
  } catch (const std::exception&) {
    requester_->reject(current_error());
  }
}

}  // namespace powerinfer
