#pragma once

#include <powerinfer_backend.h>

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "tests/engine/reference/matrices.hpp"

namespace powerinfer::testing {

using Indices = std::vector<std::uint32_t>;

// How a matrix is handed to the plugin. The bytes that it must not read stand for NaN.
struct Layout {
  std::uint64_t flags = 0;
  Indices picks;
  bool sliced = false;            // the last columns of a wider matrix
  std::uint32_t expert_rows = 0;  // makes it a stack, whose picks are experts
};

struct Network {
  static constexpr float kScoreThreshold = 0.25F;

  // Without `gate_type`, it has no gate.
  Network(Random& random, std::optional<TensorType> gate_type, TensorType up_type, TensorType down_type,
          std::size_t width, std::size_t neurons, bool has_neuron_rows);

  StoredMatrix gate, up, down, gate_bias, up_bias, down_bias, gate_floors, yield_floors;
  bool neuron_major;
  bool skip_nothing = false;
  pi_activation gate_activation = PI_RELU;
  pi_activation up_activation;
  float threshold = 0;
  Layout layout;
};

// The matrices of `stacks` hold every expert's rows, and its biases every expert's values.
struct Mixture {
  // For gate, up and down.
  using Types = std::array<TensorType, 3>;

  Mixture(Random& random, const Types& types, std::size_t width, std::size_t neurons, pi_routing choice);

  Network stacks;
  pi_routing routing;
};

// A program and its tensors. Each method that returns a buffer appends one operation. An empty matrix is "none".
class Script {
 public:
  pi_id tensor(const StoredMatrix& matrix, const Layout& layout = {});
  pi_id append(pi_op op, std::size_t width);

  // Each token gets the table's row of its id.
  pi_id input(const StoredMatrix& table, const Layout& layout = {});
  pi_id positions(const StoredMatrix& table, std::uint32_t offset);
  pi_id norm(pi_op_kind kind, pi_id x, const StoredMatrix& weight, const StoredMatrix& bias = {},
             float epsilon = 1e-5F);
  pi_id project(pi_id x, const StoredMatrix& weight, const StoredMatrix& bias = {},
                pi_activation activation = PI_IDENTITY, const Layout& layout = {});
  pi_id rotate(pi_id x, const pi_rotate& rotation);
  // Needs `cache` to be set.
  // Fills in the heads and the scale.
  pi_id attend(pi_id queries, pi_id keys, pi_id values, pi_attend options = {});
  pi_id feed_forward(pi_id x, pi_id scores, const Network& network);
  pi_id experts(pi_id x, pi_id scores, const Mixture& mixture);
  pi_id scale(pi_id x, float factor, pi_id second_factor = 0);
  pi_id add(pi_id a, pi_id b);
  pi_id keep_outputs(pi_id x);
  void send(pi_id x);
  // The other device answers with the table's row of each token's id.
  pi_id receive(const StoredMatrix& table, bool outputs_only = false);

  // As the daemon does: a buffer is written again as soon as its value has been read for the last time.
  Script with_shared_buffers() const;

  const StoredMatrix& matrix(pi_id id) const { return stored_[id]->matrix; }
  const Indices& picks(pi_id id) const { return stored_[id]->picks; }

  std::vector<pi_tensor> tensors{pi_tensor{}};
  std::vector<pi_op> ops;
  Indices widths{0};
  std::optional<pi_cache_spec> cache;
  std::map<std::uint32_t, StoredMatrix> answers;  // by message
  std::uint32_t counters = 0;

 private:
  struct Stored {
    StoredMatrix matrix;
    Indices picks;
    std::vector<std::byte> bytes;
  };

  pi_op network_op(pi_op_kind kind, pi_id x, pi_id scores, const Network& network, std::uint32_t experts);

  std::vector<std::shared_ptr<const Stored>> stored_{std::make_shared<Stored>()};
  std::vector<bool> outputs_only_{false};
  std::uint32_t messages_ = 0;
};

// A batch.
struct Step {
  Step() = default;
  // One sequence, with ids from 0 and its pages in order.
  explicit Step(std::uint32_t count, std::uint32_t position = 0);

  // A sequence of tokens that are all outputs. Of `pages`, it is given only those that it reaches.
  Step& add(std::uint32_t first_id, std::uint32_t count, std::uint32_t position, const Indices& pages = {});
  Step with_outputs(Indices wanted) const;
  // The tokens that have a row in the operation's result.
  std::vector<pi_token> rows_of(const pi_op& op) const;

  std::vector<pi_token> tokens;
  std::vector<Indices> page_tables;
  Indices outputs;
  std::uint32_t audited_counter = 0;
  std::uint32_t audited_rows = 0;
  std::uint32_t settle = 0;
};

}  // namespace powerinfer::testing
