#include "plugins/gpu/program.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "plugins/gpu/work.hpp"

namespace powerinfer::gpu {
namespace {

std::uint32_t read_signal(std::uint32_t& signal) { return std::atomic_ref(signal).load(std::memory_order_acquire); }
void raise_signal(std::uint32_t& signal, std::uint32_t value) {
  std::atomic_ref(signal).store(value, std::memory_order_release);
}

[[noreturn]] void refuse(const std::string& fault) {
  throw Failure(PI_FAILED, fault + "; please report this fault in the daemon");
}

}  // namespace

Program::Program(const Weights& weights, const Cache* cache, const pi_program_spec& spec)
    : device_(weights.device()), stream_(device_), space_(weights, cache, spec, stream_), done_(create_event(device_)) {
  cut_into_segments();
  graphs_for(bucket_for(1, 1));
}

void Program::cut_into_segments() {
  const std::vector<pi_op>& ops = space_.ops;
  segments_.push_back({});
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const bool follows_send = i != 0 && ops[i - 1].kind == PI_SEND;
    const bool starts_receiving = ops[i].kind == PI_RECEIVE && i != 0 && ops[i - 1].kind != PI_RECEIVE;
    if (starts_receiving || (follows_send && ops[i].kind != PI_SEND)) segments_.push_back({});
    Segment& segment = segments_.back();
    segment.end = i + 1;
    if (!is_message(ops[i])) continue;
    if (ops[i].message.number != messages_.size()) refuse("a program's messages are not numbered in order");
    messages_.push_back({i, segments_.size() - 1});
    if (ops[i].kind == PI_RECEIVE) segment.given = ops[i].message.number + 1;
    if (ops[i].kind == PI_SEND && !segment.sent) segment.sent = create_event(device_);
  }
}

Bucket Program::bucket_for(std::uint32_t tokens, std::uint32_t outputs) const {
  const std::uint32_t most = std::min(std::bit_ceil(tokens), space_.max_tokens);
  // For a prompt, the host's part of a layer could outlast a kernel's patience, and events cost little beside it.
  const bool counters =
      device_.has_option(PI_OPTION_COUNTERS) && !messages_.empty() && most <= kMaxVectorTokens && !host_was_late_;
  return {most, outputs <= kMaxVectorTokens ? std::min(most, kMaxVectorTokens) : most, counters};
}

const std::vector<Graph>& Program::graphs_for(const Bucket& bucket) {
  if (const auto known = graphs_.find(bucket); known != graphs_.end()) return known->second;
  Lowering lowering(space_, stream_.queue(), bucket);
  std::vector<Graph> graphs;
  for (const Segment& segment : std::span(segments_).last(bucket.counters ? 1 : segments_.size())) {
    graphs.push_back(stream_.capture([&] { lowering.queue_until(segment.end); }));
  }
  return graphs_[bucket] = std::move(graphs);
}

void Program::stage(const pi_batch& batch, const Bucket& bucket) const {
  const StepData data(space_.staged_step, bucket.tokens, space_.cache_pages());
  *data.header = {.token_count = batch.token_count,
                  .output_count = batch.output_count,
                  .audited_counter = batch.audited_counter,
                  .audited_rows = batch.audited_rows};
  std::copy_n(batch.outputs, batch.output_count, data.outputs);
  std::uint32_t table = 0;
  for (std::uint32_t i = 0; i < batch.token_count; ++i) {
    const pi_token& token = batch.tokens[i];
    data.tokens[i] = {token.id, token.position, table};
    if (!space_.attends || !ends_its_sequence(batch, i)) continue;
    const std::uint32_t pages = token.position / PI_PAGE_TOKENS + 1;
    space_.cache->require_page(pages - 1);
    for (const std::uint32_t page : std::span(batch.page_tables[token.sequence], pages)) {
      space_.cache->require_page(page);
      data.pages[table++] = page;
    }
  }
  *space_.signals = {};
}

void Program::submit(const pi_batch& batch) {
  if (step_) refuse("a step was submitted before the wait for the last one");
  if (batch.token_count > space_.max_tokens || batch.output_count > batch.token_count) {
    refuse("a step has " + std::to_string(batch.token_count) + " tokens and " + std::to_string(batch.output_count) +
           " outputs, but its program takes " + std::to_string(space_.max_tokens));
  }
  const Bucket bucket = bucket_for(batch.token_count, batch.output_count);
  try {
    stream_.settle_if_it_fails([&] {
      stage(batch, bucket);
      step_ = Step{&batch, &graphs_for(bucket), bucket.counters};
      launch_what_can_start();
    });
  } catch (...) {
    step_.reset();
    throw;
  }
  host_was_late_ = false;
}

