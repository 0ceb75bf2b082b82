#pragma once

#include <optional>

#include "daemon/residency/residency.hpp"
#include "daemon/schedule/job.hpp"

namespace powerinfer {

struct Terms {
  UserId user = 0;
  Priority priority = Priority::kNormal;
  bool requires_gpu = false;  // it fails where it would run on the CPU alone
  std::uint32_t threads = 0;  // the most for a step that has no other job; 0 for all
};

// A job that has its turn, from then until its answer. What goes wrong in it ends only itself.
class Task {
 public:
  Task(const Residency& residency, Turn turn, std::unique_ptr<Job> job, std::shared_ptr<Requester> requester,
       Terms terms)
      : residency_(residency),
        turn_(std::move(turn)),
        job_(std::move(job)),
        requester_(std::move(requester)),
        terms_(terms) {}

  Model& model() const { return *turn_; }
  Pass pass() const { return job_->pass(); }
  Totals totals() const { return job_->totals(); }
  std::uint32_t threads() const { return terms_.threads; }
  Claim claim() const;
  bool is_cancelled() const { return requester_->cancelled(); }
  bool has_begun() const { return has_begun_; }
  bool has_ended() const { return result_ || error_; }

  // These need the model held. One that has ended holds no pages, and adds no chunk.
  void offer(std::size_t most_tokens, std::vector<Chunk>& chunks);
  void absorb(const StepOutcome& outcome);
  void pause();
  void cancel();
  void fail_with(const Error& error);

  // Once it has ended, and with the model no longer held, since this may be the last that uses it.
  void answer();

  std::uint64_t last_step = 0;

 private:
  template <class Action>
  void ending_on_error(const Action& action);
  bool is_awaited() const { return turn_->awaited() || job_->holds_awaited_model(); }
  void check_device() const;
  void conclude();

  const Residency& residency_;
  Turn turn_;  // outlives the job's sequences
  std::unique_ptr<Job> job_;
  std::shared_ptr<Requester> requester_;
  Terms terms_;
  bool has_begun_ = false;
  std::optional<Json::Object> result_;
  std::optional<Error> error_;
};

}  // namespace powerinfer
