#include "tests/conformance/trial.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "daemon/prepare/quantize.hpp"
#include "plugins/common/op_kinds.hpp"

namespace powerinfer::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// Rows in host memory, with a margin that shows a write past their end.
class GuardedRows {
 public:
  explicit GuardedRows(std::size_t count) : values_(count, NAN) { values_.resize(count + kMargin, kUntouched); }

  float* data() { return values_.data(); }
  std::vector<float> checked() const {
    EXPECT_EQ(std::count(values_.end() - kMargin, values_.end(), kUntouched), kMargin) << "wrote past the last row";
    return {values_.begin(), values_.end() - kMargin};
  }

 private:
  static constexpr std::ptrdiff_t kMargin = 64;
  static constexpr float kUntouched = -12345;
  std::vector<float> values_;
};

// Plays the other half of a split model.
struct OtherDevice {
  const pi_op& op_of(std::uint32_t message) const {
    return *std::ranges::find_if(script.ops,
                                 [&](const pi_op& op) { return is_message(op) && op.message.number == message; });
  }
  std::size_t size_of(const pi_op& send) const { return step.rows_of(send).size() * script.widths[send.inputs[0]]; }
  std::vector<float> answer_to(const pi_op& receive) const {
    std::vector<float> rows;
    for (const pi_token& token : step.rows_of(receive)) {
      std::ranges::copy(script.answers.at(receive.message.number).row(token.id), std::back_inserter(rows));
    }
    return rows;
  }

  // For a program on the host.
  pi_peer as_peer() {
    const auto take = [](void* context, std::uint32_t message, float* rows, pi_text*) {
      const auto& self = *static_cast<OtherDevice*>(context);
      std::ranges::copy(self.answer_to(self.op_of(message)), rows);
      return PI_OK;
    };
    const auto give = [](void* context, std::uint32_t message, const float* rows, pi_text*) {
      auto& self = *static_cast<OtherDevice*>(context);
      self.sent[message].assign(rows, rows + self.size_of(self.op_of(message)));
      return PI_OK;
    };
    return {this, take, give};
  }

  void exchange(const Device& device, pi_program& program, const pi_op& op) {
    if (op.kind == PI_RECEIVE) return device.give_message(program, op.message.number, answer_to(op).data());
    GuardedRows rows(size_of(op));
    device.take_message(program, op.message.number, rows.data());
    sent[op.message.number] = rows.checked();
  }

  const Script& script;
  const Step& step;
  std::map<std::uint32_t, std::vector<float>> sent;
};

std::uint64_t program_allowance(const Script& script, std::uint32_t max_tokens) {
  pi_program_size size{.max_tokens = max_tokens,
                       .buffer_count = script.widths.size(),
                       .counters = script.counters,
                       .pages = script.cache ? script.cache->pages : 0};
  for (const std::uint32_t width : script.widths) size.buffer_values += width;
  for (const pi_op& op : script.ops) {
    if (op.kind == PI_EXPERTS) size.chosen = std::max<std::uint64_t>(size.chosen, op.feed_forward.routing.chosen);
    for (const pi_id input : op.inputs) size.widest = std::max<std::uint64_t>(size.widest, script.widths[input]);
    if (op.kind == PI_FEED_FORWARD)
      size.widest = std::max<std::uint64_t>(size.widest, script.matrix(op.feed_forward.up.weight).rows);
    if (op.kind == PI_EXPERTS) {
      const pi_routing& routing = op.feed_forward.routing;
      for (const pi_id stack : {op.feed_forward.up.weight, op.feed_forward.down.weight}) {
        size.widest =
            std::max<std::uint64_t>(size.widest, script.matrix(stack).rows / routing.experts * routing.chosen);
      }
    }
    if (op.kind == PI_ATTEND) size.attention = script.widths[op.result] + 2 * op.attend.heads;
  }
  return pi_program_allowance(&size);
}

std::string first_wrong_row(std::span<const float> actual, const Rows& expected) {
  for (std::size_t row = 0; row < expected.size(); ++row) {
    const std::size_t width = expected[row].size();
    const std::string outlier = first_outlier(actual.subspan(row * width, width), expected[row]);
    if (!outlier.empty()) return fmt::format("row {} of {}: {}", row, expected.size(), outlier);
  }
  return "";
}

}  // namespace