void Program::launch_what_can_start() {
  const std::vector<Graph>& graphs = *step_->graphs;
  for (std::size_t& next = step_->launched; next < graphs.size(); ++next) {
    const Segment& segment = segments_[next];
    if (!step_->counters && segment.given > step_->passed) return;
    driver::launch(stream_.get(), graphs[next].get());
    if (!step_->counters && segment.sent) driver::record(stream_.get(), segment.sent.get());
  }
  // With counters, a kernel may already be waiting, and its answer must not depend on a call that could block.
  if (!step_->counters) driver::record(stream_.get(), done_.get());
}

// Calls action(the message's area, its count of floats). A failure ends the step, and wait() gives it again.
template <class Action>
void Program::pass_message(std::uint32_t number, pi_op_kind kind, const Action& action) {
  device_.require_alive();
  if (step_ && step_->failure) throw Failure(*step_->failure);
  if (!step_ || number != step_->passed || number >= messages_.size() ||
      space_.ops[messages_[number].op].kind != kind) {
    refuse("message " + std::to_string(number) + " came out of turn");
  }
  const pi_op& op = space_.ops[messages_[number].op];
  ++step_->passed;
  try {
    action(space_.messages + space_.offsets[messages_[number].op],
           std::size_t{rows_of(op, *step_->batch)} * space_.buffer_of_message(op).width);
  } catch (const Failure& failure) {
    step_->failure = failure;
    throw;
  }
}

void Program::take(std::uint32_t message, float* rows) {
  pass_message(message, PI_SEND, [&](const float* area, std::size_t count) {
    if (step_->counters) {
      await_counter(message);
    } else {
      device_.run([&] { wait_for(device_, segments_[messages_[message].segment].sent); });
    }
    std::copy_n(area, count, rows);
  });
}

void Program::give(std::uint32_t message, const float* rows) {
  pass_message(message, PI_RECEIVE, [&](float* area, std::size_t count) {
    require_in_time();
    std::copy_n(rows, count, area);
    if (step_->counters) return raise_signal(space_.signals->given, message + 1);
    device_.run([&] { launch_what_can_start(); });
  });
}

void Program::await_counter(std::uint32_t message) const {
  Patience patience(device_);
  bool recorded = false;
  while (read_signal(space_.signals->sent) <= message) {
    require_in_time();
    // The device is so late that it may have faulted, which only the driver can tell. No kernel is waiting for us,
    // and if one starts to while the driver blocks, it gives up in the end.
    if (patience.waited() > std::min(kAwaitLimit, device_.timeout() / 2)) {
      device_.run([&] {
        if (!std::exchange(recorded, true)) driver::record(stream_.get(), done_.get());
        driver::has_happened(done_.get());
      });
    }
    patience.rest();
  }
}

void Program::require_in_time() const {
  if (read_signal(space_.signals->timed_out) == 0) return;
  throw Failure(PI_AGAIN, "the GPU gave up waiting for the CPU's part of a layer; submit the step again");
}

void Program::wait(pi_work& work) {
  if (!step_) refuse("there is no step to wait for");
  const Step step = *std::exchange(step_, std::nullopt);
  const bool is_whole = step.passed == messages_.size() && !step.failure;
  if (!is_whole) raise_signal(space_.signals->abandoned, 1);
  count_fixed_work(space_, *step.batch, work);
  if (is_whole && !step.counters) {
    device_.run([&] { wait_for(device_, done_); });
  } else {
    stream_.finish();
  }
  host_was_late_ = read_signal(space_.signals->timed_out) != 0;
  require_in_time();
  if (step.failure) throw Failure(*step.failure);
  if (!is_whole) {
    work.bytes_read = work.neurons_offered = 0;
    return;
  }
  const Tally& tally = space_.signals->tally;
  work.bytes_read += tally.bytes_read;
  work.neurons_computed = tally.neurons_computed;
  work.neurons_fired = tally.neurons_fired;
  work.audit_found = tally.audit_found;
  work.audit_missed = tally.audit_missed;
  if (space_.result == 0) return;
  const std::size_t count = std::size_t{step.batch->output_count} * space_.buffers[space_.result].width;
  std::copy_n(reinterpret_cast<const float*>(space_.returned), count, step.batch->results);
}

void Program::move_activations_to(std::uint32_t* counts) {
  const std::size_t bytes = space_.activation_count * sizeof *counts;
  if (bytes == 0) return;
  stream_.complete([&] {
    driver::download(stream_.get(), space_.returned, space_.activations, bytes);
    driver::clear(stream_.get(), space_.activations, bytes);
  });
  for (std::size_t i = 0; i < space_.ops.size(); ++i) {
    if (!has_counters(space_.ops[i])) continue;
    const pi_feed_forward& network = space_.ops[i].feed_forward;
    const Tensor& up = space_.weights[network.up.weight];
    const std::uint32_t* own = reinterpret_cast<const std::uint32_t*>(space_.returned) + space_.offsets[i];
    for (std::size_t place = 0; place < up.kept; ++place) {
      counts[network.first_counter + (up.picks != nullptr ? up.picks[place] : place)] += own[place];
    }
  }
}

}  // namespace powerinfer::gpu
