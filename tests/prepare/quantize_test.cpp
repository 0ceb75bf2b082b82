#include "daemon/prepare/quantize.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "daemon/prepare/half.hpp"
#include "tests/engine/reference/matrices.hpp"
#include "tests/prepare/fixtures.hpp"

namespace powerinfer::testing {
namespace {

using enum TensorType;

std::vector<float> after_round_trip(TensorType type, const std::vector<float>& values) {
  std::vector<std::byte> storage(bytes_of(type, values.size()) + 1, std::byte{0xFF});
  const auto unaligned = std::span(storage).subspan(1);
  encode_row(type, values, unaligned);
  std::vector<float> decoded(values.size());
  decode_row(type, unaligned, decoded);
  return decoded;
}

TEST(Half, EveryValueMatchesItsDefinitionAndTiesRoundToEven) {
  for (std::uint16_t half = 0; half < 0x7BFF; ++half) {
    const int exponent = half >> 10, fraction = half & 1023;
    const float value = std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
    const float middle = (value + widen_f16(half + 1)) / 2;
    ASSERT_EQ(widen_f16(half), value);
    ASSERT_EQ(narrow_to_f16(-value), half | 0x8000);
    ASSERT_EQ(narrow_to_f16(middle), half + half % 2);
    ASSERT_EQ(narrow_to_f16(std::nextafter(middle, 0.0F)), half);
  }
  EXPECT_TRUE(std::isinf(widen_f16(0x7C00)));
  EXPECT_TRUE(std::isnan(widen_f16(0x7E00)));
  EXPECT_EQ(narrow_to_bf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(narrow_to_bf16(1 + 0x3p-8F), 0x3F82);
}

// The bounds are llama.cpp's errors on normal weights, and 2% more for the size of the sample.
TEST(Quantize, ErrorIsAsLowAsLlamaCppsAtAnyScale) {
  const std::map<TensorType, double> bounds{{kQ8_0, 0.00535}, {kQ4_0, 0.0860}, {kQ4_K, 0.0714},   {kQ6_K, 0.0178},
                                            {kQ5_K, 0.0362},  {kQ3_K, 0.151},  {kQ2_K, 0.297},    {kQ4_1, 0.0783},
                                            {kQ5_0, 0.0428},  {kQ5_1, 0.0379}, {kIQ4_NL, 0.0762}, {kIQ4_XS, 0.0768},
                                            {kMXFP4, 0.114}};
  for (const auto& [type, bound] : bounds) {
    for (const float scale : {0.05F, 1.0F, 1e5F}) {
      std::vector<float> values = seeded_weights(16384, 1);
      for (float& value : values) value *= scale;
      EXPECT_LT(relative_error(values, after_round_trip(type, values)), bound * 1.02) << type_name(type) << scale;
    }
  }
}

TEST(Quantize, OddBlocksComeBackClose) {
  const std::map<std::string, std::function<float(int)>> patterns{
      {"zeros", [](int) { return 0.0F; }},
      {"positive constant", [](int) { return 3.0F; }},
      {"negative constant", [](int) { return -3.0F; }},
      {"one spike", [](int i) { return i == 77 ? -5.0F : 0.0F; }},
      {"positive ramp", [](int i) { return 1 + static_cast<float>(i) / 256; }},
      {"negative ramp", [](int i) { return -1 - static_cast<float>(i) / 256; }},
      {"extremes", [](int i) { return i % 2 == 0 ? 65504.0F : -65504.0F; }},
      {"subnormal", [](int i) { return static_cast<float>(i % 3 - 1) * 1e-42F; }}};
  // These have wider gaps between their levels. MXFP4 has 4 and 6 times a power of two, but not 5.
  const std::map<TensorType, double> coarse{{kQ3_K, 7}, {kQ2_K, 6}, {kMXFP4, 5}};
  for (const TypeLayout& layout : supported_types()) {
    const double parts = coarse.contains(layout.type) ? coarse.at(layout.type) : 16;
    for (const auto& [name, pattern] : patterns) {
      std::vector<float> values;
      float peak = 0;
      for (int i = 0; i < 256; ++i) peak = std::max(peak, std::abs(values.emplace_back(pattern(i))));
      const std::vector<float> decoded = after_round_trip(layout.type, values);
      for (int i = 0; i < 256; ++i)
        ASSERT_NEAR(decoded[i], values[i], peak / parts + 1e-30) << layout.name << " " << name;
    }
  }
}

// The expected sums are those of the Python package gguf, for blocks of the same bytes.
TEST(Quantize, DecodesBlocksAsTheGgufPackageDoes) {
  const std::map<TensorType, double> expected{
      {kQ8_0, 23871.826171875},  {kQ4_0, -41433.74609375},      {kQ4_K, 6732398.8623046875},
      {kQ6_K, -3173714.578125},  {kQ5_K, 14857836.166992188},   {kQ3_K, 151790.875},
      {kQ2_K, 232891.318359375}, {kQ4_1, 271248.015625},        {kQ5_0, -67507.134765625},
      {kQ5_1, 564790.724609375}, {kIQ4_NL, -536431.8251953125}, {kIQ4_XS, -6275983.271484375},
      {kMXFP4, 11177.375}};
  for (const auto& [type, sum] : expected) {
    std::vector<std::byte> bytes(bytes_of(type, 256));
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>((i * i * 7 + i * 37 + 11) % 251);
    const TypeLayout& layout = layout_of(type);
    for (std::size_t block = 0; block < bytes.size(); block += layout.block_bytes) {
      int top = 0x3C;  // of factors near 1, and then near a half
      for (const std::size_t offset : factor_offsets(type)) {
        if (type == kMXFP4)
          bytes[block] = static_cast<std::byte>(std::to_integer<int>(bytes[block]) % 8 + 124);
        else
          bytes[block + offset + 1] = static_cast<std::byte>(std::exchange(top, 0x38));
      }
    }
    std::vector<float> values(256);
    decode_row(type, bytes, values);
    double weighted = 0;
    for (std::size_t i = 0; i < values.size(); ++i) weighted += double{values[i]} * static_cast<double>(i + 1);
    EXPECT_DOUBLE_EQ(weighted, sum) << type_name(type);
  }
}

TEST(Quantize, RefusesWhatATypeCannotHold) {
  std::vector<float> values(256);
  for (const TypeLayout& layout : supported_types()) {
    for (const float bad : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
      values[200] = bad;
      EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "damaged", [&] { after_round_trip(layout.type, values); }));
    }
  }
  values[200] = 65519;
  EXPECT_EQ(after_round_trip(kF16, values)[200], 65504);
  values[200] = 65520;
  EXPECT_TRUE(
      fails_with(ErrorKind::kBadModel, "too large for F16; use --type BF16", [&] { after_round_trip(kF16, values); }));
  values[200] = std::numeric_limits<float>::max();
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, "use --type F32", [&] { after_round_trip(kBF16, values); }));
}

