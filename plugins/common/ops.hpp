#pragma once

#include <powerinfer_backend.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "plugins/common/failure.hpp"
#include "plugins/common/op_kinds.hpp"

namespace powerinfer {

inline bool is_known(const pi_routing& routing) {
  return routing.shares <= PI_SIGMOID_OF_CHOSEN && routing.experts <= PI_MAX_EXPERTS && routing.chosen != 0 &&
         routing.chosen <= std::min<std::uint32_t>(routing.experts, PI_MAX_CHOSEN);
}

inline bool is_known(const pi_op& op) {
  if (op.kind == PI_PROJECT) return op.project.activation <= PI_CLAMPED_PLUS_ONE;
  if (is_network(op)) {
    const pi_feed_forward& network = op.feed_forward;
    return std::max(network.gate_activation, network.up_activation) <= PI_CLAMPED_PLUS_ONE &&
           (op.kind != PI_EXPERTS || is_known(network.routing));
  }
  return op.kind >= PI_EMBED_TOKEN && op.kind <= PI_SCALE;
}

// A program's operations. A newer daemon may ask for more than the plugins of this release can do.
inline std::vector<pi_op> known_ops(const pi_program_spec& spec, const std::string& plugin) {
  std::vector<pi_op> ops(spec.ops, spec.ops + spec.op_count);
  if (std::all_of(ops.begin(), ops.end(), [](const pi_op& op) { return is_known(op); })) return ops;
  throw Failure(PI_UNSUPPORTED, "the model needs an operation that the " + plugin +
                                    " plugin lacks; install the plugin from the same release as the daemon");
}

inline std::uint32_t rows_of(const pi_op& op, const pi_batch& batch) {
  return op.outputs_only != 0 ? batch.output_count : batch.token_count;
}

inline bool ends_its_sequence(const pi_batch& batch, std::uint32_t token) {
  return token + 1 == batch.token_count || batch.tokens[token + 1].sequence != batch.tokens[token].sequence;
}

// A position that several of a sequence's tokens see counts once.
inline std::uint64_t positions_seen(const pi_batch& batch, const pi_attend& attend) {
  std::uint64_t positions = 0;
  for (std::uint32_t i = 0; i < batch.token_count; ++i) {
    const std::uint64_t length = batch.tokens[i].position + std::uint64_t{1};
    if (i != 0 && !ends_its_sequence(batch, i - 1)) {
      ++positions;
    } else {
      positions += attend.window != 0 && attend.window < length ? attend.window : length;
    }
  }
  return positions;
}

}  // namespace powerinfer
