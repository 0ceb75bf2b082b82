// Calls each kernel once, between two calls of trace_mark(), and prints a line for each: the path, the kernel, the
// type, and how many multiply-adds it did. scripts/arm_instructions.py counts the instructions between the marks.
#include <powerinfer_allowance.h>

#include <cstdio>
#include <numeric>
#include <utility>
#include <vector>

#include "plugins/cpu/kernels/kernels.hpp"

extern "C" [[gnu::noinline]] void trace_mark() { asm volatile(""); }

namespace powerinfer::cpu {
namespace {

constexpr std::uint32_t kRows = 16;
constexpr std::uint32_t kColumns = 4096;

constexpr std::pair<const char*, std::uint32_t> kTypes[]{{"Q4_0", PI_Q4_0},   {"Q8_0", PI_Q8_0}, {"Q4_K", PI_Q4_K},
                                                         {"Q6_K", PI_Q6_K},   {"F16", PI_F16},   {"BF16", PI_BF16},
                                                         {"signs", PI_SIGNS}, {"F32", PI_F32}};

template <class Call>
void trace(const Kernels& path, const char* kernel, const char* type, std::size_t multiply_adds, Call call) {
  std::printf("%s\t%s\t%s\t%zu\n", path.name, kernel, type, multiply_adds);
  trace_mark();
  call();
  trace_mark();
}

// No kernel branches on a value, so all data is zero.
void call_products(const Kernels& path, const char* name, std::uint32_t type) {
  static const std::vector<float> zeros(kTileTokens * kColumns);
  static std::vector<float> y(kColumns);
  const FormatKernels& format = *path.format(type);
  const auto row_bytes = static_cast<std::uint32_t>(pi_row_data_bytes(type, kColumns));
  const pi_tensor matrix{
      .type = type, .rows = kRows, .columns = kColumns, .row_bytes = row_bytes, .data = zeros.data()};
  const auto whole = format.multiply_interleaved != nullptr ? format.multiply_interleaved : format.multiply;
  std::uint32_t list[kRows];
  std::iota(list, list + kRows, 0);
  const Rows listed{.count = kRows, .list = list};
  constexpr std::size_t kWeights = kRows * kColumns;

  trace(path, "one token", name, kWeights, [&] { whole(matrix, {.count = kRows}, zeros.data(), 1, y.data(), 0); });
  // A quarter of the rows keeps the trace short.
  trace(path, "64 tokens", name, kWeights / 4 * kTileTokens,
        [&] { whole(matrix, {.count = kRows / 4}, zeros.data(), kTileTokens, y.data(), kRows); });
  if (format.add_rows == nullptr) return;
  trace(path, "sparse gate, up", name, kWeights,
        [&] { format.multiply(matrix, listed, zeros.data(), 1, y.data(), 0); });
  trace(path, "sparse down", name, kWeights,
        [&] { format.add_rows(matrix, listed, zeros.data(), 0, kColumns, y.data()); });
}

void call_attention(const Kernels& path, const char* kernel, std::size_t queries) {
  constexpr std::size_t kHead = 128;
  constexpr std::size_t kPages = 8;
  constexpr std::size_t kLength = kPages * PI_PAGE_TOKENS;
  static const std::vector<Half> page(2 * kHead * PI_PAGE_TOKENS);
  const Half* const pages = page.data();
  const std::uint32_t page_table[kPages] = {};
  const float query[kHead] = {};
  float result[kHead];
  const AttentionTile tile{.pages = &pages,
                           .page_table = page_table,
                           .head_size = kHead,
                           .scale = 1,
                           .count = queries,
                           .queries = {query, query, query},
                           .results = {result, result, result},
                           .ends = {kLength, kLength, kLength}};
  trace(path, kernel, "F16", queries * kLength * 2 * kHead, [&] { path.attend(tile); });
}

}  // namespace
}  // namespace powerinfer::cpu

int main() {
  using namespace powerinfer::cpu;
  for (const Kernels* path : {&kPortableKernels, &kNeonKernels, &kDotprodKernels, &kI8mmKernels}) {
    for (const auto& [name, type] : kTypes) call_products(*path, name, type);
    call_attention(*path, "attention, 1 query", 1);
    call_attention(*path, "attention, 3 queries", 3);
  }
}
