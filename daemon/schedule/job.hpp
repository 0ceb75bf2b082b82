#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "daemon/engine/engine.hpp"
#include "daemon/schedule/step_plan.hpp"
#include "protocol/error.hpp"
#include "protocol/json.hpp"

namespace powerinfer {

// Whoever a job works for. Any thread may call.
class Requester {
 public:
  virtual ~Requester() = default;

  virtual bool cancelled() const = 0;
  // It has fallen behind in reading, so producing more would only fill memory.
  virtual bool backlogged() const = 0;
  // Throws busy if, on top of that, there is no room for more of what it has not read.
  virtual void require_room() const = 0;

  virtual void notify(std::string_view method, Json::Object params) = 0;
  // Only the first of these counts.
  virtual void reply(Json::Object result) = 0;
  virtual void reject(const Error& error) = 0;
};

// What a step gave one of its jobs.
struct StepOutcome {
  std::span<float> logits;  // the rows that its chunks asked for
  StepWork work;            // this and the time are those of the whole step
  std::chrono::steady_clock::duration time;
};

// Work that was done for clients.
struct Totals {
  std::uint64_t prompt_tokens = 0;  // that were computed
  std::uint64_t cached_tokens = 0;
  std::uint64_t completion_tokens = 0;
  std::chrono::steady_clock::duration prompt_time{};
  std::chrono::steady_clock::duration decode_time{};
};

inline double milliseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

// Work for the compute thread, which calls it while it holds the model.
class Job {
 public:
  virtual ~Job() = default;

  virtual Demand demand() const = 0;
  // Adds its chunks for the next step, of at most so many tokens together.
  virtual void offer(std::size_t most_tokens, std::vector<Chunk>& chunks, Requester& requester) = 0;
  virtual Pass pass() const { return {}; }
  // Returns true once result() is ready.
  virtual bool absorb(const StepOutcome& outcome, Requester& requester) = 0;
  // Gives up its pages, and computes them again when it next runs. Only sound ones may stay in the prefix cache.
  virtual void release_pages(bool are_sound) = 0;
  // Called in place of a step. A job that has something to show overrides it.
  virtual void cancel(Requester& /*requester*/) { throw cancellation(); }
  virtual Json::Object result() = 0;
  virtual Totals totals() const { return {}; }
  // Whether it pauses while its requester is backlogged. Only jobs with much to send do.
  virtual bool waits_for_reader() const { return false; }
  // Whether something waits for a second model that it holds.
  virtual bool holds_awaited_model() const { return false; }
  // Whether the step under way has tokens that are only guesses. It then checks its logits itself.
  virtual bool is_guessing() const { return false; }
};

}  // namespace powerinfer
