#include <fmt/core.h>

#include <algorithm>

#include "client/classic/programs.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/interrupt.hpp"
#include "client/progress.hpp"
#include "platform/files.hpp"
#include "platform/process.hpp"
#include "protocol/ascii.hpp"
#include "protocol/error.hpp"

namespace powerinfer::client::classic {
namespace {

namespace fs = std::filesystem;

struct FileType {
  std::string_view name;
  std::string_view number;
  std::string_view ours;  // empty if there is none
};

// The original's Q3_K, Q4_K and Q5_K are its _M mixtures, which we do not write.
constexpr FileType kFileTypes[] = {{"F32", "0", "F32"},
                                   {"F16", "1", "F16"},
                                   {"Q4_0", "2", "Q4_0"},
                                   {"Q4_1", "3", "Q4_1"},
                                   {"Q8_0", "7", "Q8_0"},
                                   {"Q5_0", "8", "Q5_0"},
                                   {"Q5_1", "9", "Q5_1"},
                                   {"Q2_K", "10", "Q2_K"},
                                   {"Q3_K_S", "11", "Q3_K"},
                                   {"Q3_K_M", "12"},
                                   {"Q3_K_L", "13"},
                                   {"Q4_K_S", "14", "Q4_K"},
                                   {"Q4_K_M", "15"},
                                   {"Q5_K_S", "16", "Q5_K"},
                                   {"Q5_K_M", "17"},
                                   {"Q6_K", "18", "Q6_K"},
                                   {"IQ4_NL", "25", "IQ4_NL"},
                                   {"IQ4_XS", "30", "IQ4_XS"},
                                   {"BF16", "32", "BF16"},
                                   {"Q3_K", "12"},
                                   {"Q4_K", "15"},
                                   {"Q5_K", "17"},
                                   {"COPY", "COPY"}};

std::string written_types() {
  std::string names;
  for (const FileType& type : kFileTypes) {
    if (!type.ours.empty()) names.append(names.empty() ? "" : ", ").append(type.name);
  }
  return names;
}

const FileType* file_type_named(std::string_view typed) {
  const std::string word = ascii_upper(typed);
  const auto* found =
      std::ranges::find_if(kFileTypes, [&](const FileType& type) { return type.name == word || type.number == word; });
  return found != std::end(kFileTypes) ? found : nullptr;
}

// It takes the place of `path` only once it is whole.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& path)
      : path_(path), partial_(fmt::format("{}.{}.partial", path.string(), platform::process_id())) {
    if (fs::exists(path) && !fs::is_regular_file(path))
      fail(ErrorKind::kStorageFailed, "{} is not a regular file; give another output", path.string());
    if (platform::open_file(partial_, platform::Opening::kNew)) return;
    const std::string cause = errno_text();
    fail(ErrorKind::kStorageFailed, "cannot write beside {}: {}; check the folder and its permissions", path.string(),
         cause);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    std::error_code ignored;
    fs::remove(partial_, ignored);
  }

  const std::string& partial() const { return partial_; }
  void publish() const { fs::rename(partial_, path_); }

 private:
  fs::path path_;
  std::string partial_;
};

void refuse_to_requantize(const Json& description) {
  for (const auto& [type, bytes] : description["types"].as_object()) {
    if (!type.starts_with('Q') && !type.starts_with("IQ") && type != "MXFP4") continue;
    fail(ErrorKind::kInvalidParams, "the model is already quantised ({}); start from F16, or give --allow-requantize",
         type);
  }
}

}  // namespace

int run_quantize(Words words) {
  std::string socket;
  bool may_requantize = false;
  Flags flags("[FLAG...] INPUT [OUTPUT] TYPE [THREADS]");
  flags.add_switch("--allow-requantize", "Take a model that is quantised already", may_requantize);
  flags.add_text("--socket", "PATH", "Use the daemon there, and never start one", socket);
  flags.refuse("--leave-output-tensor --pure", "the output matrix of a model under 6.5 bits is Q6_K; leave it out");
  std::vector<std::string> given = flags.parse(words, 4);
  if (const FileType* type = given.size() > 1 ? file_type_named(given[1]) : nullptr)
    given.insert(given.begin() + 1,
                 fs::path(given[0]).replace_filename(fmt::format("ggml-model-{}.gguf", type->name)).string());
  if (given.size() < 3)
    throw UsageError(fmt::format("give the input, the output and one of the types {}", written_types()));
  const FileType* type = file_type_named(given[2]);
  if (type == nullptr || type->ours.empty())
    throw UsageError(fmt::format("{}: not supported; the types are {}", given[2], written_types()));
  const std::int64_t threads = given.size() > 3 ? integer_in(given[3], 0, 1024) : 0;

  const Clock::time_point start = Clock::now();
  Session session = open_session(socket);
  Json params = with_model(Json::Object{}, given[0]);
  if (!may_requantize) refuse_to_requantize(session.call("show", params));
  report(fmt::format("main: quantizing '{}' to '{}' as {}\n", given[0], given[1], type->name));
  trap_interrupts();
  try {
    const PartialFile output(absolute_path(given[1]));
    Progress progress;
    params.set("type", type->ours).set("output", output.partial()).set("threads", threads);
    session.call("prepare", params, std::ref(progress));
    output.publish();
  } catch (const Interrupted&) {
    return kExitInterrupted;
  }
  const double time = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  print(fmt::format("\nmain: quantize time = {0:8.2f} ms\nmain:    total time = {0:8.2f} ms\n", time));
  return 0;
}

}  // namespace powerinfer::client::classic
