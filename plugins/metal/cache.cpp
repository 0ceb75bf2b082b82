#include "plugins/metal/cache.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>

#include "plugins/common/failure.hpp"

namespace powerinfer::metal {
namespace {

uint32_t stored_bytes(const pi_cache_spec& spec, uint32_t values) {
  return static_cast<uint32_t>(pi_row_data_bytes(spec.quantized != 0 ? PI_Q8_0 : PI_F16, values));
}

}  // namespace

static_assert(kPageTokens == PI_PAGE_TOKENS);

Cache::Cache(const Gpu& gpu, const pi_cache_spec& spec)
    : gpu_(gpu),
      spec_(spec),
      quads_(divide_up(spec.head_size, 4)),
      head_bytes_(stored_bytes(spec, spec.head_size)),
      plane_bytes_(kPageTokens * stored_bytes(spec, 4 * quads_)),
      layer_bytes_(2 * spec.kv_heads * plane_bytes_) {
  gpu.require_alive();
  if (spec.quantized != 0 && spec.head_size % kLanes != 0) {
    throw Failure(PI_UNSUPPORTED, "attention heads have " + std::to_string(spec.head_size) +
                                      " values, but Q8_0 needs a multiple of 32; keep keys and values in F16");
  }
  if (spec.head_size <= kMaxHeadSize) return;
  throw Failure(PI_UNSUPPORTED, "attention heads have " + std::to_string(spec.head_size) +
                                    " values, but the metal plugin takes at most " + std::to_string(kMaxHeadSize));
}

CacheLayer Cache::layer(uint32_t index, Address<const Page> pages) const {
  return {pages, index * layer_bytes_, plane_bytes_, spec_.kv_heads, spec_.head_size, quads_};
}

const Buffer& Cache::page(uint32_t number) const {
  gpu_.require_alive();
  if (number < pages_.size() && pages_[number].id() != nullptr) return pages_[number];
  throw Failure(PI_FAILED,
                "page " + std::to_string(number) + " is not committed; please report this fault in the daemon");
}

void Cache::commit(uint32_t number) {
  if (number >= pages_.size()) pages_.resize(number + 1);
  pages_[number] = gpu_.allocate(std::size_t{spec_.layers} * layer_bytes_);
}

void Cache::release(uint32_t number) noexcept {
  if (number < pages_.size()) pages_[number] = {};
}

void Cache::copy(uint32_t from, uint32_t to) const {
  std::copy_n(page(from).on_host<std::byte>(), page(from).bytes(), page(to).on_host<std::byte>());
}

// Calls visit(a stored quad or scale, its offset in the interface's order, its bytes there, its bytes with padding).
template <class Visit>
void Cache::for_each_part(uint32_t number, uint32_t layer, const Visit& visit) const {
  const auto visit_head = [&](std::byte* plane, bool is_value, std::size_t slot, std::size_t offset) {
    const std::size_t end = offset + head_bytes_;
    const std::size_t quad_bytes = spec_.quantized != 0 ? 4 : 4 * sizeof(half);
    std::byte* scales = plane + quad_bytes * quads_ * kPageTokens;
    for (std::size_t quad = 0; quad < quads_; ++quad, offset += quad_bytes) {
      if (spec_.quantized != 0 && quad % kBlockQuads == 0) {
        visit(scales + sizeof(half) * (quad / kBlockQuads * kPageTokens + slot), offset, sizeof(half), sizeof(half));
        offset += sizeof(half);
      }
      const std::size_t index = is_value ? slot * quads_ + quad : quad * kPageTokens + slot;
      visit(plane + quad_bytes * index, offset, std::min(quad_bytes, end - offset), quad_bytes);
    }
  };
  std::byte* planes = page(number).on_host<std::byte>(std::size_t{layer} * layer_bytes_);
  std::size_t start = 0;
  for (const bool is_value : {false, true}) {
    for (std::size_t slot = 0; slot < kPageTokens; ++slot) {
      for (std::size_t head = 0; head < spec_.kv_heads; ++head, start += head_bytes_) {
        visit_head(planes + (2 * head + (is_value ? 1 : 0)) * plane_bytes_, is_value, slot, start);
      }
    }
  }
}

void Cache::read(uint32_t number, uint32_t layer, void* bytes) const {
  for_each_part(number, layer,
                [&](const std::byte* stored, std::size_t offset, std::size_t count, std::size_t /*padded*/) {
                  std::copy_n(stored, count, static_cast<std::byte*>(bytes) + offset);
                });
}

void Cache::write(uint32_t number, uint32_t layer, const void* bytes) const {
  for_each_part(number, layer, [&](std::byte* stored, std::size_t offset, std::size_t count, std::size_t padded) {
    std::fill(std::copy_n(static_cast<const std::byte*>(bytes) + offset, count, stored), stored + padded, std::byte{0});
  });
}

}  // namespace powerinfer::metal
