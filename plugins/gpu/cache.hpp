#pragma once

#include "plugins/gpu/resources.hpp"

namespace powerinfer::gpu {

// Every page of keys and values, reserved at once.
class Cache {
 public:
  Cache(Device& device, const pi_cache_spec& spec);

  Device& device() const { return device_; }
  std::uint32_t pages() const { return spec_.pages; }
  std::uint64_t bytes() const { return used_bytes(memory_); }
  // Of one position in one layer, without padding.
  std::uint64_t position_bytes() const;
  CacheLayer layer(std::uint32_t index) const;
  void require_page(std::uint32_t page) const;
  void copy(std::uint32_t from, std::uint32_t to);
  void read(std::uint32_t page, std::uint32_t layer, std::uint16_t* halves) const;
  void write(std::uint32_t page, std::uint32_t layer, const std::uint16_t* halves);

 private:
  std::uint16_t* stored(std::uint32_t page, std::uint32_t index) const;
  template <class Visit>
  void for_each_quantized_run(const Visit& visit) const;
  template <class Visit>
  void for_each_run(const Visit& visit) const;

  Device& device_;
  pi_cache_spec spec_;
  std::uint64_t layer_bytes_;  // of one page
  Memory memory_;
  Memory staging_;
  Stream stream_;
};

}  // namespace powerinfer::gpu
