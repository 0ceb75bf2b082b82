#include "daemon/prepare/pull.hpp"

#include <cstdlib>
#include <future>

#include "daemon/prepare/download.hpp"
#include "daemon/prepare/prepare.hpp"
#include "daemon/prepare/safetensors.hpp"
#include "tests/prepare/fixtures.hpp"
#include "tests/support/fake_hub.hpp"

namespace powerinfer::testing {
namespace {

using namespace std::chrono_literals;

std::string small_gguf(unsigned seed, const std::string& architecture = "llama") {
  return gguf_bytes({{"weights", TensorType::kF32, {2048}, seeded_weights(2048, seed)}}, {}, architecture);
}

// Its tensor claims to be IQ2_XXS.
std::string unsupported_gguf() {
  std::string bytes = small_gguf(0);
  bytes[bytes.find("weights") + 7 + 4 + 8] = 16;
  return bytes;
}

class Pulling : public StoreTest {
 protected:
  Pulling() { hub_.add_file("o/r", "m.gguf", content_); }

  StoredModel pull(const std::string& model = "o/r") {
    request_.model = model;
    return pull_model(store_, request_, control_);
  }
  ::testing::AssertionResult pull_fails(ErrorKind kind, std::string_view words, const std::string& model = "o/r") {
    return fails_with(kind, words, [&] { pull(model); });
  }
  void on_download(const std::function<void(HubResponse&)>& change) {
    hub_.set_hook([change](const HubRequest& request, HubResponse& response) {
      if (request.is_download()) change(response);
    });
  }
  // The server stalls after this many bytes, and then the user cancels.
  void abandon_after(std::size_t bytes) {
    on_download([bytes](HubResponse& response) {
      response.cut_after = bytes;
      response.stall = true;
    });
    control_.cancelled = [&] { return store_.partial().at(0).bytes >= bytes; };
    EXPECT_TRUE(pull_fails(ErrorKind::kCancelled, "cancelled"));
    control_.cancelled = {};
    hub_.set_hook({});
  }
  Names ranges() const {
    Names asked;
    for (const HubRequest& request : hub_.downloads()) asked.push_back(request.header("range"));
    return asked;
  }
  bool pulls_intact() { return read_file(pull().path) == content_; }

