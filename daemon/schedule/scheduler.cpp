#include "daemon/schedule/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace powerinfer {
namespace {

// Of a slow disk or bus for each byte, and of one old core for each byte and token.
Pulse::Clock::duration slowest_step(Model& model, std::span<const Chunk> chunks) {
  constexpr double kLoadRate = 200e6;
  constexpr double kComputeRate = 1e9;
  const auto bytes = static_cast<double>(model.source()->bytes() + model.engine().pages().request_bytes());
  double seconds = bytes / kLoadRate;
  for (const Chunk& chunk : chunks) seconds += bytes * static_cast<double>(chunk.tokens.size()) / kComputeRate;
  return std::chrono::duration_cast<Pulse::Clock::duration>(std::chrono::duration<double>(seconds));
}

std::uint64_t new_page_bytes(std::span<const Chunk> chunks) {
  std::uint64_t bytes = 0;
  for (const auto& [sequence, tokens, logits] : chunks) {
    bytes += sequence.pages_short_of(sequence.length() + tokens.size()) * sequence.pool().page_bytes();
  }
  return bytes;
}

}  // namespace

Scheduler::Scheduler(Residency& residency) : residency_(residency), thread_([this] { run(); }) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Scheduler::submit(Turn turn, std::unique_ptr<Job> job, std::shared_ptr<Requester> requester, Terms terms) {
  auto task = std::make_unique<Task>(residency_, std::move(turn), std::move(job), std::move(requester), terms);
  const std::lock_guard lock(mutex_);
  arrivals_.push_back(std::move(task));
  woken_ = true;
  changed_.notify_one();
}

void Scheduler::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

Workload Scheduler::workload() const {
  const std::lock_guard lock(mutex_);
  Workload now = workload_;
  now.waiting += arrivals_.size();
  return now;
}

// Before any answer goes out, so that a client finds its own request counted.
void Scheduler::count_work() {
  const std::lock_guard lock(mutex_);
  workload_.running = workload_.waiting = 0;
  workload_.steps = steps_ - 1;
  for (const std::unique_ptr<Task>& task : tasks_) {
    if (!task->has_ended()) {
      ++(task->has_begun() ? workload_.running : workload_.waiting);
      continue;
    }
    const Totals done = task->totals();
    workload_.prompt_tokens += done.prompt_tokens;
    workload_.cached_tokens += done.cached_tokens;
    workload_.completion_tokens += done.completion_tokens;
    workload_.prompt_time += done.prompt_time;
    workload_.decode_time += done.decode_time;
  }
}

void Scheduler::answer_ended() {
  count_work();
  if (std::ranges::none_of(tasks_, &Task::has_ended)) return;
  // What they left in the prefix cache may be more than it can have.
  residency_.make_room(0);
  std::erase_if(tasks_, [](std::unique_ptr<Task>& task) {
    if (!task->has_ended()) return false;
    std::exchange(task, nullptr)->answer();
    return true;
  });
}

void Scheduler::gather(const StepPlan& plan, Model& model) {
  const auto held = model.hold();
  members_.clear();
  chunks_.clear();
  try {
    model.tidy();
    const auto is_under_way = [&](const std::unique_ptr<Task>& task) {
      return &task->model() == &model && task->has_begun();
    };
    if (std::ranges::none_of(tasks_, is_under_way)) model.adjust_margins();
  } catch (const std::exception&) {
    for (const StepPlan::Part& part : plan.parts) tasks_[part.claim]->fail_with(current_error());
    return;
  }
  ++steps_;
  for (const auto [claim, tokens] : plan.parts) {
    Task& task = *tasks_[claim];
    const std::size_t first = chunks_.size();
    task.last_step = steps_;
    task.offer(tokens, chunks_);
    if (task.has_ended()) continue;
    Member& member = members_.emplace_back(Member{&task, 0});
    for (const Chunk& chunk : std::span(chunks_).subspan(first)) member.logit_rows += chunk.logit_rows();
  }
}

void Scheduler::compute(Model& model) {
  const Pass pass = members_.empty() ? Pass() : members_.front().task->pass();
  const std::size_t width = pass.row_width(model.dimensions());
  pulse_.begin(slowest_step(model, chunks_));
  residency_.make_room(new_page_bytes(chunks_));
  const auto held = model.hold();
  StepOutcome outcome{};
  try {
    std::size_t rows = 0;
    std::uint32_t threads = 0;
    for (const auto [task, logit_rows] : members_) {
      rows += logit_rows;
      threads = std::max(threads, task->threads() != 0 ? task->threads() : UINT32_MAX);
    }
    logits_.resize(std::max(logits_.size(), rows * width));
    model.engine().limit_threads(threads);
    const auto start = std::chrono::steady_clock::now();
    if (!chunks_.empty()) outcome.work = model.step(chunks_, logits_, pass);
    outcome.time = std::chrono::steady_clock::now() - start;
  } catch (const std::exception&) {
    for (const Member& member : members_) member.task->fail_with(current_error());
    return;
  }
  float* next_row = logits_.data();
  for (const auto [task, rows] : members_) {
    outcome.logits = {std::exchange(next_row, next_row + rows * width), rows * width};
    task->absorb(outcome);
  }
}

bool Scheduler::advance() {
  pulse_.begin();
  for (const std::unique_ptr<Task>& task : tasks_) {
    if (!task->is_cancelled()) continue;
    const auto held = task->model().hold();
    task->cancel();
  }
  answer_ended();

  claims_.clear();
  for (const std::unique_ptr<Task>& task : tasks_) claims_.push_back(task->claim());
  const StepPlan plan = plan_step(claims_, residency_.memory().room_for_pages());
  for (const std::size_t claim : plan.paused) {
    const auto held = tasks_[claim]->model().hold();
    tasks_[claim]->pause();
  }
  if (plan.parts.empty()) return false;
  Model& model = tasks_[plan.parts.front().claim]->model();
  gather(plan, model);
  compute(model);
  answer_ended();
  return true;
}

void Scheduler::run() {
  for (bool progressed = false;; progressed = advance()) {
    if (tasks_.empty()) std::vector<float>().swap(logits_);
    pulse_.rest();
    std::unique_lock lock(mutex_);
    const auto has_news = [this] { return woken_ || stopping_; };
    if (tasks_.empty()) {
      changed_.wait(lock, has_news);
    } else if (!progressed) {
      // All are stalled. Nothing wakes us when one must stop waiting for its reader.
      changed_.wait_for(lock, std::chrono::milliseconds(100), has_news);
    }
    if (stopping_) return;
    woken_ = false;
    for (std::unique_ptr<Task>& task : arrivals_) tasks_.emplace_back(std::move(task))->last_step = steps_ - 1;
    workload_.waiting += arrivals_.size();
    arrivals_.clear();
  }
}

}  // namespace powerinfer
