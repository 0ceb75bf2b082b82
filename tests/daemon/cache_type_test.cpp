// Keys and values in Q8_0.
#include "tests/daemon/gpu_fixture.hpp"
#include "tests/engine/harness/harness.hpp"
#include "tests/engine/harness/planted_model.hpp"
#include "tests/engine/reference/matrices.hpp"

namespace powerinfer::testing {
namespace {

class CacheType : public GpuTest {
 protected:
  // Two layers, each with one head of 32 values for keys and one for values.
  static constexpr int kHalvesBytes = 2 * 2 * 64;
  static constexpr int kQuantizedBytes = 2 * 2 * 34;

  CacheType() {
    for (const char* name : {"wide.gguf", "twin.gguf"}) write_file(models_ / name, planted_model({}).file());
  }

  std::vector<float> logits_from(const std::string& model) {
    const Json tokens = Json::array_of(random_tokens(40, 260, 1));
    const Json result = call("score", {{"model", model}, {"tokens", tokens}, {"logits", true}});
    std::vector<float> logits;
    for (const Json& row : result["logits"].as_array()) {
      for (const Json& logit : row.as_array()) logits.push_back(static_cast<float>(logit.as_number()));
    }
    return logits;
  }

  Json long_reply() {
    return call("generate", {{"model", "wide"},
                             {"tokens", Json::Array{9, 10}},
                             {"max_tokens", 70},
                             {"ignore_eos", true},
                             {"temperature", 1},
                             {"seed", 5}});
  }

  fs::path config_ = home_ / "config/powerinfer/powerinferd.toml";
};

TEST_F(CacheType, QuantizingSavesMemoryAndChangesLogitsALittle) {
  write_file(config_, "[models.twin]\ncache_type = 'f16'");
  start({"--cache-type", "q8_0"});
  EXPECT_TRUE(
      has_fields(call("show", {{"model", "wide"}}), {{"cache_type", "q8_0"}, {"kv_bytes_per_token", kQuantizedBytes}}));
  EXPECT_TRUE(
      has_fields(call("show", {{"model", "twin"}}), {{"cache_type", "f16"}, {"kv_bytes_per_token", kHalvesBytes}}));
  // The logits have a deviation of about 2.
  const double change = largest_difference(logits_from("wide"), logits_from("twin"));
  EXPECT_GT(change, 0);
  EXPECT_LT(change, 0.2);
  long_reply();
  await_entry("wide", {{"cache_type", "q8_0"}, {"cached_bytes", 3 * PI_PAGE_TOKENS * kQuantizedBytes}});
  EXPECT_EQ(entry("twin")["cache_type"], "f16");
}

TEST_F(CacheType, HeadsThatAreNotWholeBlocksAreRefusedWithARemedy) {
  write_file(config_, "cache_type = 'q8_0'\n[models.b]\ncache_type = 'f16'");
  start();
  for (const char* method : {"load", "show"}) {
    EXPECT_TRUE(
        is_error(ask(method, {{"model", "a"}}), "unsupported_model", {"a.gguf", "16 values", "cache_type = \"f16\""}));
  }
  EXPECT_EQ(call("load", {{"model", "b"}})["cache_type"], "f16");
}

TEST_F(CacheType, AnUnknownOneIsRefused) {
  EXPECT_TRUE(refuses_to_start({"--cache-type", "q4_0"}, 2, {"f16 or q8_0", "'q4_0'"}));
  write_file(config_, "[models.a]\ncache_type = 8");
  EXPECT_TRUE(refuses_to_start({}, 1, {"line 2: cache_type must be f16 or q8_0"}));
}

// A reserve that grows moves the pages to a new cache, through the host.
TEST_F(CacheType, AGpusPagesKeepTheirContentsWhenItsReserveGrows) {
  start_gpu({"--cache-type", "q8_0", "--reserve-tokens", "96"});
  const Json plan = call("show", {{"model", "wide"}, {"vram_budget", "8M"}})["placement"];
  EXPECT_LT(plan["kv_bytes"].as_integer(), 96 * kHalvesBytes);
  const Json unmoved = long_reply();
  EXPECT_TRUE(ran_as_asked_on("emulated:0", unmoved));
  stop();
  start_gpu({"--cache-type", "q8_0", "--reserve-tokens", "32"});
  EXPECT_EQ(call("load", {{"model", "wide"}})["reserved_tokens"], 32);
  EXPECT_EQ(long_reply()["text"], unmoved["text"]);
  EXPECT_GE(entry("wide")["reserved_tokens"].as_integer(), 72);
}

}  // namespace
}  // namespace powerinfer::testing
