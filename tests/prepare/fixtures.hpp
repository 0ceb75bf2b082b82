#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "daemon/model/gguf.hpp"
#include "daemon/prepare/gguf_writer.hpp"
#include "daemon/prepare/job.hpp"
#include "daemon/store/model_store.hpp"
#include "protocol/json.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Shape = std::vector<std::uint64_t>;
using Names = std::vector<std::string>;

// Normal, with deviation 0.02.
std::vector<float> seeded_weights(std::size_t count, unsigned seed);
// The root of the squared error, as a share of the root of the squared values.
double relative_error(const std::vector<float>& exact, const std::vector<float>& near);
Names names_of(const std::vector<StoredModel>& models);

// The bytes of a GGUF file.
std::string gguf_bytes(const std::vector<FloatTensor>& tensors, Metadata metadata = {},
                       const std::string& architecture = "llama");

struct LoadedGguf {
  explicit LoadedGguf(const std::filesystem::path& path);
  LoadedGguf(const LoadedGguf&) = delete;

  bool has(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  std::vector<float> values(std::string_view name) const;

  std::string bytes;
  Gguf gguf;
};

// A Hugging Face folder of one layer: 32 wide, with 4 heads of 8, 64 neurons and 260 tokens.
struct TinyCheckpoint {
  struct Weights {
    Shape shape;  // in PyTorch's order
    std::vector<float> values;
    std::string dtype = "F32";
  };

  static TinyCheckpoint llama();  // with 2 key-value heads
  static TinyCheckpoint falcon(bool grouped);
  static TinyCheckpoint opt();
  static TinyCheckpoint gpt2();

  void add(const std::string& name, const Shape& shape);
  // NAME.weight, and NAME.bias with a value for each row.
  void add_biased(const std::string& name, const Shape& shape);
  // Sets the members of a JSON object in the config.
  TinyCheckpoint& configure(std::string_view members);
  void write(const std::filesystem::path& folder, int shards = 1) const;

  Json config = Json::Object{};
  std::map<std::string, Weights> tensors;
};

// An empty store, and a control that records what a job tells it.
class StoreTest : public ::testing::Test {
 protected:
  TemporaryFolder scratch_;
  ModelStore store_{scratch_ / "my models 模型"};
  std::vector<Progress> progress_;
  Names warnings_;
  JobControl control_{.progress = [this](const Progress& progress) { progress_.push_back(progress); },
                      .warn = [this](std::string warning) { warnings_.push_back(std::move(warning)); }};
};

}  // namespace powerinfer::testing