TEST(GgufWriter, WritesWhatTheReaderReads) {
  const TemporaryFolder folder;
  Metadata metadata;
  metadata.set_integer("general.alignment", 64);
  metadata.set_strings("strings", {"", std::string("a\0b", 3)});
  metadata.set_reals("reals", {0.5, -2});
  metadata.set_flag("flag", true);
  metadata.set("i16", {ValueType::kI16, true, Metadata::Integers{-3, 4}});
  metadata.set("u64", {ValueType::kU64, false, Metadata::Integers{std::int64_t{1} << 40}});
  metadata.set("f64", {ValueType::kF64, false, Metadata::Reals{0.1}});
  const std::vector<FloatTensor> tensors{{"odd", kF32, {3}, {1, 2, 3}}, {"next", kF16, {1, 2}, {4, 5}}};
  write_gguf(folder / "m", metadata, tensors, true);

  const LoadedGguf file(folder / "m");
  EXPECT_TRUE(file.gguf.sparse);
  for (const auto& [key, value] : metadata.entries()) {
    const Metadata::Value& read = file.gguf.metadata.entries().at(key);
    EXPECT_TRUE(read.type == value.type && read.is_array == value.is_array && read.items == value.items) << key;
  }
  EXPECT_THAT(file.values("odd"), ElementsAre(1, 2, 3));
  EXPECT_THAT(file.values("next"), ElementsAre(4, 5));
  EXPECT_EQ(file.tensor("next").data.data() - file.tensor("odd").data.data(), 64);
}

TEST(GgufWriter, RefusesTooLittleOrTooMuchData) {
  const TemporaryFolder folder;
  const std::vector<TensorInfo> tensors{{"t", kF32, {2}}};
  GgufWriter writer(OutputFile(folder / "m"), {}, tensors, false);
  writer.append(std::vector<std::byte>(7));
  EXPECT_TRUE(fails_with(ErrorKind::kInternal, "0 of 1", [&] { writer.finish(); }));
  EXPECT_TRUE(fails_with(ErrorKind::kInternal, "more data", [&] { writer.append(std::vector<std::byte>(2)); }));
}

}  // namespace
}  // namespace powerinfer::testing
