#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "protocol/json.hpp"

namespace powerinfer::client {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;
constexpr int kExitInterrupted = 130;

// The command line is wrong.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The command line. Each command reads the fields that it has flags for.
struct Options {
  std::string socket;
  std::string model;  // As typed; empty for the daemon's default.
  bool json = false;
  Json params = Json::Object{};  // Flags that go to the daemon as they are, under the protocol's names.

  std::vector<std::string> words;
  std::optional<std::string> system;
  bool raw = false;
  bool no_stdin = false;
  bool resume = false;
  bool hide_thinking = false;

  std::string file;
  std::optional<std::int64_t> chunk_tokens;
  std::optional<std::int64_t> max_chunks;

  bool start = false;
};

std::string absolute_path(const std::filesystem::path& path);

// The daemon has its own working folder, so a model that is a file here becomes an absolute path.
std::string resolve_model(const std::string& model);

// `params` with `model` in them, unless it is empty.
Json with_model(Json params, const std::string& model);

}  // namespace powerinfer::client
