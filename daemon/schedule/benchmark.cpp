#include "daemon/schedule/benchmark.hpp"

#include <algorithm>
#include <utility>

namespace powerinfer {
namespace {

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void report(Requester& requester, std::string_view stage, std::size_t done, std::size_t total) {
  requester.notify("progress", {{"stage", stage}, {"done", done}, {"total", total}, {"unit", "runs"}});
}

}  // namespace

Benchmark::Benchmark(Residency::Lease model, BenchmarkRequest request)
    : model_(std::move(model)),
      request_(std::move(request)),
      sequence_(model_->engine().pages()),
      phases_{{{"prompt", request_.prompt_tokens, model_->engine().batch_size(), 0},
               {"decode", request_.decode_tokens, 1, request_.depth}}} {
  for (const Phase& phase : phases_) {
    if (phase.depth + phase.tokens <= model_->context()) continue;
    fail(ErrorKind::kContextOverflow, "{}_tokens{} is {}, but the context holds {}; ask for fewer", phase.name,
         phase.depth != 0 ? " plus depth" : "", phase.depth + phase.tokens, model_->context());
  }
}

Demand Benchmark::demand() const {
  const std::uint64_t page_bytes = sequence_.pool().page_bytes();
  return {.tokens = is_filling()        ? model_->engine().batch_size()
                    : phase_ != nullptr ? phase_->step_tokens
                                        : 1,
          .is_prompt = true,
          .is_alone = true,
          .held_bytes = sequence_.pages().size() * page_bytes,
          .bytes = pages_for(longest_text()) * page_bytes};
}

// The first token compiles the program, makes room for the pages, lets the weights settle and wakes the threads.
void Benchmark::offer(std::size_t most_tokens, std::vector<Chunk>& chunks, Requester& requester) {
  sequence_.expect(longest_text());
  model_->engine().measure_next_step();
  is_timed_ = phase_ != nullptr && !is_filling();
  if (phase_ != nullptr && (sequence_.length() == 0 || sequence_.length() == phase_->depth))
    report(requester, phase_->name, phase_->rates.size(), request_.repeats);
  const std::size_t left =
      phase_ != nullptr ? phase_->depth + (is_timed_ ? phase_->tokens : 0) - sequence_.length() : 1;
  tokens_.resize(std::min(left, most_tokens));
  for (Token& token : tokens_) token = static_cast<Token>(random_() % model_->dimensions().vocabulary);
  const bool is_decoding = is_timed_ && phase_ == &phases_.back();
  chunks.push_back({sequence_, tokens_, is_decoding || tokens_.size() == left ? Logits::kLast : Logits::kNone});
}

Benchmark::Phase* Benchmark::next_phase() {
  for (Phase& phase : phases_) {
    if (phase.tokens != 0 && phase.rates.size() < request_.repeats) return &phase;
  }
  return nullptr;
}

bool Benchmark::absorb(const StepOutcome& outcome, Requester& requester) {
  if (phase_ != nullptr) {
    if (!is_timed_) return false;
    elapsed_ += outcome.time;
    run_work_ += outcome.work;
    if (request_.profile) model_->engine().add_costs_to(run_profile_);
    if (sequence_.length() < phase_->depth + phase_->tokens) return false;
    phase_->rates.push_back(static_cast<double>(phase_->tokens) / elapsed_.count());
    phase_->work += run_work_;
    phase_->profile = run_profile_;
  }
  const Phase* const previous = std::exchange(phase_, next_phase());
  start_run(phase_ != nullptr && phase_ == previous ? phase_->depth : 0);
  if (phase_ != nullptr) return false;
  if (request_.roof) {
    report(requester, "memory roof", 0, 1);
    roof_ = main_device().measure_bandwidth();
  }
  return true;
}

void Benchmark::start_run(std::size_t kept_tokens) {
  sequence_.truncate(kept_tokens);
  elapsed_ = {};
  run_work_ = {};
  run_profile_ = phase_ != nullptr ? phase_->profile : OpProfile();
}

const Device& Benchmark::main_device() const {
  const Engine& engine = model_->engine();
  return engine.device() != nullptr ? *engine.device() : engine.host();
}

Json Benchmark::operations_of(const Phase& phase) const {
  const std::size_t tokens = phase.tokens * request_.repeats;
  double seconds = 0;
  for (const double rate : phase.rates) seconds += static_cast<double>(phase.tokens) / rate;
  std::vector<OpProfile::Row> rows = phase.profile.rows();
  OpProfile::Row rest{(main_device().info().flags & (PI_DEVICE_OWN_MEMORY | PI_DEVICE_INTEGRATED)) != 0
                          ? "the GPU, and the rest"
                          : "the rest",
                      seconds, phase.work.bytes_read};
  for (const OpProfile::Row& row : rows) {
    rest.seconds -= row.seconds;
    rest.bytes_read -= row.bytes_read;
  }
  rows.push_back(rest);
  Json::Array operations;
  for (const OpProfile::Row& row : rows) {
    operations.emplace_back(Json::Object{{"name", row.name},
                                         {"ms_per_token", 1000 * row.seconds / static_cast<double>(tokens)},
                                         {"time_share", row.seconds / seconds},
                                         {"bytes_per_token", row.bytes_read / tokens}});
  }
  return operations;
}

Json Benchmark::describe(const Phase& phase, bool against_roof) const {
  if (phase.tokens == 0) return {};
  const double rate = median(phase.rates);
  const std::uint64_t bytes = phase.work.bytes_read / (phase.tokens * request_.repeats);
  const std::uint64_t device_bytes = phase.work.device_bytes_read / (phase.tokens * request_.repeats);
  Json::Object description{{"tokens", phase.tokens},
                           {"tokens_per_second", rate},
                           {"runs", Json::array_of(phase.rates)},
                           {"bytes_per_token", bytes},
                           {"host_bytes_per_token", bytes - device_bytes},
                           {"device_bytes_per_token", device_bytes},
                           {"computed_share", static_cast<double>(phase.work.neurons_computed) /
                                                  static_cast<double>(phase.work.neurons_offered)}};
  const std::uint64_t main_bytes = model_->engine().device() != nullptr ? device_bytes : bytes;
  if (against_roof) description.emplace_back("roof_share", rate * static_cast<double>(main_bytes) / roof_);
  if (phase.depth != 0) description.emplace_back("depth", phase.depth);
  if (request_.profile) description.emplace_back("operations", operations_of(phase));
  return description;
}

Json::Object Benchmark::result() {
  const Device& device = main_device();
  const pi_device_info info = device.info();
  Json::Object result{{"model", request_.model_name},
                      {"device", fmt::format("{} ({})", device.name(), info.detail.text)},
                      {"emulated", (info.flags & PI_DEVICE_EMULATED) != 0},
                      {"threads", model_->engine().host().info().threads},
                      {"dense", request_.dense},
                      {"prompt", describe(phases_[0], false)},
                      {"decode", describe(phases_[1], request_.roof)}};
  if (request_.roof) result.emplace_back("roof_bytes_per_second", roof_);
  return result;
}

}  // namespace powerinfer
