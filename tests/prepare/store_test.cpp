#include <sys/stat.h>

#include <atomic>
#include <thread>

#include "daemon/store/model_draft.hpp"
#include "daemon/store/split_files.hpp"
#include "tests/prepare/fixtures.hpp"

namespace powerinfer::testing {
namespace {

namespace fs = std::filesystem;

class Store : public StoreTest {
 protected:
  StoredModel publish(const std::string& name, std::string_view content = "weights") {
    const auto draft = ModelDraft::try_open(store_, name);
    write_file(draft->add_file("model.gguf"), content);
    write_file(draft->add_file("activation/activation_0.pt"), "counts");
    return draft->publish();
  }
  fs::path drop(const std::string& relative, std::string_view content = "mine") {
    write_file(store_.folder() / relative, content);
    return store_.folder() / relative;
  }
  fs::path found(std::string_view name) const { return store_.find(name).value_or(StoredModel{}).path; }
};

TEST_F(Store, ReadingMakesNoFolder) {
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_THAT(store_.partial(), IsEmpty());
  EXPECT_FALSE(store_.find("m"));
  EXPECT_TRUE(fails_with(ErrorKind::kModelNotFound, "no model named m", [&] { store_.remove("m"); }));
  EXPECT_FALSE(fs::exists(store_.folder()));
}

TEST_F(Store, KeepsAnyNameApartInFilesThatWindowsAccepts) {
  const Names names{"A/b:Q4_0", "CON", "a/b:Q4_0", "a/b_Q4_0", "nul.txt", "what? <*> \"x\".", std::string(400, 'x'),
                    "模型"};
  for (const std::string& name : names) publish(name, name);
  EXPECT_EQ(names_of(store_.list()), names);
  for (const std::string& name : names) EXPECT_EQ(read_file(found(name)), name);
  for (const auto& entry : fs::recursive_directory_iterator(store_.folder())) {
    EXPECT_THAT(entry.path().filename().string(), ::testing::MatchesRegex("[A-Za-z0-9_.-]{0,99}[A-Za-z0-9]"));
  }
  EXPECT_EQ(portable_file_name("nul.gguf"), "_nul.gguf");
  EXPECT_EQ(portable_file_name("COM1"), "_COM1");
  EXPECT_EQ(portable_file_name(".."), "_._");
}

TEST_F(Store, ReadsLayoutOne) {
  drop("powerinfer-store/version", "1\r\n");
  drop("powerinfer-store/models/a-af63dc4c8601ec8c/model.json", R"({"name": "a", "files": ["m.gguf"], "new": 1})");
  const fs::path file = drop("powerinfer-store/models/a-af63dc4c8601ec8c/m.gguf");
  EXPECT_EQ(found("a"), file);
  EXPECT_THAT(names_of(store_.list()), ElementsAre("a"));
}

TEST_F(Store, RefusesANewerLayoutAndLeavesItAlone) {
  const fs::path file = publish("a").path;
  drop("powerinfer-store/version", "2\n");
  const std::vector<std::function<void()>> uses{[&] { store_.list(); }, [&] { store_.partial(); }, [&] { found("a"); },
                                                [&] { store_.remove("a"); }, [&] { publish("b"); }};
  for (const auto& use : uses) EXPECT_TRUE(fails_with(ErrorKind::kStorageFailed, "newer release", use));
  EXPECT_TRUE(fs::exists(file));
}

TEST_F(Store, FindsDroppedFilesByEveryName) {
  const fs::path top = drop("top.gguf"), deep = drop("a/b/deep.GGUF");
  drop("notes.txt");
  drop("._top.gguf");
  fs::create_directories(store_.folder() / "folder.gguf");
  mkfifo((store_.folder() / "pipe.gguf").c_str(), 0600);
  fs::create_symlink(scratch_ / "nowhere", store_.folder() / "dangling.gguf");
  EXPECT_THAT(names_of(store_.list()), ElementsAre("a/b/deep", "top"));
  for (const char* name : {"top", "top.gguf"}) EXPECT_EQ(found(name), top) << name;
  for (const char* name : {"a/b/deep", "a/b/deep.GGUF", "deep", "deep.GGUF"}) EXPECT_EQ(found(name), deep) << name;
  for (const char* name : {"notes.txt", "folder", "pipe", "dangling", "._top", ""}) EXPECT_EQ(found(name), "") << name;
  EXPECT_EQ(store_.find("deep")->name, "a/b/deep");
}

TEST_F(Store, EveryListedNameFindsItsOwnFile) {
  publish("m");
  for (const char* file : {"m.gguf", "m.gguf.gguf", "m-00001-of-00002.gguf", "x/twin.gguf", "y/twin.gguf"}) drop(file);
  ASSERT_EQ(store_.list().size(), 6);
  for (const StoredModel& model : store_.list()) EXPECT_EQ(found(model.name), model.path) << model.name;
  EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "x/twin.gguf or y/twin.gguf", [&] { store_.remove("twin"); }));
}

