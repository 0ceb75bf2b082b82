#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "daemon/serve/server.hpp"
#include "protocol/wire.hpp"

namespace powerinfer {
namespace {

void run_daemon(const Settings& settings) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("powerinferd"));
  spdlog::set_pattern("%Y-%m-%d %T %^%l%$: %v");
  // A closed pipe or a file size limit then fails one write, not the daemon.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  allow_many_descriptors();

  Services services(settings);
  ListeningSocket socket(settings.socket);
  for (const Plugin& plugin : services.plugins.all()) {
    if (plugin.device == nullptr) spdlog::warn("skipped the plugin {}: {}", plugin.path.string(), plugin.detail);
  }
  const pi_device_info device = services.device.info();
  spdlog::info("powerinferd {} serves {} on {} ({}, {} threads), with the models in {}", POWERINFER_VERSION,
               settings.socket.string(), services.device.name(), device.detail.text, device.threads,
               settings.models_dir.string());
  serve(services, socket);
}

}  // namespace
}  // namespace powerinfer

int main(int argc, char** argv) {
  using namespace powerinfer;
  try {
    const std::variant<Settings, int> settings = read_settings(argc, argv);
    if (const int* status = std::get_if<int>(&settings)) return *status;
    run_daemon(std::get<Settings>(settings));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "powerinferd: %s\n", error.what());
    return dynamic_cast<const AlreadyRunning*>(&error) != nullptr ? kExitAlreadyRunning : 1;
  }
}