template <class Make>
auto Trial::within_allowance(const char* what, std::uint64_t allowance, const Make& make) const {
  const pi_device_info before = device_.info();
  auto made = make();
  EXPECT_LE(device_.info().used_bytes - before.used_bytes,
            pi_round_up(allowance, std::max<std::uint64_t>(before.allocation_grain, 1)))
      << what << " took more than its allowance";
  return made;
}

Trial::Trial(const Device& device, Script script, std::uint32_t max_tokens, const pi_weights* base)
    : device_(device), script_(std::move(script)), oracle_(script_) {
  const std::uint64_t used_before = device.info().used_bytes;
  std::uint64_t tensor_bytes = 0;
  for (const pi_tensor& tensor : script_.tensors) tensor_bytes += pi_tensor_allowance(&tensor);
  weights_ = within_allowance("pi_weights", tensor_bytes, [&] { return device.load_weights(script_.tensors, base); });
  if (script_.cache) {
    const pi_cache_spec& spec = *script_.cache;
    cache_ = within_allowance("pi_cache", pi_page_allowance(&spec) * spec.layers * spec.pages, [&] {
      auto cache = device.create_cache(spec);
      const std::vector<std::uint16_t> garbage = garbage_page();
      for (std::uint32_t page = 0; page < spec.pages; ++page) {
        device.commit_page(*cache, page);
        for (std::uint32_t layer = 0; layer < spec.layers; ++layer)
          device.write_page(*cache, page, layer, garbage.data());
      }
      return cache;
    });
  }
  // These are gone before the first step, as a plugin may not keep them.
  const std::vector<pi_op> ops = script_.ops;
  const Indices widths = script_.widths;
  const pi_program_spec spec{.struct_size = sizeof spec,
                             .ops = ops.data(),
                             .buffer_widths = widths.data(),
                             .op_count = static_cast<std::uint32_t>(ops.size()),
                             .buffer_count = static_cast<std::uint32_t>(widths.size()),
                             .max_tokens = max_tokens,
                             .result = ops.back().result};
  program_ = within_allowance("pi_program", program_allowance(script_, max_tokens),
                              [&] { return device.create_program(*weights_, cache_.get(), spec); });
  if (base == nullptr) {
    EXPECT_EQ(memory(), device.info().used_bytes - used_before) << "program_memory is wrong";
  }
}

// NaN, both infinities and the largest number, in turn.
std::vector<std::uint16_t> Trial::garbage_page() const {
  constexpr std::array<std::uint16_t, 5> kGarbage{0xFFFF, 0x7C00, 0x7BFF, 0xFC00, 0x7E00};
  std::vector<std::uint16_t> halves(
      bytes_of(cache_type(), PI_PAGE_TOKENS * script_.cache->kv_heads * script_.cache->head_size));
  for (std::size_t i = 0; i < halves.size(); ++i) halves[i] = kGarbage[i % kGarbage.size()];
  return halves;
}

void Trial::prefill(Random& random, const Indices& pages, std::size_t end, std::size_t begin) {
  const std::size_t width = script_.cache->kv_heads * script_.cache->head_size;
  for (std::size_t first = begin / PI_PAGE_TOKENS * PI_PAGE_TOKENS; first < end; first += PI_PAGE_TOKENS) {
    const std::size_t skipped = std::max(begin, first) - first;
    const std::size_t count = std::min<std::size_t>(PI_PAGE_TOKENS, end - first) - skipped;
    for (std::uint32_t layer = 0; count != 0 && layer < script_.cache->layers; ++layer) {
      std::vector<std::uint16_t> halves = garbage_page();
      Estimates& expected = oracle_.page(pages[first / PI_PAGE_TOKENS], layer);
      std::ranges::fill(expected, Estimate{NAN});
      for (const std::size_t row : {skipped, PI_PAGE_TOKENS + skipped}) {
        const StoredMatrix rows = StoredMatrix::of(cache_type(), count, random_floats(random, count * width, 1));
        std::memcpy(&halves[row * rows.row_bytes() / 2], rows.bytes.data(), rows.bytes.size());
        std::ranges::copy(exactly(rows.values), &expected[row * width]);
      }
      device_.write_page(*cache_, pages[first / PI_PAGE_TOKENS], layer, halves.data());
    }
  }
}