TEST_F(Store, NoNameLeavesTheFolder) {
  const fs::path outside = scratch_ / "other/secret.gguf";
  write_file(outside, "secret");
  drop("sub/m.gguf");
  fs::create_directory_symlink(scratch_ / "other", store_.folder() / "linked");
  for (const std::string& name : Names{"../other/secret", "sub/../../other/secret.gguf", outside, "linked/secret",
                                       "secret", std::string("sub/m.gguf\0.gguf", 16), std::string(5000, 'x')}) {
    EXPECT_TRUE(fails_with(ErrorKind::kModelNotFound, "no model", [&] { store_.remove(name); })) << name;
  }
  for (const std::string& name :
       Names{"", "..", "/etc/m", "a/../b", "a\\..\\b", "a\nb", "\xFF", std::string(401, 'x')}) {
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "choose", [&] { publish(name); })) << name;
  }
  fs::create_symlink(outside, store_.folder() / "link.gguf");
  EXPECT_EQ(store_.remove("link").bytes, 6);
  EXPECT_EQ(read_file(outside), "secret");
  EXPECT_THAT(names_of(store_.list()), ElementsAre("sub/m"));
}

TEST_F(Store, ListsASplitModelOnceAndNamesAMissingPart) {
  const fs::path first = drop("big-00001-of-00003.gguf", "1"), second = drop("big-00002-of-00003.gguf", "22");
  const fs::path third = drop("big-00003-of-00003.gguf", "333");
  EXPECT_THAT(names_of(store_.list()), ElementsAre("big"));
  for (const char* name : {"big", "big.gguf", "big-00002-of-00003", "big-00003-of-00003.gguf"}) {
    EXPECT_EQ(found(name), first) << name;
  }
  EXPECT_EQ(store_.find("big")->bytes, 6);
  EXPECT_THAT(model_parts(second), ElementsAre(first, second, third));
  fs::remove(first);
  EXPECT_THAT(names_of(store_.list()), ElementsAre("big"));
  EXPECT_TRUE(fails_with(ErrorKind::kBadModel, first.string(), [&] { model_parts(found("big")); }));
  store_.remove("big");
  EXPECT_TRUE(fs::is_empty(store_.folder()));
}

TEST_F(Store, KeepsWhatTheUserPutInAModelsFolder) {
  const fs::path folder = publish("m").path.parent_path();
  write_file(folder / "tuned.gguf", "mine");
  EXPECT_EQ(found("tuned"), folder / "tuned.gguf");
  store_.remove("m");
  EXPECT_EQ(found("m"), "");
  EXPECT_FALSE(fs::exists(folder / "activation"));
  publish("m", "again");
  EXPECT_EQ(read_file(found("m")), "again");
  EXPECT_EQ(read_file(found("tuned")), "mine");
  EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, "in the way", [&] { publish("m", "third"); }));
  EXPECT_EQ(read_file(found("m")), "again");
}

TEST_F(Store, AModelWhoseFileWasDeletedCanBeMadeAgain) {
  fs::remove(publish("m").path);
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_EQ(read_file(publish("m", "again").path), "again");
  EXPECT_EQ(store_.list().size(), 1);
}

TEST_F(Store, ADraftIsNoModelAndHoldsItsName) {
  auto draft = ModelDraft::try_open(store_, "m");
  write_file(draft->downloads() / "m.gguf", "half");
  write_file(draft->add_file("m.gguf"), "out");
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_EQ(found((draft->downloads() / "m.gguf").lexically_relative(store_.folder()).string()), "");
  EXPECT_EQ(ModelDraft::try_open(ModelStore(store_.folder()), "m"), nullptr);
  EXPECT_TRUE(fails_with(ErrorKind::kBusy, "being written", [&] { store_.remove("m"); }));
  draft.reset();
  EXPECT_THAT(names_of(store_.partial()), ElementsAre("m"));
  const fs::path namesake = drop("m.gguf");
  EXPECT_EQ(store_.remove("m").bytes, 4);
  EXPECT_THAT(store_.partial(), IsEmpty());
  EXPECT_TRUE(fs::exists(namesake));
}

TEST_F(Store, ALockHasOneHolderAtATime) {
  std::atomic<int> holders = 0, overlaps = 0;
  const auto contend = [&] {
    for (int taken = 0; taken < 300;) {
      const auto lock = FileLock::try_take(scratch_ / "lock");
      if (!lock) continue;
      ++taken;
      if (++holders > 1) ++overlaps;
      static_cast<void>(is_file(scratch_ / "lock"));
      --holders;
    }
  };
  std::thread other(contend);
  contend();
  other.join();
  EXPECT_EQ(overlaps, 0);
}

}  // namespace
}  // namespace powerinfer::testing
