// How keys and values are stored. A grid's x is the head, and its y the token.

// A head's keys in one of a sequence's pages. Its values are the next plane.
PI_INLINE device uint8_t* keys_of(constant CacheLayer& cache, uint page, uint head) {
  return cache.pages[page].bytes + cache.start + head * 2 * cache.plane_bytes;
}

// Quad `number` of a position's head is at `index` in a plane.
struct Cell {
  uint slot;
  uint number;
  uint index;
};

PI_INLINE Cell cell_of(bool is_value, uint quads, uint slot, uint number) {
  const Cell cell = {slot, number, is_value ? slot * quads + number : number * kPageTokens + slot};
  return cell;
}

struct F16Cache {
  static PI_INLINE float4 load(const device uint8_t* plane, uint /*quads*/, Cell cell) {
    return float4(reinterpret_cast<const device half4*>(plane)[cell.index]);
  }
  static PI_INLINE void store(constant CacheLayer& cache, device uint8_t* plane, bool is_value, uint slot,
                              const device float* head, Place at) {
    if (at.index >= cache.quads) return;
    reinterpret_cast<device half4*>(plane)[cell_of(is_value, cache.quads, slot, at.index).index] =
        half4(load_floats(head, 4 * at.index, cache.head_size));
  }
};

struct Q8Cache {
  static PI_INLINE uint scale_offset(uint quads, Cell cell) {
    return 4 * quads * kPageTokens + 2 * (cell.number / kBlockQuads * kPageTokens + cell.slot);
  }
  static PI_INLINE float4 load(const device uint8_t* plane, uint quads, Cell cell) {
    return float4(reinterpret_cast<const device char4*>(plane)[cell.index]) *
           load_half(plane + scale_offset(quads, cell));
  }
  // A SIMD-group has a block.
  static PI_INLINE void store(constant CacheLayer& cache, device uint8_t* plane, bool is_value, uint slot,
                              const device float* head, Place at) {
    for (uint column = at.index; column < cache.head_size; column += kThreads) {
      const Cell cell = cell_of(is_value, cache.quads, slot, column / 4);
      const Steps steps = steps_of(head[column]);
      // No integer stands for NaN, but then the scale spoils the whole block.
      plane[4 * cell.index + column % 4] = uint8_t(isfinite(steps.count) ? int(steps.count) : 0);
      if (at.lane == 0) *reinterpret_cast<device half*>(plane + scale_offset(cache.quads, cell)) = half(steps.size);
    }
  }
};

template <typename Stored>
PI_INLINE void store_heads(constant Store& task, threadgroup NoMemory& /*memory*/, Place at) {
  constant CacheLayer& cache = task.cache;
  const uint position = task.tokens[at.y].position;
  device uint8_t* keys = keys_of(cache, task.tokens[at.y].first_page + position / kPageTokens, at.x);
  const ulong start = (ulong(at.y) * cache.heads + at.x) * cache.head_size;
  Stored::store(cache, keys, false, position % kPageTokens, task.keys + start, at);
  Stored::store(cache, keys + cache.plane_bytes, true, position % kPageTokens, task.values + start, at);
}