  const std::string content_ = small_gguf(1);
  FakeHub hub_;
  PullRequest request_{.endpoint = hub_.endpoint() + "/", .retry = {.attempts = 3, .first_pause = 1ms}};
};

TEST_F(Pulling, StoresTheModelAndItsProfileAtOneRevisionAndOnlyOnce) {
  hub_.add_file("o/sparse", "sub dir/a #1?.q4.powerinfer.gguf", content_);
  for (int i = 0; i < 7; ++i)
    hub_.add_file("o/sparse", fmt::format("activation/activation_{}.pt", i), std::string(i, 'x'));
  hub_.add_file("o/sparse", "activation/../../escape.pt", "x");
  const StoredModel model = pull("o/sparse:Q4_0");
  EXPECT_EQ(model.name, "o/sparse:Q4_0");
  EXPECT_EQ(model.path.filename(), "a__1_.q4.powerinfer.gguf");
  EXPECT_TRUE(read_file(model.path) == content_);
  for (int i = 0; i < 7; ++i) {
    EXPECT_EQ(read_file(model.path.parent_path() / fmt::format("activation/activation_{}.pt", i)).size(), i);
  }
  EXPECT_THAT(hub_.downloads("escape.pt"), IsEmpty());
  for (const HubRequest& request : hub_.downloads()) EXPECT_THAT(request.target, HasSubstr("/resolve/00000000"));
  EXPECT_EQ(progress_.back().done, content_.size() + 21);
  EXPECT_EQ(progress_.back().total, content_.size() + 21);
  EXPECT_THAT(store_.partial(), IsEmpty());

  const std::size_t requests = hub_.requests().size();
  EXPECT_EQ(pull("o/sparse:Q4_0").path, model.path);
  EXPECT_EQ(hub_.requests().size(), requests);
}

TEST_F(Pulling, TakesEveryPartOfASplitModel) {
  hub_.add_file("o/split", "m-00001-of-00002.gguf", content_);
  hub_.add_file("o/split", "m-00002-of-00002.gguf", content_);
  EXPECT_EQ(pull("o/split").bytes, 2 * content_.size());
  EXPECT_THAT(names_of(store_.list()), ElementsAre("o/split"));
}

TEST_F(Pulling, ResumesAfterARestart) {
  abandon_after(3000);
  store_ = ModelStore(store_.folder());
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_THAT(names_of(store_.partial()), ElementsAre("o/r"));
  EXPECT_TRUE(pulls_intact());
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=3000-"));
}

TEST_F(Pulling, CopesWithAServerThatIgnoresRanges) {
  abandon_after(3000);
  on_download([&](HubResponse& response) { response = {200, content_}; });
  EXPECT_TRUE(pulls_intact());
  EXPECT_EQ(ranges().size(), 2);
}

TEST_F(Pulling, NeverContinuesAnotherRevisionsBytes) {
  abandon_after(3000);
  hub_.add_file("o/r", "m.gguf", small_gguf(2));
  EXPECT_TRUE(read_file(pull().path) == small_gguf(2));
  EXPECT_THAT(ranges(), ElementsAre("", ""));
}

TEST_F(Pulling, StartsOverIfTheEarlierBytesWereDamaged) {
  abandon_after(3000);
  write_file(store_.partial().at(0).path / "downloads/m.gguf", std::string(3000, '\0'));
  EXPECT_TRUE(pulls_intact());
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=3000-", ""));
}

TEST_F(Pulling, CarriesOnForAsLongAsBytesArrive) {
  on_download([](HubResponse& response) { response.cut_after = 2000; });
  EXPECT_TRUE(pulls_intact());
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=2000-", "bytes=4000-", "bytes=6000-", "bytes=8000-"));
}

TEST_F(Pulling, RetriesPassingFaultsButNotForever) {
  on_download([](HubResponse& response) { response = {503, "try later"}; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "HTTP 503"));
  EXPECT_EQ(ranges().size(), 3);
  hub_.set_hook([count = 0](const HubRequest&, HubResponse& response) mutable {
    if (++count % 3 != 0) response = {count % 3 == 1 ? 429 : 502, "not the file"};
  });
  EXPECT_TRUE(pulls_intact());
}

TEST_F(Pulling, GivesUpOnASilentServer) {
  unsetenv("HF_HUB_DOWNLOAD_TIMEOUT");
  request_.retry = {.attempts = 1, .patience = 100ms};
  hub_.set_hook([](const HubRequest&, HubResponse& response) { response = {200, "{}", {}, 0, true}; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "no data came for 0.1 s"));
}

TEST_F(Pulling, WrongBytesNeverBecomeAModel) {
  on_download([](HubResponse& response) { response.body[5000] ^= 1; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "m.gguf of o/r does not match its checksum"));
  on_download([](HubResponse& response) { response.body += "x"; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "longer than"));
  on_download([](HubResponse& response) { response = {206, "x", {{"Content-Range", "bytes 9-9/10"}}}; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "gap"));
  hub_.set_hook({});
  hub_.add_file("o/cut", "m.gguf", content_.substr(0, 4000));
  EXPECT_TRUE(pull_fails(ErrorKind::kBadModel, "m.gguf: the file is truncated", "o/cut"));
  EXPECT_THAT(store_.list(), IsEmpty());
  EXPECT_THAT(store_.partial(), IsEmpty());
}

TEST_F(Pulling, ChecksTheListingBeforeDownloading) {
  const auto list_as = [&](const std::string& body) {
    hub_.set_hook([body](const HubRequest& request, HubResponse& response) {
      if (request.target.find("/tree/") != std::string::npos) response.body = body;
    });
  };
  const auto entry = [](char digit) {
    return R"([{"type": "file", "path": "m.gguf", "lfs": {"size": 70000000000000, "oid": ")" + std::string(64, digit) +
           "\"}}]";
  };
  list_as(entry('a'));
  EXPECT_TRUE(pull_fails(ErrorKind::kStorageFailed, "of disk space"));
  list_as(R"([{"type": "file", "path": "m.gguf", "size": 9, "lfs": {"oid": "****"}}])");
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "no checksum"));
  for (const char* body : {"<html>", "{}", R"([{"type": "file", "path": "m.gguf", "size": -1}])"}) {
    list_as(body);
    EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "does not answer like a model hub")) << body;
  }
  EXPECT_THAT(hub_.downloads(), IsEmpty());
}

