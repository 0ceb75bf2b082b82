#pragma once

#include "plugins/metal/workspace.hpp"

namespace powerinfer::metal {

// Runs a command list. A step is one command buffer, unless it has messages, each of which ends one.
class Program {
 public:
  Program(const Weights& weights, const Cache* cache, const pi_program_spec& spec) : space_(weights, cache, spec) {}

  void run(const pi_batch& batch, pi_work& work);
  void move_activations_to(uint32_t* counts) const;

 private:
  void exchange(const pi_peer& peer, const pi_op& op) const;
  void copy_results(const pi_batch& batch) const;
  void count(const pi_op& op, const pi_batch& batch, pi_work& work) const;
  void count_network(const pi_op& op, uint64_t rows, pi_work& work) const;
  void count_experts(const pi_op& op, uint64_t rows, pi_work& work) const;

  Workspace space_;
};

}  // namespace powerinfer::metal
