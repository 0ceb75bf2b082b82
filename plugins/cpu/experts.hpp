#pragma once

#include <span>
#include <vector>

#include "plugins/cpu/paging.hpp"
#include "plugins/cpu/product.hpp"
#include "plugins/cpu/routing.hpp"

namespace powerinfer::cpu {

// Runs mixtures of experts, and owns their working memory. Each choice of a token has a slot, and an expert's slots are
// adjacent, so its rows are read once for all its tokens.
class Experts {
 public:
  // `paging` may be null.
  Experts(const Weights& weights, std::span<const pi_op> ops, std::size_t max_tokens, Paging* paging);

  // Routes, and asks the disk for the chosen experts. Other operations may run between this and compute().
  void select(const Step& step, const pi_op& op, Activations scores);
  bool has_selected(const pi_op& op) const { return selected_ == &op; }
  void compute(const Step& step, const pi_op& op, Activations input, Activations result);
  void move_activations_to(std::uint32_t* counts);

 private:
  struct Sizes {
    std::size_t chosen = 0;
    std::size_t width = 0;
    std::size_t neurons = 0;
    std::size_t counters = 0;
  };
  // The slots of one expert.
  struct Group {
    std::uint32_t expert;
    std::size_t first;
    std::size_t count;
  };
  static constexpr std::uint32_t kNoSlot = UINT32_MAX;

  static Sizes largest_sizes(const Weights& weights, std::span<const pi_op> ops);
  Experts(Sizes sizes, std::size_t max_tokens, Paging* paging);

  void group_by_expert(const Step& step, const pi_op& op);
  template <class RowOf>
  void pack(const Step& step, std::size_t width, std::initializer_list<const Matrix*> matrices, const RowOf& row_of);
  template <class Task>
  void for_each_band(const Step& step, const Matrix& stack, const Task& task) const;
  void apply(const Step& step, const Linear& linear, const Group& group, const Rows& rows, Activations results) const;
  // Returns how many rows of `up` it read.
  std::size_t yield(const Step& step, const Linear& gate, const Linear& up, const Group& group, const Rows& rows) const;
  void mix(const Step& step, std::size_t chosen, Activations result) const;

  Paging* paging_;
  const pi_op* selected_ = nullptr;
  std::vector<Choice> choices_;          // for each token, so many as are chosen
  std::vector<std::uint32_t> slots_;     // of each choice
  std::vector<std::uint8_t> is_routed_;  // for each token
  std::vector<std::uint32_t> tokens_;    // of each slot
  std::vector<Group> groups_;
  std::size_t slot_count_ = 0;
  Tiles packed_;
  Memory gates_;
  Memory yields_;
  Memory outputs_;
  std::vector<std::uint32_t> activations_;
};

}  // namespace powerinfer::cpu
