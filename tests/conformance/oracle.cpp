#include "tests/conformance/oracle.hpp"

#include <algorithm>
#include <utility>

#include "tests/conformance/samples.hpp"

namespace powerinfer::testing {
namespace {

// 1, 0, or either.
Estimate selection_by(const Estimate& score, double threshold) {
  if (score.value - score.error >= threshold) return {1, 0};
  return score.value + score.error < threshold ? Estimate{0, 0} : Estimate{0.5, 0.5};
}

Estimates floored(Estimates x, std::span<const float> floors) {
  for (std::size_t i = 0; i < floors.size(); ++i) {
    const double size = std::abs(x[i].value);
    if (size + x[i].error < floors[i]) {
      x[i] = {};
    } else if (size - x[i].error < floors[i]) {
      x[i].error += size;
    }
  }
  return x;
}

void count_audit(const Estimates& own, const Estimates& selection, const Estimates& factors, Expected& expected) {
  Estimates others = selection;
  for (std::size_t i = 0; i < own.size(); ++i) others[i].value = own[i].value - selection[i].value;
  for (const Estimate& item : multiplied(selection, factors)) expected.audit_found.add_if_nonzero(item);
  for (const Estimate& item : multiplied(others, factors)) expected.audit_missed.add_if_nonzero(item);
}

// Ascending.
Indices chosen_by(const Estimates& scores, std::size_t count) {
  Indices order = first_indices(scores.size());
  std::ranges::sort(order, {}, [&](std::uint32_t expert) { return std::pair(-scores[expert].value, expert); });
  order.resize(count);
  std::ranges::sort(order);
  return order;
}

std::uint32_t first_seen_at(std::uint32_t position, const pi_attend& op) {
  return op.window == 0 ? 0 : position + 1 - std::min(op.window, position + 1);
}

// For how many tokens each row of a matrix was needed.
class NeededRows {
 public:
  explicit NeededRows(std::size_t rows) : uses_(rows) {}

  void add(const Estimates& factors, std::size_t first = 0) {
    for (std::size_t i = 0; i < factors.size(); ++i) uses_[first + i].add_if_nonzero(factors[i]);
  }
  void count_bytes(const StoredMatrix& matrix, Count& bytes) const {
    for (const Count& uses : uses_) {
      bytes.least += uses.least != 0 ? matrix.row_bytes() : 0;
      bytes.most += uses.most != 0 ? matrix.row_bytes() : 0;
    }
  }