TEST_F(Pulling, ExplainsRefusalsAndBeingOffline) {
  EXPECT_TRUE(pull_fails(ErrorKind::kModelNotFound, "no repository o/typo", "o/typo"));
  on_download([](HubResponse& response) { response = {403, "", {{"X-Error-Message", "Gated\x1B."}}}; });
  EXPECT_TRUE(
      pull_fails(ErrorKind::kDownloadFailed, "(HTTP 403: Gated.); if the repository is gated, accept its terms"));
  EXPECT_EQ(ranges().size(), 1);
  on_download([](HubResponse& response) { response = {302, "", {{"Location", "m.gguf"}}}; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "redirects more than"));
  on_download([&](HubResponse& response) {
    response = {302, "", {{"Location", "file://" + (scratch_ / "x").string()}}};
  });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "malformed or not secure"));
  hub_.require_token("secret");
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "private or gated, set HF_TOKEN"));
  request_.endpoint = FakeHub().endpoint();
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "cannot reach " + request_.endpoint));
  EXPECT_THAT(store_.partial(), IsEmpty());
}

TEST_F(Pulling, TheTokenGoesOnlyToTheEndpoint) {
  FakeHub storage;
  storage.add_file("o/r", "m.gguf", content_);
  hub_.require_token("hf_secret");
  request_.token = "hf_secret\r\n";
  on_download([](HubResponse& response) { response = {401, "", {{"X-Error-Message", "bad token hf_secret"}}}; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "(HTTP 401: (words that quote the token))"));
  abandon_after(3000);
  on_download([&](HubResponse& response) {
    response = {302, "moved", {{"Location", storage.endpoint() + "/o/r/resolve/main/m.gguf"}}};
  });
  EXPECT_TRUE(pulls_intact());
  EXPECT_EQ(storage.requests().at(0).header("authorization"), "");
  EXPECT_EQ(storage.requests().at(0).header("range"), "bytes=3000-");
}

TEST_F(Pulling, RefusesBadRequestsWithoutTheNetwork) {
  for (const char* name : {"", "r", "o/", "/r", "o/r/x", "../r", "o/..", "o/r?x", "o/r x", "o/r:", "o/%2e"}) {
    EXPECT_TRUE(pull_fails(ErrorKind::kInvalidParams, "OWNER/REPO", name)) << name;
  }
  request_.token = "a\r\nX-Injected: 1";
  EXPECT_TRUE(pull_fails(ErrorKind::kInvalidParams, "check HF_TOKEN"));
  request_ = {.endpoint = "file://" + scratch_.path().string()};
  EXPECT_TRUE(pull_fails(ErrorKind::kInvalidParams, "check HF_ENDPOINT"));
  EXPECT_THAT(hub_.requests(), IsEmpty());
}

TEST_F(Pulling, GoesThroughTheConfiguredProxy) {
  const FakeHub behind;
  request_.endpoint = behind.endpoint();
  setenv("http_proxy", hub_.endpoint().c_str(), 1);
  setenv("no_proxy", "other.invalid", 1);
  EXPECT_NO_THROW(pull());
  setenv("no_proxy", "127.0.0.1", 1);
  unsetenv("http_proxy");
  EXPECT_THAT(behind.requests(), IsEmpty());
  EXPECT_EQ(hub_.downloads().size(), 1);
}

TEST_F(Pulling, TwoDaemonsDownloadOnce) {
  std::promise<void> second_waits;
  std::future<StoredModel> second;
  ModelStore other_store(store_.folder());
  const JobControl other_control{.progress = [&](const Progress&) { second_waits.set_value(); }};
  control_.progress = [&](const Progress&) {
    if (second.valid()) return;
    second = std::async(std::launch::async, [&] { return pull_model(other_store, request_, other_control); });
    EXPECT_EQ(second_waits.get_future().wait_for(30s), std::future_status::ready);
  };
  const StoredModel first = pull();
  EXPECT_EQ(second.get().path, first.path);
  EXPECT_EQ(hub_.downloads().size(), 1);
}

TEST_F(Pulling, TakesTheNextTypeIfTheDefaultCannotRun) {
  hub_.add_file("o/mixed", "m-Q4_K_M.gguf", unsupported_gguf());
  hub_.add_file("o/mixed", "m-Q8_0.gguf", content_);
  EXPECT_TRUE(pull_fails(ErrorKind::kUnsupportedModel, "IQ2_XXS", "o/mixed:Q4_K_M"));
  EXPECT_EQ(pull("o/mixed").path.filename(), "m-Q8_0.gguf");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("took m-Q8_0.gguf in place of m-Q4_K_M.gguf")));
}

