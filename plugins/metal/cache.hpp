#pragma once

#include <vector>

#include "plugins/metal/gpu.hpp"
#include "plugins/metal/kernels/arguments.hpp"

namespace powerinfer::metal {

// Each page of keys and values is a buffer of its own, so the cache holds only what is committed.
class Cache {
 public:
  Cache(const Gpu& gpu, const pi_cache_spec& spec);

  // Of one position's keys and values in one layer, without padding.
  uint64_t position_bytes() const { return uint64_t{2} * spec_.kv_heads * head_bytes_; }
  // The name of that kernel for its type.
  std::string kernel(const std::string& family) const { return family + (spec_.quantized != 0 ? "_q8_0" : "_f16"); }
  CacheLayer layer(uint32_t index, Address<const Page> pages) const;
  const Buffer& page(uint32_t number) const;

  void commit(uint32_t number);
  void release(uint32_t number) noexcept;
  void copy(uint32_t from, uint32_t to) const;
  void read(uint32_t number, uint32_t layer, void* bytes) const;
  void write(uint32_t number, uint32_t layer, const void* bytes) const;

 private:
  template <class Visit>
  void for_each_part(uint32_t number, uint32_t layer, const Visit& visit) const;

  const Gpu& gpu_;
  pi_cache_spec spec_;
  uint32_t quads_;
  uint32_t head_bytes_;  // in the interface
  uint32_t plane_bytes_;
  uint32_t layer_bytes_;
  std::vector<Buffer> pages_;
};

}  // namespace powerinfer::metal
