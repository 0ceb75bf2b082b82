#pragma once

#include "tests/conformance/script.hpp"
#include "tests/engine/reference/estimates.hpp"

namespace powerinfer::testing {

// The two are equal unless a gate or a score is within its rounding error of the threshold.
struct Count {
  std::uint64_t least = 0;
  std::uint64_t most = 0;

  void add(std::uint64_t amount) { least += amount, most += amount; }
  void add(const Count& other) { least += other.least, most += other.most; }
  void add_if_nonzero(const Estimate& item) { least += item.is_surely_nonzero(), most += item.may_be_nonzero(); }
  bool allows(std::uint64_t count) const { return least <= count && count <= most; }
};

using Rows = std::vector<Estimates>;

struct Expected {
  Rows results;
  std::map<std::uint32_t, Rows> sent;  // by message
  Count bytes_read, neurons_offered, neurons_computed, neurons_fired, audit_found, audit_missed;
};

// Runs a script in double, one plain operation after another.
class Oracle {
 public:
  explicit Oracle(const Script& script) : activations(script.counters), script_(script) {}

  Expected run(const Step& step);
  // In the order of cache_read. Positions that no token has reached are NaN.
  Estimates& page(std::uint32_t number, std::uint32_t layer);

  std::vector<Count> activations;

 private:
  Estimates row_of(const pi_op& op, const Step& step, const pi_token& token, std::size_t row);
  Estimates attend(const pi_op& op, const Indices& pages, std::uint32_t position, std::size_t row);
  Rows feed_forward(const pi_op& op, const Step& step, Expected& expected);
  Rows experts(const pi_op& op, Expected& expected);
  Count bytes_read_by(const pi_op& op, const Step& step) const;

  const Script& script_;
  std::map<pi_id, Rows> buffers_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Estimates> pages_;
};

}  // namespace powerinfer::testing
