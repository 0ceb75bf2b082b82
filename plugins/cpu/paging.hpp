#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plugins/cpu/pager.hpp"
#include "plugins/cpu/step.hpp"

namespace powerinfer::cpu {

// For a program whose mapped weights do not fit in memory: asks the disk for what operations are about to read, and
// hands back what the pager does not keep.
class Paging {
 public:
  // Null if they fit. The weights and the operations outlive it.
  static std::unique_ptr<Paging> if_needed(const Weights& weights, std::span<const pi_op> ops);
  Paging(const Weights& weights, std::span<const pi_op> ops);

  void start_step(const pi_batch& batch);
  // `scores` is the operation's second input.
  void before(const Step& step, const pi_op& op, Activations scores);
  void after(const Step& step, const pi_op& op);

  // So many tokens have chosen this expert. Returns whether it is in memory.
  bool use_expert(const pi_op& op, std::uint32_t expert, std::uint32_t tokens);
  // Starts to read what is not.
  void request(const Step& step);

 private:
  // A matrix, cut into blocks. It has none unless it is paged.
  struct Shelf {
    Pager::BlockId first = 0;
    std::size_t blocks = 0;
    std::size_t block_rows = 0;
  };

  std::uint64_t time_of(const pi_op& op) const { return steps_ * ops_.size() + (&op - ops_.data()); }
  void use_whole(const pi_op& op);
  void use_selected(const Step& step, const pi_op& op, Activations scores);

  const Weights& weights_;
  std::span<const pi_op> ops_;
  Pager pager_;
  std::vector<Shelf> shelves_;      // for each tensor
  std::vector<std::uint8_t> used_;  // for each neuron of a network
  std::size_t ahead_ = 0;           // the first operation whose whole matrices this step has not asked for
  std::uint64_t steps_ = 0;
  std::uint64_t young_tokens_ = 0;  // since the counts last aged
};

}  // namespace powerinfer::cpu
