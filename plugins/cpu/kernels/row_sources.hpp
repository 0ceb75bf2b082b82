#pragma once

#include "plugins/cpu/kernels/vectors.hpp"

// Ways to read kLanes rows with a lane for each. `at` is an offset in bytes into a row.
//   words(at, out)  out[k] gets bytes 4k to 4k + 3 from `at` on, for k from 0 to 3
//   word(at)        only the first of those
//   codes(at, out)  as words(), for bytes that go into a dot product
//   halves(at)      the F16 at `at`; leading_halves is for one that starts a block
//   narrow<Item>(at)  the unsigned integer of 1 or 2 bytes at `at`, which is 16 bytes or more from the row's end
namespace powerinfer::cpu {

// Rows anywhere, as the file has them.
template <class V>
struct SeparateRows {
  const std::uint8_t* const* starts;

  POWERINFER_INLINE void words(std::size_t at, typename V::Words* out) const { V::load_transposed(starts, at, out); }
  POWERINFER_INLINE void codes(std::size_t at, typename V::Words* out) const { words(at, out); }
  POWERINFER_INLINE typename V::Words word(std::size_t at) const {
    typename V::Words out;
    for (std::size_t lane = 0; lane < V::kLanes; ++lane) out[lane] = load<std::uint32_t>(starts[lane] + at);
    return out;
  }
  template <class Item>
  POWERINFER_INLINE typename V::Words narrow(std::size_t at) const {
    typename V::Words four[4];
    words(at, four);
    return four[0] & Item(~0);
  }
  // The processor follows these streams by itself.
  template <std::size_t Bytes>
  POWERINFER_INLINE void prefetch_ahead(std::size_t /*at*/) const {}
  POWERINFER_INLINE typename V::Floats halves(std::size_t at) const { return V::gather_halves(starts, at); }
  POWERINFER_INLINE typename V::Floats leading_halves(std::size_t at) const {
    if constexpr (requires { V::gather_inner_halves(starts, at); }) {
      if (at != 0) [[likely]]
        return V::gather_inner_halves(starts, at);
    }
    return halves(at);
  }
};

// For one token, it is cheaper to transpose the sums than the codes. So here, codes() gives out[i] 16 bytes of row i.
template <class V>
struct UntransposedRows : SeparateRows<V> {
  POWERINFER_INLINE void codes(std::size_t at, typename V::Words* out) const {
    for (std::size_t row = 0; row < 4; ++row) out[row] = V::load_quads(this->starts + row, at);
  }
};

// Rows whose fields have been stored lane by lane, so that reading them takes no shuffling.
template <class V>
struct InterleavedRows {
  const std::uint8_t* start;

  POWERINFER_INLINE void words(std::size_t at, typename V::Words* out) const {
    for (std::size_t k = 0; k < 4; ++k) out[k] = word(at + 4 * k);
  }
  POWERINFER_INLINE void codes(std::size_t at, typename V::Words* out) const { words(at, out); }
  POWERINFER_INLINE typename V::Words word(std::size_t at) const {
    return load<typename V::Words>(start + at * V::kLanes);
  }
  template <class Item>
  POWERINFER_INLINE typename V::Words narrow(std::size_t at) const {
    return sizeof(Item) == 1 ? V::widen_u8(start + at * V::kLanes) : V::widen_u16(start + at * V::kLanes);
  }
  template <std::size_t Bytes>
  POWERINFER_INLINE void prefetch_ahead(std::size_t at) const {
    prefetch<Bytes * V::kLanes>(start + at * V::kLanes + 1024);
  }
  POWERINFER_INLINE typename V::Floats halves(std::size_t at) const { return V::load_halves(start + at * V::kLanes); }
  POWERINFER_INLINE typename V::Floats leading_halves(std::size_t at) const { return halves(at); }
};

}  // namespace powerinfer::cpu
