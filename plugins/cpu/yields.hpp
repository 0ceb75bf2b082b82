#pragma once

#include "plugins/cpu/selected_rows.hpp"

namespace powerinfer::cpu {

struct NeuronList;

// What each neuron of a network yields, for each token of a step.
class Yields {
 public:
  // `scores` has no data where there is no predictor. `gates` is working memory of the size of `yields`.
  Yields(const Step& step, const pi_op& op, Activations scores, Activations gates, Activations yields,
         SelectedRows& selected_rows);

  // A network that skips adds to `activations`, which has a counter for each neuron.
  void compute(PackedInput& packed, Activations input, std::uint32_t* activations) const;

 private:
  template <class Task>
  void for_each_span(const Task& task) const;
  void yield_all(const PackedInput& input) const;
  void select(std::size_t token, std::size_t first, std::size_t last, NeuronList& chosen) const;
  void stage_span(std::size_t first, std::size_t last, std::size_t thread) const;
  void yield_span(const PackedInput& input, std::size_t first, std::size_t last, std::size_t thread,
                  std::uint32_t* activations) const;
  void audit_span(const PackedInput& input, std::size_t first, std::size_t last) const;

  const Step& step_;
  const pi_feed_forward& network_;
  Linear gate_;
  Linear up_;
  const float* gate_floors_;
  const float* yield_floors_;
  Activations scores_;
  Activations gates_;
  Activations yields_;
  SelectedRows* selected_rows_;  // null unless they suit
  bool stages_;
  bool skips_;
  bool needs_all_;      // every neuron's first factor
  bool multiplies_up_;  // by the whole matrix, whatever the gates are
};

}  // namespace powerinfer::cpu
