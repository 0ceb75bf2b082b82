#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/model/graph.hpp"
#include "daemon/model/rotary.hpp"
#include "daemon/model/tensor_catalog.hpp"

namespace powerinfer {

// What an architecture is written against. A name stands for NAME.weight and, if the file has it, NAME.bias.
class Recorder {
 public:
  // A row of numbers for each token. Value{} is "none".
  struct Value {
    pi_id id;
  };
  struct Layer {
    std::uint32_t number;
    // Such as "blk.0.attn_norm".
    std::string operator+(std::string_view name) const;
  };
  struct Heads {
    Value queries;
    Value keys;
    Value values;
  };
  enum class Pairs { kAdjacent, kSplitHalves };
  // Whatever is left out is 0.
  struct Attention {
    std::uint32_t window;
    std::uint32_t scale_by;  // the size by whose root scores are divided, if it is not the head's
    double soft_cap;
    bool sinks;
  };
  // Where the model's activation applies: up alone, on the gate, or on the gate and on up.
  enum class Neurons { kUngated, kGated, kGatedTwice };

  Recorder(const Gguf& gguf, const std::string& activation, std::size_t context);

  const ArchitectureKeys& keys() const { return keys_; }
  const Dimensions& dimensions() const { return dimensions_; }
  std::vector<Layer> layers() const;
  bool has(const std::string& name) const { return catalog_.has(name + ".weight"); }

  Value embed_tokens();
  Value embed_positions(std::uint32_t offset);
  Value rms_norm(Value x, const std::string& name);
  Value layer_norm(Value x, const std::string& name, std::optional<double> default_epsilon = std::nullopt);
  Value add(Value a, Value b);
  // `gate` is none, or has one more factor for each token.
  Value scale(Value x, double factor, Value gate = {});
  // Without an output matrix, the embedding serves.
  void logits(Value x, double soft_cap = 0);

  // These are in recorder_attention.cpp.

  // From separate or fused matrices.
  Heads project_heads(Value x, Layer layer);
  // Gives each head of the queries and keys an RMS norm.
  Heads normalize_heads(Heads heads, Layer layer);
  pi_rotate rotation(Pairs pairs, const RotaryOptions& options = {});
  Heads rotate(Heads heads, const pi_rotate& rotation);
  // With the output projection.
  Value attend(Heads heads, Layer layer, Attention attention = {});

  // These are in recorder_networks.cpp.

  // A score for each neuron; none unless the file has the original PowerInfer's kind of predictor.
  Value predict(Value x, Layer layer);
  // The gate may be the first half of the up matrix.
  Value feed_forward(Value x, Value scores, Layer layer, Neurons neurons);
  // A score for each expert.
  Value route(Value x, Layer layer);
  // `usual` is for files that do not state how the shares are made. `limit` clamps both factors of each neuron.
  Value experts(Value x, Value scores, Layer layer, pi_shares usual, std::optional<float> limit = std::nullopt);
  // The expert that every token takes, times its own gate.
  Value shared_expert(Value x, Layer layer);

  Graph finish();

 private:
  // All its reserved words are zero.
  static pi_op blank_op(pi_op_kind kind) { return {.kind = kind, .reserved = {}}; }
  Value record(pi_op op, std::initializer_list<Value> inputs, std::uint32_t width);
  std::uint32_t width_of(Value value) const { return graph_.value_widths[value.id]; }
  pi_id add_tensor(pi_tensor tensor);
  pi_id take_bias(const std::string& name, std::uint32_t size);
  pi_linear take_linear(const std::string& name, std::uint32_t columns, std::uint32_t rows);
  // Cuts one matrix into parts with so many rows.
  std::vector<pi_linear> take_fused(const std::string& name, std::uint32_t columns,
                                    std::initializer_list<std::uint32_t> parts);
  pi_linear take_stack(const std::string& name, std::uint32_t columns, std::uint32_t rows);
  Value project(Value x, pi_linear linear, pi_activation activation = PI_IDENTITY, double soft_cap = 0);
  Value norm(pi_op_kind kind, Value x, const std::string& name, std::uint32_t size, double epsilon);
  // These are in recorder_prepared.cpp.
  Value estimate(Value x, Layer layer);
  pi_id take_floors(const std::string& name);
  float of_layer(const char* key, Layer layer) const;
  void take_profile(const std::string& name);
  void add_prepared_parts(pi_feed_forward& network, Layer layer);

  bool sparse_;
  bool prepared_;
  ArchitectureKeys keys_;
  TensorCatalog catalog_;
  Graph graph_;
  const Dimensions& dimensions_ = graph_.dimensions;
  pi_activation activation_;
  std::size_t context_;
  pi_id embedding_ = 0;
};

}  // namespace powerinfer
