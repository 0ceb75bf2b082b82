#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/backend/device.hpp"

namespace powerinfer {

struct Plugin {
  std::string name;
  std::filesystem::path path;
  std::unique_ptr<Device> device;  // null if the plugin cannot be used
  std::string detail;              // what it runs on, or why it cannot be used
};

// Never throws for a bad plugin. `threads` is 0 to let it choose.
Plugin load_plugin(const std::filesystem::path& path, unsigned threads);

// Every shared library of one folder.
class Plugins {
 public:
  Plugins(std::filesystem::path folder, unsigned threads);

  std::span<const Plugin> all() const { return plugins_; }
  // `name` is a plugin's, or "auto". Throws backend_failed with the reason.
  const Device& choose(std::string_view name) const;

 private:
  std::filesystem::path folder_;
  std::vector<Plugin> plugins_;
};

}  // namespace powerinfer
