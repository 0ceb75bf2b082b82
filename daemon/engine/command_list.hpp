#pragma once

#include <vector>

#include "daemon/model/graph.hpp"

namespace powerinfer {

enum class Skipping { kIdleNeurons, kNothing };

// A graph as one device runs it: values share buffers, and what follows the last attention is computed only for the
// tokens whose logits are wanted.
struct CommandList {
  std::vector<pi_op> ops;
  std::vector<std::uint32_t> buffer_widths;

  static CommandList from(const Graph& graph, Skipping skipping);
  // Points into this list.
  pi_program_spec spec(std::size_t max_tokens) const;
};

}  // namespace powerinfer
