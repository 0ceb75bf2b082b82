// Models that are larger than the host's memory.
#include <cstdlib>
#include <fstream>
#include <set>

#include "daemon/store/mapped_file.hpp"
#include "plugins/cpu/pager.hpp"
#include "tests/engine/harness/tiny_model.hpp"
#include "tests/engine/reference/matrices.hpp"
#include "tests/placement/rig.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

// Does what a pager says to a memory of one-byte blocks.
class PagerRig {
 public:
  PagerRig(std::size_t always_used, std::size_t others, std::size_t budget) : file_(always_used + others) {
    for (std::size_t i = 0; i < file_.size(); ++i) pager.add({&file_[i], 1}, i < always_used);
    pager.set_budget(budget);
  }

  // Returns how many blocks it read.
  std::size_t use(std::size_t block) {
    const bool is_there = memory_.contains(&file_[block]);
    EXPECT_EQ(pager.use(block, 1, ++now_), is_there);
    for (const cpu::Bytes range : pager.take_missing()) {
      for (const std::byte& each : range) EXPECT_TRUE(memory_.insert(&each).second);
    }
    EXPECT_TRUE(memory_.contains(&file_[block]));
    for (const cpu::Bytes range : pager.take_surplus(now_)) {
      for (const std::byte& each : range) EXPECT_EQ(memory_.erase(&each), 1);
    }
    return is_there ? 0 : 1;
  }

  std::size_t use_all(std::size_t first, std::size_t count) {
    std::size_t read = 0;
    for (std::size_t i = 0; i < count; ++i) read += use(first + i);
    return read;
  }

  std::size_t held() const { return memory_.size(); }

  cpu::Pager pager;

 private:
  std::vector<std::byte> file_;
  std::set<const std::byte*> memory_;
  std::uint64_t now_ = 0;
};

TEST(Pager, ReadsOnlyWhatDoesNotFitOfALoop) {
  for (const std::size_t always_used : {200, 0}) {
    PagerRig rig(always_used, 200 - always_used, 160);
    EXPECT_EQ(rig.use_all(0, 200), 200);
    for (int token = 0; token < 3; ++token) EXPECT_EQ(rig.use_all(0, 200), 200 - 150);
  }
}

TEST(Pager, KeepsTheHotAndFollowsThemWithinAChangingBudget) {
  Random random(1);
  PagerRig rig(20, 400, 128);
  rig.use_all(20, 400);
  for (const auto& [first_hot, budget] : {std::pair{340, 128}, {100, 96}}) {
    rig.pager.set_budget(budget);
    std::size_t hot_reads = 0;
    for (int token = 0; token < 300; ++token) {
      if (token % 50 == 0) rig.pager.age();
      std::size_t read = rig.use_all(0, 20);
      for (int i = 0; i < 8; ++i) read += rig.use(first_hot + random() % 60);
      for (int i = 0; i < 4; ++i) rig.use(20 + random() % 400);
      ASSERT_LE(rig.held(), budget);
      if (token >= 200) hot_reads += read;
    }
    EXPECT_LE(hot_reads, 8) << "of 2800";
  }
}

TEST(Pager, DropsNothingBeforeItsTime) {
  const std::array<std::byte, 8> file{};
  cpu::Pager pager;
  pager.use(pager.add(file, false), 1, 5);
  EXPECT_EQ(pager.take_surplus(4).size(), 0);
  EXPECT_EQ(pager.take_surplus(5).size(), 1);
}

std::uint64_t resident_bytes(const MappedFile& file) {
  std::ifstream maps("/proc/self/smaps");
  const std::string start = fmt::format("{:x}-", reinterpret_cast<std::uintptr_t>(file.bytes().data()));
  std::string word;
  while (maps >> word && !word.starts_with(start)) continue;
  while (maps >> word && word != "Rss:") continue;
  std::uint64_t kibibytes = 0;
  maps >> kibibytes;
  return kibibytes << 10;
}

class Paging : public ::testing::Test {
 protected:
  void TearDown() override { unsetenv("POWERINFER_CPU_MEMORY"); }

  const Rig rig_;
};

TEST_F(Paging, GivesTheSameBitsInLessMemory) {
  for (const ModelSpec& spec :
       {ModelSpec{.name = "dense", .width = 256, .neurons = 2048},
        {.name = "sparse", .sparse = true, .width = 256, .neurons = 2048},
        {.name = "mixture", .width = 256, .neurons = 256, .experts = 8},
        {.name = "early router", .architecture = "smallthinker", .width = 256, .neurons = 256, .experts = 8}}) {
    const TemporaryFolder folder;
    write_file(folder / "model.gguf", TinyModel(spec).file());
    const MappedFile file(folder / "model.gguf");
    const Gguf gguf = parse_gguf(file.bytes());
    const Graph graph = record_graph(gguf);
    const auto logits_within = [&](std::size_t bytes) {
      setenv("POWERINFER_CPU_MEMORY", std::to_string(bytes).c_str(), 1);
      Engine engine(graph, rig_.host(), 8, Backing::kMappedFile);
      Sequence sequence(engine.pages());
      feed(engine, sequence, graph, random_tokens(24, spec.vocabulary, 1), 8);
      return feed(engine, sequence, graph, random_tokens(8, spec.vocabulary, 2), 1);
    };
    const std::size_t size = file.bytes().size();
    // Enough to need no paging, and too little for copies, which would replace the file's pages.
    const std::vector<float> expected = logits_within(size / 4 * 5);
    EXPECT_GT(resident_bytes(file), size * 9 / 10) << spec.name;
    EXPECT_EQ(logits_within(size / 8), expected) << spec.name;
    EXPECT_LT(resident_bytes(file), size * 3 / 4) << spec.name;
  }
}

TEST_F(Paging, RefusesALimitThatIsNoNumber) {
  setenv("POWERINFER_CPU_MEMORY", "4 gigs", 1);
  EXPECT_TRUE(fails_with(ErrorKind::kBackendFailed, "'4 gigs'; give a number", [&] { rig_.host().load_weights({}); }));
}

}  // namespace
}  // namespace powerinfer::testing