Computed Trial::run_once(const Step& step, const Hook& before_message) {
  std::vector<const std::uint32_t*> page_tables;
  page_tables.reserve(step.page_tables.size());
  for (const Indices& table : step.page_tables) page_tables.push_back(table.data());
  GuardedRows results(step.outputs.size() * script_.widths[script_.ops.back().result]);
  OtherDevice other{script_, step};
  const pi_peer peer = other.as_peer();
  const pi_batch batch{.struct_size = sizeof batch,
                       .tokens = step.tokens.data(),
                       .page_tables = page_tables.data(),
                       .outputs = step.outputs.data(),
                       .results = results.data(),
                       .token_count = static_cast<std::uint32_t>(step.tokens.size()),
                       .sequence_count = static_cast<std::uint32_t>(page_tables.size()),
                       .output_count = static_cast<std::uint32_t>(step.outputs.size()),
                       .peer = has_own_memory() ? nullptr : &peer,
                       .audited_counter = step.audited_counter,
                       .audited_rows = step.audited_rows,
                       .settle = step.settle};
  device_.submit(*program_, batch);
  try {
    for (const pi_op& op : script_.ops) {
      if (!has_own_memory() || !is_message(op)) continue;
      if (before_message) before_message(op.message.number);
      other.exchange(device_, *program_, op);
    }
  } catch (...) {
    try {
      device_.wait(*program_);
    } catch (const Error&) {
      // What ended the step is the better report.
    }
    throw;
  }
  const pi_work work = device_.wait(*program_);
  return {results.checked(), std::move(other.sent), work};
}

Computed Trial::run(const Step& step, const Hook& before_message) {
  for (int attempt = 1;; ++attempt) {
    try {
      return within_allowance("a step", 0, [&] { return run_once(step, before_message); });
    } catch (const StepGivenUp&) {
      if (attempt == 3) throw;
    }
  }
}

AssertionResult Trial::agrees(const Computed& computed, const Step& step) {
  const Expected expected = oracle_.run(step);
  for (const auto& [message, rows] : expected.sent) {
    const std::string wrong = first_wrong_row(computed.sent.at(message), rows);
    if (!wrong.empty()) return AssertionFailure() << "message " << message << ", " << wrong;
  }
  const std::string wrong = first_wrong_row(computed.results, expected.results);
  if (!wrong.empty()) return AssertionFailure() << wrong;
  const pi_work& work = computed.work;
  for (const auto& [name, actual, count] : {std::tuple{"bytes_read", work.bytes_read, expected.bytes_read},
                                            {"neurons_offered", work.neurons_offered, expected.neurons_offered},
                                            {"neurons_computed", work.neurons_computed, expected.neurons_computed},
                                            {"neurons_fired", work.neurons_fired, expected.neurons_fired},
                                            {"audit_found", work.audit_found, expected.audit_found},
                                            {"audit_missed", work.audit_missed, expected.audit_missed}}) {
    if (count.allows(actual)) continue;
    return AssertionFailure() << fmt::format("{} is {}, not {} to {}", name, actual, count.least, count.most);
  }
  return AssertionSuccess();
}

AssertionResult Trial::counted_activations() {
  constexpr std::uint32_t kEarlier = 1000;
  Indices counts(script_.counters, kEarlier);
  device_.add_activations(*program_, counts.data());
  const std::vector<Count> expected = std::exchange(oracle_.activations, std::vector<Count>(counts.size()));
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (expected[i].allows(counts[i] - kEarlier)) continue;
    return AssertionFailure() << fmt::format("counter {} went from {} to {}, but should rise by {} to {}", i, kEarlier,
                                             counts[i], expected[i].least, expected[i].most);
  }
  return AssertionSuccess();
}

AssertionResult Trial::holds_right_pages() {
  for (std::uint32_t page = 0; page < script_.cache->pages; ++page) {
    for (std::uint32_t layer = 0; layer < script_.cache->layers; ++layer) {
      const Estimates& expected = oracle_.page(page, layer);
      std::vector<std::uint16_t> halves = garbage_page();
      device_.read_page(*cache_, page, layer, halves.data());
      std::vector<float> values(expected.size());
      decode_row(cache_type(), std::as_bytes(std::span(halves)), values);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const float value = values[i];
        if (std::isnan(expected[i].value) || std::abs(value - expected[i].value) <= expected[i].error) continue;
        return AssertionFailure() << fmt::format("page {}, layer {}: value {} is {}, not {} +/- {}", page, layer, i,
                                                 value, expected[i].value, expected[i].error);
      }
    }
  }
  return AssertionSuccess();
}

}  // namespace powerinfer::testing
