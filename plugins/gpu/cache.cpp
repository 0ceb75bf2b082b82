#include "plugins/gpu/cache.hpp"

#include <powerinfer_allowance.h>

#include <algorithm>

namespace powerinfer::gpu {
namespace {

const pi_cache_spec& checked(const pi_cache_spec& spec) {
  if (spec.quantized != 0 && spec.head_size % kUnit != 0) {
    throw Failure(PI_UNSUPPORTED, "attention heads have " + std::to_string(spec.head_size) +
                                      " values, but Q8_0 keys and values need a multiple of 32; keep them in F16");
  }
  if (spec.head_size <= kMaxHeadSize) return spec;
  throw Failure(PI_UNSUPPORTED, "attention heads have " + std::to_string(spec.head_size) + " values, but the " +
                                    driver::kName + " plugin takes at most " + std::to_string(kMaxHeadSize));
}

}  // namespace

Cache::Cache(Device& device, const pi_cache_spec& spec)
    : device_(device),
      spec_(checked(spec)),
      layer_bytes_(pi_page_allowance(&spec)),
      memory_(allocate(device, layer_bytes_ * spec.layers * spec.pages)),
      staging_(allocate_pinned(device, layer_bytes_)),
      stream_(device) {}

std::uint64_t Cache::position_bytes() const {
  return 2 * pi_row_data_bytes(spec_.quantized != 0 ? PI_Q8_0 : PI_F16, spec_.head_size) * spec_.kv_heads;
}

CacheLayer Cache::layer(std::uint32_t index) const {
  if (index >= spec_.layers) {
    throw Failure(PI_FAILED, "the cache on the GPU has no layer " + std::to_string(index) +
                                 "; please report this fault in the daemon");
  }
  return {.data = part_at<std::uint16_t>(memory_, index * layer_bytes_),
          .page_stride = spec_.layers * layer_bytes_ / sizeof(std::uint16_t),
          .head_stride = static_cast<std::uint32_t>(layer_bytes_ / sizeof(std::uint16_t) / 2 / spec_.kv_heads),
          .quantized = spec_.quantized != 0,
          .heads = spec_.kv_heads,
          .head_size = spec_.head_size,
          .padded_size = blocks_for(spec_.head_size, 8) * 8,
          .pages = spec_.pages};
}

void Cache::require_page(std::uint32_t page) const {
  if (page < spec_.pages) return;
  throw Failure(PI_OUT_OF_MEMORY, "the GPU has room for " + std::to_string(spec_.pages) +
                                      " pages of keys and values, and so none for page " + std::to_string(page));
}

std::uint16_t* Cache::stored(std::uint32_t page, std::uint32_t index) const {
  require_page(page);
  const CacheLayer own = layer(index);
  return own.data + page * own.page_stride;
}

// A block is 17 halves: its step, then its codes.
template <class Visit>
void Cache::for_each_quantized_run(const Visit& visit) const {
  const std::size_t units = spec_.head_size / kUnit;
  const std::size_t head_halves = PI_PAGE_TOKENS * units * 17;
  for (std::size_t block = 0; block < PI_PAGE_TOKENS * units * spec_.kv_heads; ++block) {
    const std::size_t unit = block % units;
    const std::size_t slot = block / units / spec_.kv_heads;
    std::uint16_t* keys = part_at<std::uint16_t>(staging_, 0) + block / units % spec_.kv_heads * head_halves;
    std::uint16_t* values = keys + spec_.kv_heads * head_halves;
    const std::size_t steps = PI_PAGE_TOKENS * units * 16;
    const std::size_t key = 17 * block;
    const std::size_t value = key + spec_.kv_heads * head_halves;
    visit(keys + steps + unit * PI_PAGE_TOKENS + slot, key, 1);
    for (std::size_t part = 0; part < 4; ++part) {
      visit(keys + ((4 * unit + part) * PI_PAGE_TOKENS + slot) * 4, key + 1 + 4 * part, 4);
    }
    visit(values + steps + slot * units + unit, value, 1);
    visit(values + (slot * units + unit) * 16, value + 1, 16);
  }
}

// Calls visit(staged, index in the interface's order, count) for runs of halves that are adjacent in both orders.
template <class Visit>
void Cache::for_each_run(const Visit& visit) const {
  if (spec_.quantized != 0) return for_each_quantized_run(visit);
  const std::size_t size = spec_.head_size;
  const std::size_t padded = pi_round_up(size, 8);
  for (std::size_t head = 0; head < spec_.kv_heads; ++head) {
    std::uint16_t* keys = part_at<std::uint16_t>(staging_, 0) + head * PI_PAGE_TOKENS * padded;
    std::uint16_t* values = keys + spec_.kv_heads * PI_PAGE_TOKENS * padded;
    for (std::size_t slot = 0; slot < PI_PAGE_TOKENS; ++slot) {
      const std::size_t first = (slot * spec_.kv_heads + head) * size;
      for (std::size_t part = 0; part < size; part += 8) {
        visit(keys + part * PI_PAGE_TOKENS + slot * 8, first + part, std::min<std::size_t>(8, size - part));
      }
      visit(values + slot * padded, PI_PAGE_TOKENS * spec_.kv_heads * size + first, size);
    }
  }
}

void Cache::copy(std::uint32_t from, std::uint32_t to) {
  stream_.complete(
      [&] { driver::copy_within(stream_.get(), stored(to, 0), stored(from, 0), layer_bytes_ * spec_.layers); });
}

void Cache::read(std::uint32_t page, std::uint32_t layer, std::uint16_t* halves) const {
  stream_.complete([&] { driver::download(stream_.get(), staging_.get(), stored(page, layer), layer_bytes_); });
  for_each_run([&](const std::uint16_t* staged, std::size_t index, std::size_t count) {
    std::copy_n(staged, count, halves + index);
  });
}

void Cache::write(std::uint32_t page, std::uint32_t layer, const std::uint16_t* halves) {
  // Kernels read the padding of a head.
  std::fill_n(staging_.get(), layer_bytes_, 0);
  for_each_run(
      [&](std::uint16_t* staged, std::size_t index, std::size_t count) { std::copy_n(halves + index, count, staged); });
  stream_.complete([&] { driver::upload(stream_.get(), stored(page, layer), staging_.get(), layer_bytes_); });
}

}  // namespace powerinfer::gpu
