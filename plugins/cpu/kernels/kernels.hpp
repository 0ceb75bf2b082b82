#pragma once

#include <powerinfer_backend.h>

#include <cstddef>
#include <cstdint>

// What the rest of the plugin sees of an instruction set. In every kernel, a result's bits depend only on its own
// row and token, never on which others share the call.
namespace powerinfer::cpu {

using Half = std::uint16_t;

// The values that share a scale when quantised, and the grain of padding.
constexpr std::size_t kUnit = 32;
// The most tokens in one call of `multiply`.
constexpr std::size_t kTileTokens = 64;
// The most queries in one call of `attend`, on any instruction set.
constexpr std::size_t kMaxTileQueries = 6;
// The most lanes of any instruction set.
constexpr std::size_t kInterleaveGrain = 16;
constexpr std::size_t kMaxHeadSize = 512;

constexpr std::size_t divide_up(std::size_t count, std::size_t grain) { return (count + grain - 1) / grain; }
constexpr std::size_t round_up(std::size_t count, std::size_t grain) { return divide_up(count, grain) * grain; }

// A unit of activations in 8 bits. The sums let weights be multiplied as unsigned numbers, and their zero point be
// applied afterwards.
struct QuantizedUnit {
  std::int8_t steps[kUnit];
  float scale;
  float sum_times_minus_8;
  float half_sums_times_minus_32[2];
};

// Rows first, first + 1, ... of a matrix, or those in `list`.
struct Rows {
  std::size_t count = 0;
  std::size_t first = 0;
  const std::uint32_t* list = nullptr;

  const std::uint8_t* start(const pi_tensor& matrix, std::size_t index) const {
    return static_cast<const std::uint8_t*>(matrix.data) +
           (list != nullptr ? list[index] : first + index) * matrix.row_bytes;
  }
};

// Room for some rows of a matrix, from number `first` on.
struct Stage {
  std::uint8_t* start;
  std::size_t row_bytes;
  std::size_t first;

  void* row(std::size_t number) const { return start + (number - first) * row_bytes; }
};

constexpr std::size_t kSpreadUnitBytes = 40;

// For one token and listed rows. Both products give the same bits, which are not those of FormatKernels::multiply.
struct AcrossKernels {
  // Rows and tokens are padded to whole runs of so many units.
  std::size_t run_units;
  std::size_t staged_run_bytes;
  // Rearranges a token's units, into kSpreadUnitBytes for each.
  void (*spread)(const QuantizedUnit* units, std::size_t count, void* spread);
  void (*multiply)(const pi_tensor& matrix, const Rows& rows, const void* spread, float* y);
  // For rows that several tokens will read.
  void (*stage)(const pi_tensor& matrix, const Rows& rows, Stage stage);
  void (*multiply_staged)(const pi_tensor& matrix, const Rows& rows, Stage stage, const void* spread, float* y);
};

struct FormatKernels {
  // `x` is QuantizedUnit [units][tokens] if so, else float [tokens][columns, padded with zeros to whole units].
  bool takes_quantized;
  // y[token * y_stride + i] = rows[i] . x[token]
  void (*multiply)(const pi_tensor& matrix, const Rows& rows, const void* x, std::size_t tokens, float* y,
                   std::size_t y_stride);
  // y[c] += factors[i] * rows[i][c], in the order of i, for c in [begin, end). `begin` starts a unit, and `end` does
  // or is the row's end. Null for signs.
  void (*add_rows)(const pi_tensor& matrix, const Rows& rows, const float* factors, std::size_t begin, std::size_t end,
                   float* y);

  // Both null for a format that gains nothing by it. `interleave` copies a matrix of whole kInterleaveGrain rows of
  // whole units into as many bytes. `multiply_interleaved` gives the bits of `multiply` from that copy, for consecutive
  // whole grains.
  void (*interleave)(const pi_tensor& matrix, std::uint8_t* copy);
  decltype(multiply) multiply_interleaved;
  // May be null. The same for one token, reading memory as one stream where that reads several.
  void (*stream_interleaved)(const pi_tensor& matrix, const Rows& rows, const void* x, float* y);
  const AcrossKernels* across;  // may be null
};

// Queries that read one key-value head of one sequence. In a page, that head is Half keys [size][PI_PAGE_TOKENS] and
// then Half values [PI_PAGE_TOKENS][value_stride(size)]. If it is quantised, each of the two has bytes in place of
// halves, and after them its Half scales [size / kUnit][PI_PAGE_TOKENS].
struct AttentionTile {
  const Half* const* pages;
  const std::uint32_t* page_table;
  std::size_t head_offset;
  std::size_t head_size;
  bool quantized;
  float scale;
  float soft_cap;
  std::size_t count;
  const float* queries[kMaxTileQueries];
  float* results[kMaxTileQueries];
  std::size_t begins[kMaxTileQueries];  // these two ascend: a query sees the positions in [begin, end)
  std::size_t ends[kMaxTileQueries];
  float sinks[kMaxTileQueries];  // minus infinity for none
};

constexpr std::size_t value_stride(std::size_t head_size) { return round_up(head_size, 16); }
// These two count halves, from the start of a head's keys.
constexpr std::size_t scales_offset(std::size_t head_size) { return head_size * PI_PAGE_TOKENS / sizeof(Half); }
constexpr std::size_t values_offset(std::size_t head_size, bool quantized) {
  return quantized ? scales_offset(head_size) + head_size / kUnit * PI_PAGE_TOKENS : head_size * PI_PAGE_TOKENS;
}

// `activate` takes this beside those of pi_activation, with the cap for a threshold.
constexpr std::uint32_t kSoftCap = UINT32_MAX;

struct Kernels {
  const char* name;
  // nullptr for a type that has no kernels.
  const FormatKernels* (*format)(std::uint32_t type);
  // Writes units[0], units[stride], ...
  void (*quantize)(const float* x, std::size_t count, QuantizedUnit* units, std::size_t stride);
  void (*to_halves)(const float* x, std::size_t count, Half* halves);
  void (*activate)(std::uint32_t activation, float threshold, float* x, std::size_t count);
  // `centre` makes it a layer norm. `bias` may be null.
  void (*normalize)(const float* x, std::size_t count, bool centre, float epsilon, const float* weight,
                    const float* bias, float* y);
  // Each lists the indices in [begin, end) whose values pass, and returns how many there are.
  std::size_t (*list_at_least)(const float* values, std::size_t begin, std::size_t end, float threshold,
                               std::uint32_t* list);
  std::size_t (*list_nonzero)(const float* values, std::size_t begin, std::size_t end, std::uint32_t* list);
  // Takes up to three queries, or exactly `tile_queries`.
  void (*attend)(const AttentionTile& tile);
  std::size_t tile_queries;
  // Reads `streams` equal runs of whole cache lines side by side. The digest keeps the reads from being dropped.
  std::int32_t (*read_memory)(const std::uint8_t* bytes, std::size_t count, std::size_t streams);
  // Null, or to be called for tokens 0 and 1, 2 and 3, ... of a tile once they are quantised. It rearranges
  // units[0] and units[1], units[stride] and units[stride + 1], ... as `multiply` expects them.
  void (*pair_tokens)(QuantizedUnit* units, std::size_t count, std::size_t stride);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;
extern const Kernels kDotprodKernels;
extern const Kernels kI8mmKernels;

}  // namespace powerinfer::cpu
