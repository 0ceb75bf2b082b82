#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/placement/options.hpp"
#include "daemon/residency/vram_cache.hpp"
#include "daemon/text/sampler.hpp"

namespace powerinfer {

// What has been read from the file. With the same arguments and environment, it gives the same settings again.
struct SettingsHistory {
  std::string first_text;
  std::string text;  // the latest that was good
  std::size_t reloads = 0;
  std::string error;     // of the last reload
  std::string key_text;  // of api_key_file
};

// A table under [models]. What it leaves out is as for every model.
struct ModelSettings {
  std::optional<std::int64_t> context;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> reserve_tokens;
  std::optional<bool> quantized_cache;
  std::optional<std::uint64_t> vram_cap;
  bool preload = false;
  bool pin = false;
  std::string draft_model;
  SamplingParams sampling;
};

// etc/powerinferd.toml explains each.
struct Settings {
  std::filesystem::path socket;
  std::string pipe_group;
  std::filesystem::path models_dir;
  bool search_caches = true;
  std::filesystem::path huggingface_cache;
  std::filesystem::path ollama_store;
  std::filesystem::path plugin_dir;
  std::string backend = "auto";
  std::string default_model;
  std::string admin_group = "powerinfer-admin";
  std::int64_t threads = 0;
  std::int64_t batch_size = 128;
  std::int64_t context = 0;
  bool quantized_cache = false;  // the key `cache_type`
  std::int64_t idle_exit = 0;
  std::optional<std::uint64_t> memory_budget;
  std::optional<std::uint64_t> prefix_cache;
  std::string device;
  std::optional<std::uint64_t> vram_budget;
  ModelCap model_vram_cap;
  std::int64_t reserve_tokens = 0;
  Strategy placement = Strategy::kBenefit;
  bool counters = false;  // the key `handover`
  bool reproducible = false;
  std::optional<bool> speculate;  // none for auto
  std::chrono::milliseconds idle_timeout{600'000};
  std::chrono::milliseconds device_timeout{0};
  std::chrono::milliseconds probe_timeout{20'000};
  std::chrono::milliseconds drain_timeout{30'000};
  std::string http;
  std::string api_key;
  std::filesystem::path api_key_file;
  std::vector<std::string> http_origins;
  std::vector<std::string> http_hosts;
  std::chrono::milliseconds http_timeout{60'000};
  std::map<std::string, std::string> aliases;  // none leads to another
  std::map<std::string, ModelSettings> models;

  // Where they came from.
  std::vector<std::string> arguments;
  std::filesystem::path file;  // which need not exist, unless an argument names it
  SettingsHistory history;
  std::vector<std::string> needs_restart;  // keys that the file has changed to no effect
};

inline const char* cache_type_name(bool quantized) { return quantized ? "q8_0" : "f16"; }

// From the flags, else the environment, else the file. Gives an exit status instead after printing help or a usage
// error, and throws for a bad file. `history` stands in for the file, which may have changed since it was read.
std::variant<Settings, int> read_settings(int argc, const char* const* argv,
                                          const std::optional<SettingsHistory>& history);

// With what the file says now. A bad file changes only the history.
Settings reloaded(const Settings& current);
// What the last reload left undone, in words. Else empty.
std::string reload_problem(const Settings& settings);

}  // namespace powerinfer
