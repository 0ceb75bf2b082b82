#include "daemon/prepare/quantize.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "daemon/prepare/half.hpp"
#include "daemon/prepare/large_blocks.hpp"
#include "daemon/prepare/small_blocks.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

// Blocks of one value, in the manner of small_blocks.hpp.

struct StoredF32 {
  static constexpr std::size_t kValues = 1;
  static constexpr float kLimit = std::numeric_limits<float>::infinity();
  float value;

  void encode(const float* x) { value = *x; }
  void decode(float* x) const { *x = value; }
};

struct StoredF16 {
  static constexpr std::size_t kValues = 1;
  static constexpr float kLimit = kF16Overflow;
  std::uint16_t value;

  void encode(const float* x) { value = narrow_to_f16(*x); }
  void decode(float* x) const { *x = widen_f16(value); }
};

struct StoredBf16 {
  static constexpr std::size_t kValues = 1;
  static constexpr float kLimit = kBf16Overflow;
  std::uint16_t value;

  void encode(const float* x) { value = narrow_to_bf16(*x); }
  void decode(float* x) const { *x = widen_bf16(value); }
};

// Calls `action` with an empty block of the type.
template <class Action>
void with_block_of(TensorType type, std::size_t values, std::size_t bytes, const Action& action) {
  if (values % layout_of(type).block_values != 0 || bytes != bytes_of(type, values)) {
    fail(ErrorKind::kInternal, "{} values do not make {} bytes of {}", values, bytes, type_name(type));
  }
  switch (type) {
    default:
      fail(ErrorKind::kInternal, "{} holds no weights", type_name(type));
    case TensorType::kF32:
      return action(StoredF32{});
    case TensorType::kF16:
      return action(StoredF16{});
    case TensorType::kBF16:
      return action(StoredBf16{});
    case TensorType::kQ8_0:
      return action(StoredQ8{});
    case TensorType::kQ4_0:
      return action(StoredQ40{});
    case TensorType::kQ4_1:
      return action(StoredQ41{});
    case TensorType::kQ5_0:
      return action(StoredQ50{});
    case TensorType::kQ5_1:
      return action(StoredQ51{});
    case TensorType::kIQ4_NL:
      return action(StoredIq4Nl{});
    case TensorType::kIQ4_XS:
      return action(StoredIq4Xs{});
    case TensorType::kMXFP4:
      return action(StoredMxfp4{});
    case TensorType::kQ2_K:
      return action(StoredQ2K{});
    case TensorType::kQ3_K:
      return action(StoredQ3K{});
    case TensorType::kQ4_K:
      return action(StoredQ4K{});
    case TensorType::kQ5_K:
      return action(StoredQ5K{});
    case TensorType::kQ6_K:
      return action(StoredQ6K{});
  }
}

void require_under(float limit, std::span<const float> values, TensorType type) {
  for (const float value : values) {
    if (std::abs(value) < limit) continue;
    if (!std::isfinite(value)) {
      fail(ErrorKind::kBadModel, "a weight is {}, so the model is damaged; download or export it again", value);
    }
    fail(ErrorKind::kBadModel, "the weight {} is too large for {}; use --type {}", value, type_name(type),
         std::abs(value) < kBf16Overflow ? "BF16" : "F32");
  }
}

}  // namespace

void require_finite(std::span<const float> values) { require_under(StoredF32::kLimit, values, TensorType::kF32); }

void encode_row(TensorType type, std::span<const float> values, std::span<std::byte> bytes) {
  with_block_of(type, values.size(), bytes.size(), [&]<class Block>(Block /*empty*/) {
    require_under(Block::kLimit, values, type);
    const float* x = values.data();
    std::byte* const end = bytes.data() + bytes.size();
    for (std::byte* out = bytes.data(); out != end; out += sizeof(Block), x += Block::kValues) {
      Block block{};
      block.encode(x);
      std::memcpy(out, &block, sizeof block);
    }
  });
}

void decode_row(TensorType type, std::span<const std::byte> bytes, std::span<float> values) {
  with_block_of(type, values.size(), bytes.size(), [&]<class Block>(Block block) {
    float* x = values.data();
    const std::byte* const end = bytes.data() + bytes.size();
    for (const std::byte* in = bytes.data(); in != end; in += sizeof(Block), x += Block::kValues) {
      std::memcpy(&block, in, sizeof block);
      block.decode(x);
    }
  });
}

}  // namespace powerinfer