 private:
  std::vector<Count> uses_;
};

}  // namespace

Expected Oracle::run(const Step& step) {
  Expected expected;
  for (const pi_op& op : script_.ops) {
    const std::vector<pi_token> tokens = step.rows_of(op);
    if (!tokens.empty()) expected.bytes_read.add(bytes_read_by(op, step));
    if (op.kind == PI_SEND) {
      expected.sent[op.message.number] = buffers_[op.inputs[0]];
    } else if (op.kind == PI_FEED_FORWARD) {
      buffers_[op.result] = feed_forward(op, step, expected);
    } else if (op.kind == PI_EXPERTS) {
      buffers_[op.result] = experts(op, expected);
    } else {
      Rows& rows = buffers_[op.result] = {};
      for (const pi_token& token : tokens) rows.push_back(row_of(op, step, token, rows.size()));
    }
  }
  expected.results = buffers_[script_.ops.back().result];
  return expected;
}

Estimates& Oracle::page(std::uint32_t number, std::uint32_t layer) {
  const pi_cache_spec& cache = script_.cache.value();
  const std::size_t size = std::size_t{2} * PI_PAGE_TOKENS * cache.kv_heads * cache.head_size;
  return pages_.try_emplace({number, layer}, size, Estimate{NAN}).first->second;
}

Estimates Oracle::row_of(const pi_op& op, const Step& step, const pi_token& token, std::size_t row) {
  const auto input = [&](std::size_t which) -> const Estimates& { return buffers_[op.inputs[which]][row]; };
  const auto vector = [&](pi_id id) -> std::span<const float> { return script_.matrix(id).values; };
  switch (op.kind) {
    case PI_EMBED_TOKEN:
    case PI_EMBED_POSITION: {
      const StoredMatrix& table = script_.matrix(op.embed.table);
      Estimates values = exactly(table.row(op.kind == PI_EMBED_TOKEN ? token.id : token.position + op.embed.offset));
      for (Estimate& item : values) item.error = table.reach * 0x1p-23;
      return values;
    }
    case PI_RMS_NORM:
    case PI_LAYER_NORM:
      return normalized(input(0), op.kind == PI_LAYER_NORM, op.norm.epsilon, vector(op.norm.weight),
                        vector(op.norm.bias));
    case PI_PROJECT: {
      Estimates y = activated(times(script_.matrix(op.project.linear.weight), input(0), vector(op.project.linear.bias)),
                              static_cast<pi_activation>(op.project.activation));
      for (Estimate& item : y) item = soft_capped(item, op.project.soft_cap);
      return y;
    }
    case PI_SCALE: {
      const Estimates y = multiplied(input(0), Estimates(input(0).size(), {op.scale.factor}));
      return op.inputs[1] == 0 ? y : multiplied(y, Estimates(y.size(), input(1)[0]));
    }
    case PI_ROTATE:
      return rotated(input(0), op.rotate, vector(op.rotate.frequencies), token.position);
    case PI_ATTEND:
      return attend(op, step.page_tables[token.sequence], token.position, row);
    case PI_ADD:
      return added(input(0), input(1));
    case PI_KEEP_OUTPUTS:
      return buffers_[op.inputs[0]][step.outputs[row]];
    default:
      return exactly(script_.answers.at(op.message.number).row(token.id));
  }
}

Estimates Oracle::attend(const pi_op& op, const Indices& pages, std::uint32_t position, std::size_t row) {
  const pi_cache_spec& cache = script_.cache.value();
  const std::size_t width = cache.kv_heads * cache.head_size;
  std::vector<Estimate*> slots;
  for (std::size_t seen = first_seen_at(position, op.attend); seen <= position; ++seen) {
    slots.push_back(&page(pages[seen / PI_PAGE_TOKENS], op.attend.layer)[seen % PI_PAGE_TOKENS * width]);
  }
  const auto rounded = cache.quantized != 0 ? rounded_to_q8_0 : rounded_to_halves;
  std::ranges::copy(rounded(buffers_[op.inputs[1]][row]), slots.back());
  std::ranges::copy(rounded(buffers_[op.inputs[2]][row]), slots.back() + PI_PAGE_TOKENS * width);
  Estimates result;
  for (std::size_t head = 0; head < op.attend.heads; ++head) {
    std::vector<const Estimate*> keys, values;
    for (const Estimate* slot : slots) {
      keys.push_back(slot + head / (op.attend.heads / cache.kv_heads) * cache.head_size);
      values.push_back(keys.back() + PI_PAGE_TOKENS * width);
    }
    const auto query = std::span(buffers_[op.inputs[0]][row]).subspan(head * cache.head_size, cache.head_size);
    std::optional<double> sink;
    if (op.attend.sinks != 0) sink = script_.matrix(op.attend.sinks).values[head];
    std::ranges::copy(attended(query, keys, values, op.attend, sink), std::back_inserter(result));
  }
  return result;
}

Rows Oracle::feed_forward(const pi_op& op, const Step& step, Expected& expected) {
  const pi_feed_forward& network = op.feed_forward;
  const StoredMatrix& gate = script_.matrix(network.gate.weight);
  const StoredMatrix& up = script_.matrix(network.up.weight);
  const StoredMatrix& down = script_.matrix(network.down.weight);
  const Indices& picks = script_.picks(network.up.weight);
  const bool has_scores = op.inputs[1] != 0;
  const bool skips = has_scores || (network.neuron_major != 0 && network.skip_nothing == 0);
  Estimates own(up.rows, {picks.empty() ? 1.0 : 0.0});
  for (const std::uint32_t pick : picks) own[pick].value = 1;

  NeededRows gate_rows(up.rows), up_rows(up.rows), down_rows(down.rows);
  Rows results;
  for (const Estimates& x : buffers_[op.inputs[0]]) {
    const auto factors = [&](const pi_linear& linear, std::uint32_t activation) {
      return activated(times(script_.matrix(linear.weight), x, script_.matrix(linear.bias).values),
                       static_cast<pi_activation>(activation), network.activation_threshold);
    };
    Estimates yields = own;
    for (std::size_t i = 0; i < up.rows; ++i) {
      expected.neurons_offered.add_if_nonzero(own[i]);
      if (has_scores && own[i].value != 0) {
        yields[i] = selection_by(buffers_[op.inputs[1]][results.size()][i], network.score_threshold);
      }
      expected.neurons_computed.add_if_nonzero(yields[i]);
    }
    const Estimates ups = factors(network.up, network.up_activation);
    const Estimates gates = gate.rows != 0 ? factors(network.gate, network.gate_activation) : Estimates{};
    if (has_scores && step.audited_counter == network.first_counter &&
        results.size() + step.audited_rows >= buffers_[op.inputs[0]].size()) {
      count_audit(own, yields, gate.rows != 0 ? gates : ups, expected);
    }
    if (gate.rows != 0) {
      gate_rows.add(yields);
      yields = multiplied(yields, floored(gates, script_.matrix(network.gate_floors).values));
    }
    up_rows.add(skips ? yields : own);
    yields = floored(multiplied(yields, ups), script_.matrix(network.yield_floors).values);
    for (std::size_t i = 0; i < up.rows; ++i) {
      expected.neurons_fired.add_if_nonzero(skips ? yields[i] : own[i]);
      if (skips) activations[network.first_counter + i].add_if_nonzero(yields[i]);
    }
    const std::span<const float> bias = script_.matrix(network.down.bias).values;
    if (network.neuron_major != 0) {
      down_rows.add(network.skip_nothing != 0 ? own : yields);
      results.push_back(sum_of_rows(down, yields, bias));
    } else {
      down_rows.add(Estimates(down.rows, {1}));
      results.push_back(times(down, yields, bias));
    }
  }
  gate_rows.count_bytes(gate, expected.bytes_read);
  up_rows.count_bytes(up, expected.bytes_read);
  down_rows.count_bytes(down, expected.bytes_read);
  return results;
}

Rows Oracle::experts(const pi_op& op, Expected& expected) {
  const pi_feed_forward& network = op.feed_forward;
  const pi_routing& routing = network.routing;
  const StoredMatrix& gate = script_.matrix(network.gate.weight);
  const StoredMatrix& up = script_.matrix(network.up.weight);
  const StoredMatrix& down = script_.matrix(network.down.weight);
  const std::size_t neurons = up.rows / routing.experts;
  const std::size_t width = down.rows / routing.experts;
  const Indices& picks = script_.picks(network.up.weight);
  const bool may_skip = network.gate_activation == PI_RELU || network.gate_activation == PI_RELU_SQUARED;

  NeededRows gate_rows(up.rows), up_rows(up.rows), down_rows(down.rows);
  Rows results;
  for (const Estimates& x : buffers_[op.inputs[0]]) {
    const Estimates& scores = buffers_[op.inputs[1]][results.size()];
    const Indices chosen = chosen_by(scores, routing.chosen);
    const Estimates shares = shares_of(scores, chosen, static_cast<pi_shares>(routing.shares));
    expected.neurons_offered.add((picks.empty() ? routing.experts : picks.size()) * neurons);
    Estimates sum(width);
    for (const std::uint32_t expert : chosen) {
      if (!picks.empty() && !std::ranges::binary_search(picks, expert)) continue;
      const auto apply = [&](const pi_linear& linear, const Estimates& input, std::size_t rows,
                             std::uint32_t function) {
        return activated(
            times(script_.matrix(linear.weight), input, script_.matrix(linear.bias).values, expert * rows, rows),
            static_cast<pi_activation>(function), network.activation_threshold);
      };
      const Estimates gates = apply(network.gate, x, neurons, network.gate_activation);
      const Estimates yields = multiplied(gates, apply(network.up, x, neurons, network.up_activation));
      sum = added(sum, multiplied(apply(network.down, yields, width, PI_IDENTITY), Estimates(width, shares[expert])));

      Estimates needs_up(neurons, {1});
      for (std::size_t i = 0; may_skip && i < neurons; ++i) needs_up[i].error = gates[i].is_surely_nonzero() ? 0 : 1;
      gate_rows.add(Estimates(neurons, {1}), expert * neurons);
      up_rows.add(needs_up, expert * neurons);
      down_rows.add(Estimates(width, {1}), expert * width);
      expected.neurons_computed.add(neurons);
      expected.neurons_fired.add(neurons);
      activations[network.first_counter + expert].add(1);
    }
    results.push_back(sum);
  }
  gate_rows.count_bytes(gate, expected.bytes_read);
  up_rows.count_bytes(up, expected.bytes_read);
  down_rows.count_bytes(down, expected.bytes_read);
  return results;
}

// Vectors are not counted, and networks count their own.
Count Oracle::bytes_read_by(const pi_op& op, const Step& step) const {
  Count bytes;
  if (op.kind == PI_PROJECT) bytes.add(script_.matrix(op.project.linear.weight).bytes.size());
  if (op.kind == PI_EMBED_TOKEN || op.kind == PI_EMBED_POSITION) {
    bytes.add(step.tokens.size() * script_.matrix(op.embed.table).row_bytes());
  }
  if (op.kind != PI_ATTEND) return bytes;
  const std::uint64_t each =
      2 * pi_row_data_bytes(script_.cache->quantized != 0 ? PI_Q8_0 : PI_F16, script_.widths[op.inputs[1]]);
  for (std::size_t i = 0; i < step.tokens.size(); ++i) {
    const pi_token& token = step.tokens[i];
    bytes.add(each);
    if (i != 0 && step.tokens[i - 1].sequence == token.sequence) continue;
    // The page on which a window begins may be read whole.
    const std::uint32_t first = first_seen_at(token.position, op.attend);
    bytes.add(each * (token.position - first));
    bytes.most += each * (first % PI_PAGE_TOKENS);
  }
  return bytes;
}

}  // namespace powerinfer::testing
