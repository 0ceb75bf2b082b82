#pragma once

#include <array>
#include <chrono>
#include <random>

#include "daemon/residency/residency.hpp"
#include "daemon/schedule/job.hpp"

namespace powerinfer {

struct BenchmarkRequest {
  std::string model_name;
  std::size_t prompt_tokens = 0;
  std::size_t decode_tokens = 0;
  std::size_t depth = 0;  // tokens of context before those that are decoded
  std::size_t repeats = 0;
  bool dense = false;
  bool roof = false;
  bool profile = false;
};

// Times the model on random tokens and without sampling, as llama-bench does. It shares no
// step, and only its own are timed, so other requests do not count against it.
class Benchmark : public Job {
 public:
  // Throws context_overflow.
  Benchmark(Residency::Lease model, BenchmarkRequest request);

  Demand demand() const override;
  void offer(std::size_t most_tokens, std::vector<Chunk>& chunks, Requester& requester) override;
  Pass pass() const override { return request_.dense ? Skipping::kNothing : Skipping::kIdleNeurons; }
  bool absorb(const StepOutcome& outcome, Requester& requester) override;
  // A run that is paused starts again.
  void release_pages(bool /*are_sound*/) override { start_run(0); }
  Json::Object result() override;

 private:
  struct Phase {
    std::string_view name;
    std::size_t tokens;
    std::size_t step_tokens;
    std::size_t depth;
    std::vector<double> rates;
    StepWork work{};
    OpProfile profile;
  };

  // Null once all have had their runs.
  Phase* next_phase();
  // Whether the next step only fills the context.
  bool is_filling() const { return phase_ != nullptr && sequence_.length() < phase_->depth; }
  std::size_t longest_text() const { return std::max(request_.prompt_tokens, request_.depth + request_.decode_tokens); }
  // The GPU if the model uses one.
  const Device& main_device() const;
  void start_run(std::size_t kept_tokens);
  Json operations_of(const Phase& phase) const;
  Json describe(const Phase& phase, bool against_roof) const;

  Residency::Lease model_;
  BenchmarkRequest request_;
  Sequence sequence_;
  std::array<Phase, 2> phases_;
  std::minstd_rand random_;
  std::vector<Token> tokens_;
  Phase* phase_ = nullptr;  // null for the untimed first token
  bool is_timed_ = false;   // the step under way
  StepWork run_work_{};
  OpProfile run_profile_;  // the phase's, with the run under way
  std::chrono::duration<double> elapsed_{};
  double roof_ = 0;
};

}  // namespace powerinfer
