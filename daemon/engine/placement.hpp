#pragma once

#include <powerinfer_backend.h>

#include <array>
#include <cstdint>
#include <vector>

#include "plugins/common/op_kinds.hpp"

namespace powerinfer {

enum Side : std::size_t { kHost, kDevice };
constexpr std::array<Side, 2> kSides{kHost, kDevice};

// Whether a token reads only some of this network's units, which are its experts or else its neurons. Any of those can
// be on either side.
inline bool is_sparse_network(const pi_op& op) {
  return op.kind == PI_EXPERTS || (op.kind == PI_FEED_FORWARD && op.feed_forward.neuron_major != 0);
}

// Whether a placement chooses this operation's side. The others are light, and go where their result is read.
inline bool is_placed(const pi_op& op) {
  return op.kind == PI_EMBED_TOKEN || op.kind == PI_EMBED_POSITION || op.kind == PI_PROJECT || op.kind == PI_ATTEND ||
         is_network(op);
}

// Which parts of a graph a GPU runs. The host runs the rest. Left empty, it puts everything on the host.
struct Placement {
  // Each has an entry for every operation of the graph, or none at all.
  std::vector<bool> on_device;
  // Of a network that is not on the device whole: some of its units that are, ascending. Unless it is sparse, they are
  // its first neurons, in whole blocks.
  std::vector<std::vector<std::uint32_t>> hot;
  std::uint32_t pages = 0;        // of keys and values, reserved on the device
  std::uint32_t step_tokens = 0;  // the most that the device has working memory for

  Side side_of(std::size_t op) const { return op < on_device.size() && on_device[op] ? kDevice : kHost; }
  bool splits(std::size_t op) const { return op < hot.size() && !hot[op].empty(); }
  bool uses_device() const {
    for (std::size_t op = 0; op < on_device.size(); ++op) {
      if (on_device[op] || splits(op)) return true;
    }
    return false;
  }

  bool operator==(const Placement&) const = default;
};

}  // namespace powerinfer
