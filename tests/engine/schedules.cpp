#include "tests/engine/schedules.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "tests/engine/reference/matrices.hpp"

namespace powerinfer::testing {
namespace {

class ScheduledRun {
 public:
  struct Row {
    std::size_t text;
    std::size_t position;
  };

  ScheduledRun(const Graph& graph, const Device& device, const Schedule& schedule, const std::vector<Tokens>& texts)
      : schedule_(schedule), texts_(texts), engine_(graph, device, schedule.batch_size), unfinished_(texts.size()) {
    std::iota(unfinished_.begin(), unfinished_.end(), 0);
    while (sequences_.size() < texts.size()) sequences_.emplace_back(engine_.pages());
    while (strangers_.size() < 3) strangers_.emplace_back(engine_.pages());
  }

  bool is_finished() const { return unfinished_.empty(); }
  bool had_pages_out_of_order() const { return had_pages_out_of_order_; }

  // Says what each row of `logits` belongs to.
  std::vector<Row> step(std::span<float> logits) {
    if (schedule_.uneven) scatter_pages();
    std::shuffle(unfinished_.begin(), unfinished_.end(), random_);
    std::vector<Chunk> chunks;
    std::vector<Row> rows;
    std::size_t room = schedule_.batch_size;
    for (const std::size_t text : unfinished_) {
      if (room == 0 || chunks.size() == schedule_.sequences_per_step) break;
      const std::size_t first = sequences_[text].length();
      const std::size_t count = std::min(chunk_size(room), texts_[text].size() - first);
      const Logits wanted = schedule_.all_logits ? Logits::kAll : static_cast<Logits>(random_() % 3);
      chunks.push_back({sequences_[text], std::span(texts_[text]).subspan(first, count), wanted});
      const std::size_t outputs = wanted == Logits::kAll ? count : wanted == Logits::kLast ? 1 : 0;
      for (std::size_t i = count - outputs; i < count; ++i) rows.push_back({text, first + i});
      room -= count;
    }
    engine_.step(chunks, logits);
    free_finished_sequences();
    return rows;
  }

 private:
  // Single tokens and short chunks come up as often as long ones.
  std::size_t chunk_size(std::size_t room) {
    if (!schedule_.uneven) return room;
    const std::size_t most = std::max<std::size_t>(1, room >> random_() % 6);
    return 1 + random_() % most;
  }

  void scatter_pages() {
    Sequence& stranger = strangers_[random_() % strangers_.size()];
    if (random_() % 3 == 0) return stranger.clear();
    stranger.extend(PI_PAGE_TOKENS);
  }

  void free_finished_sequences() {
    std::erase_if(unfinished_, [&](std::size_t text) {
      Sequence& sequence = sequences_[text];
      if (sequence.length() < texts_[text].size()) return false;
      had_pages_out_of_order_ = had_pages_out_of_order_ || !std::ranges::is_sorted(sequence.pages());
      sequence.clear();
      return true;
    });
  }

  const Schedule& schedule_;
  const std::vector<Tokens>& texts_;
  Engine engine_;
  std::deque<Sequence> sequences_;
  std::deque<Sequence> strangers_;
  std::vector<std::size_t> unfinished_;
  Random random_{schedule_.threads};
  bool had_pages_out_of_order_ = false;
};

}  // namespace

::testing::AssertionResult gives_the_same_bits(const Graph& graph, const Device& device, const Schedule& schedule,
                                               const std::vector<Tokens>& texts,
                                               const std::vector<std::vector<float>>& expected) {
  const std::size_t vocabulary = graph.dimensions.vocabulary;
  std::vector<float> logits(schedule.batch_size * vocabulary);
  ScheduledRun run(graph, device, schedule, texts);
  while (!run.is_finished()) {
    const float* row = logits.data();
    for (const auto [text, position] : run.step(logits)) {
      const float* wanted = &expected[text][position * vocabulary];
      if (std::memcmp(row, wanted, vocabulary * sizeof(float)) != 0) {
        return ::testing::AssertionFailure()
               << "with " << schedule.threads << " threads and steps of " << schedule.batch_size << ", text " << text
               << " is off by " << largest_difference({row, vocabulary}, {wanted, vocabulary}) << " at " << position;
      }
      row += vocabulary;
    }
  }
  if (schedule.uneven && !run.had_pages_out_of_order()) return ::testing::AssertionFailure() << "no page was scattered";
  return ::testing::AssertionSuccess();
}

}  // namespace powerinfer::testing
