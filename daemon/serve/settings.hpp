#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>

namespace powerinfer {

// etc/powerinferd.toml explains each.
struct Settings {
  std::filesystem::path socket;
  std::filesystem::path models_dir;
  std::filesystem::path plugin_dir;
  std::string backend = "auto";
  std::string default_model;
  std::int64_t threads = 0;
  std::int64_t batch_size = 128;
  std::int64_t context = 0;
  std::int64_t idle_exit = 0;
};

// From the flags, else the environment, else the file. Gives an exit status instead after printing help or a usage
// error, and throws for a bad file.
std::variant<Settings, int> read_settings(int argc, const char* const* argv);

}  // namespace powerinfer
