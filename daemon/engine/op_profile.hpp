#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "daemon/model/graph.hpp"

namespace powerinfer {

// The time and the bytes of the host's operations, summed over the layers by what they are for.
class OpProfile {
 public:
  struct Row {
    std::string_view name;
    double seconds = 0;
    std::uint64_t bytes_read = 0;
  };

  // The operations are some of the graph's, and each has a cost.
  void add(const Graph& graph, std::span<const pi_op> ops, std::span<const pi_op_cost> costs);
  // In the order in which they first ran.
  const std::vector<Row>& rows() const { return rows_; }

 private:
  void add_to(std::string_view name, std::uint64_t nanoseconds, std::uint64_t bytes);

  std::vector<Row> rows_;
};

}  // namespace powerinfer
