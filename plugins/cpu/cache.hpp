#pragma once

#include <vector>

#include "plugins/cpu/memory.hpp"
#include "plugins/cpu/step.hpp"

namespace powerinfer::cpu {

// Pages of F16 or Q8_0 keys and values, and attention over them.
class Cache {
 public:
  explicit Cache(const pi_cache_spec& spec);

  void commit(std::size_t page);
  void release(std::size_t page);
  void copy(std::size_t from, std::size_t to);
  // In the order that the plugin interface gives them.
  void read(std::size_t page, std::size_t layer, Half* halves) const;
  void write(std::size_t page, std::size_t layer, const Half* halves);

  void store(const Step& step, std::size_t layer, Activations keys, Activations values) const;
  void attend(const Step& step, const pi_attend& op, Activations queries, Activations result) const;

 private:
  std::size_t head_offset(std::size_t layer, std::size_t head) const { return (layer * heads_ + head) * head_halves_; }
  // Of one position of one head, as the plugin interface gives it.
  std::size_t row_halves() const { return pi_row_data_bytes(quantized_ ? PI_Q8_0 : PI_F16, head_size_) / sizeof(Half); }
  template <class Visit>
  void for_each_item(Half* head, bool values, std::size_t slot, const Visit& visit) const;
  template <class Visit>
  void for_each_row(std::size_t page, std::size_t layer, const Visit& visit) const;
  void write_row(Half* head, bool values, std::size_t slot, const Half* row) const;
  void attend_sequence(const Step& step, const pi_attend& op, std::size_t first, std::size_t count, Activations queries,
                       Activations result) const;

  std::size_t layers_;
  std::size_t heads_;
  std::size_t head_size_;
  bool quantized_;
  std::size_t head_halves_;
  std::vector<Memory> memory_;
  std::vector<Half*> pages_;
};

}  // namespace powerinfer::cpu