TEST_F(Pulling, RefusesAForeignArchitectureFromTheStartOfALargeFile) {
  hub_.add_file("o/foreign", "m-Q4_0.gguf", small_gguf(0, "mamba") + std::string(kInspectedBytes, '\0'));
  hub_.add_file("o/foreign", "m-Q8_0.gguf", content_);
  on_download([](HubResponse& response) { response.cut_after = kInspectedBytes; });
  EXPECT_TRUE(pull_fails(ErrorKind::kUnsupportedModel, "\"mamba\"", "o/foreign"));
  EXPECT_EQ(hub_.downloads().size(), 1);
  EXPECT_THAT(store_.partial(), IsEmpty());
}

TEST_F(Pulling, ConvertsShardsAndKeepsThemIfCancelledMeanwhile) {
  TinyCheckpoint::llama().write(scratch_ / "checkpoint", 2);
  hub_.add_folder("o/hf", scratch_ / "checkpoint");
  hub_.add_file("o/hf", "consolidated.safetensors", "another copy");
  control_.cancelled = [&] { return progress_.back().stage.starts_with("converting"); };
  EXPECT_TRUE(pull_fails(ErrorKind::kCancelled, "cancelled", "o/hf:f16"));
  control_.cancelled = {};
  const StoredModel pulled = pull("o/hf:f16");
  const StoredModel local = prepare_model(store_, {scratch_ / "checkpoint", "o/hf", TensorType::kF16}, {});
  EXPECT_TRUE(read_file(pulled.path) == read_file(local.path));
  EXPECT_EQ(hub_.downloads(".safetensors").size(), 2);
  EXPECT_THAT(store_.partial(), IsEmpty());
  EXPECT_EQ(LoadedGguf(pull("o/hf").path).tensor("output.weight").type, TensorType::kQ8_0);
}

TEST_F(Pulling, DownloadsOnlyTheShardsThatTheCacheLacks) {
  const std::filesystem::path snapshot = scratch_ / "snapshot";
  TinyCheckpoint::llama().write(snapshot, 3);
  hub_.add_folder("o/hf", snapshot);
  request_.cached = InputPath(snapshot);
  const std::string whole = read_file(pull("o/hf").path);
  EXPECT_THAT(hub_.requests(), IsEmpty());

  const Names shards = shard_names(snapshot / "model.safetensors.index.json");
  std::filesystem::remove(snapshot / shards.at(0));
  std::string damaged = read_file(snapshot / shards.at(1));
  damaged.back() ^= 1;
  write_file(snapshot / shards[1], damaged);
  EXPECT_TRUE(read_file(pull("o/hf:Q8_0").path) == whole);
  EXPECT_THAT(warnings_.back(), HasSubstr(shards[0] + " is missing"));
  EXPECT_EQ(hub_.downloads().size(), 2);
  EXPECT_THAT(hub_.downloads(shards.at(2)), IsEmpty());
  EXPECT_TRUE(read_file(snapshot / shards[1]) == damaged);
}

TEST_F(Pulling, LeavesACachedFileWhereItLiesUnlessItCannotRun) {
  request_.cached = InputPath(scratch_ / "snapshot/m.gguf");
  write_file(request_.cached->name(), content_);
  EXPECT_EQ(pull().path, request_.cached->name());
  EXPECT_THAT(store_.list(), IsEmpty());
  write_file(request_.cached->name(), small_gguf(1, "mamba"));
  EXPECT_TRUE(pull_fails(ErrorKind::kUnsupportedModel, "mamba", "o/r:m"));
  EXPECT_THAT(hub_.requests(), IsEmpty());
  write_file(request_.cached->name(), content_.substr(0, 500));
  EXPECT_TRUE(pulls_intact());
  EXPECT_THAT(names_of(store_.list()), ElementsAre("o/r"));
}

TEST_F(Pulling, RefusesACheckpointBeforeItsWeights) {
  TinyCheckpoint::falcon(false).configure(R"("alibi": true)").write(scratch_ / "checkpoint");
  hub_.add_folder("o/hf", scratch_ / "checkpoint");
  EXPECT_TRUE(pull_fails(ErrorKind::kUnsupportedModel, "alibi", "o/hf"));
  hub_.add_file("o/hf", "config.json", TinyCheckpoint::falcon(false).config.dump());
  hub_.add_file("o/hf", "tokenizer.json", "{");
  EXPECT_TRUE(pull_fails(ErrorKind::kBadModel, "tokenizer.json", "o/hf"));
  on_download([](HubResponse& response) { response.body[1] = ' '; });
  EXPECT_TRUE(pull_fails(ErrorKind::kDownloadFailed, "config.json of o/hf does not match", "o/hf"));
  EXPECT_THAT(hub_.downloads(".safetensors"), IsEmpty());
}

}  // namespace
}  // namespace powerinfer::testing
