#include "daemon/serve/settings.hpp"

#include <fmt/ranges.h>

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>

#include "daemon/serve/settings_file.hpp"
#include "daemon/serve/settings_keys.hpp"
#include "daemon/serve/stored_names.hpp"
#include "gateway/access.hpp"
#include "platform/files.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"
#include "protocol/usage.hpp"

namespace powerinfer {
namespace {

namespace fs = std::filesystem;

std::string flag_of(const SettingKey& key) {
  std::string flag = "--" + std::string(key.name);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

// It may be a pipe, or /dev/null for no settings.
std::string text_of(const fs::path& file, std::string_view flag = "--config") {
  constexpr std::size_t kMaxBytes = 1 << 20;
  std::string text(kMaxBytes + 1, '\0');
  std::ifstream in(file, std::ios::binary);
  if (!in || in.read(text.data(), std::ssize(text)).bad()) {
    fail(ErrorKind::kInvalidParams, "cannot read {}: {}; check {}", file.string(), errno_text(), flag);
  }
  if (!in.eof()) fail(ErrorKind::kInvalidParams, "{} is too long to be settings; check {}", file.string(), flag);
  text.resize(in.gcount());
  return text;
}

void add_flags(CLI::App& app, Settings& settings, std::string& config) {
  app.set_version_flag("--version", "powerinferd " POWERINFER_VERSION);
  app.add_option("--config", config, "A TOML file of these settings")->type_name("FILE");
  for (const SettingKey& key : setting_keys()) {
    if (const auto* number = std::get_if<NumberSetting>(&key.target)) {
      app.add_option(flag_of(key), settings.*number->member, key.help)->check(CLI::Range(number->least, number->most));
      continue;
    }
    if (const auto* flag = std::get_if<bool Settings::*>(&key.target)) {
      app.add_flag(flag_of(key), settings.**flag, key.help);
      continue;
    }
    const auto set = [&settings, &key](const std::string& text) {
      if (const auto* parsed = std::get_if<ParsedSetting>(&key.target); parsed && !parsed->set(settings, text)) {
        throw CLI::ValidationError(fmt::format("{} must be {}, not '{}'", flag_of(key), parsed->wanted, text));
      }
      if (const auto* path = std::get_if<fs::path Settings::*>(&key.target)) settings.** path = text;
      if (const auto* name = std::get_if<std::string Settings::*>(&key.target)) settings.** name = text;
    };
    CLI::Option* option = app.add_option_function<std::string>(flag_of(key), set, key.help);
    if (key.variable != nullptr) option->envname(key.variable);
  }
}

fs::path made_absolute(const fs::path& path) { return platform::is_absolute(path) ? path : fs::absolute(path); }

// Reads the arguments, which were checked before, on top of the file's settings.
Settings with_arguments(Settings settings, const std::vector<std::string>& arguments) {
  std::string config;
  CLI::App app;
  add_flags(app, settings, config);
  app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  settings.arguments = arguments;
  settings.file = config.empty() ? user_config_file() : fs::path(config);
  if (settings.socket.empty()) settings.socket = user_socket_path();
  settings.models_dir = made_absolute(settings.models_dir.empty() ? user_models_folder() : settings.models_dir);
  for (fs::path* folder : {&settings.huggingface_cache, &settings.ollama_store}) {
    if (!folder->empty()) *folder = made_absolute(*folder);
  }
  settings.plugin_dir = made_absolute(
      settings.plugin_dir.empty() ? program_folder().parent_path() / "lib" / "powerinfer" : settings.plugin_dir);
  return settings;
}

// What is built into the socket, the store and the devices stays as it is.
Settings following(const Settings& current, const SettingsHistory& history) {
  Settings next = with_arguments(parse_settings(current.file, history.text), current.arguments);
  next.history = history;
  const auto keep = [&](const char* key, auto member) {
    if (std::exchange(next.*member, current.*member) != current.*member) next.needs_restart.emplace_back(key);
  };
  keep("socket", &Settings::socket);
  keep("pipe_group", &Settings::pipe_group);
  keep("http", &Settings::http);
  keep("models_dir", &Settings::models_dir);
  keep("plugin_dir", &Settings::plugin_dir);
  keep("backend", &Settings::backend);
  keep("threads", &Settings::threads);
  keep("device", &Settings::device);
  keep("handover", &Settings::counters);
  keep("reproducible", &Settings::reproducible);
  keep("device_timeout", &Settings::device_timeout);
  keep("probe_timeout", &Settings::probe_timeout);
  return next;
}

Settings with_keys(Settings settings) {
  if (settings.api_key_file.empty()) return settings;
  settings.history.key_text = text_of(settings.api_key_file, "api_key_file");
  if (gateway::keys_in(settings.history.key_text).empty())
    fail(ErrorKind::kInvalidParams, "{} has no key; give it one a line", settings.api_key_file.string());
  return settings;
}

bool is_absent(const fs::path& file) {
  std::error_code unknown;
  return !fs::exists(file, unknown);
}

}  // namespace

std::variant<Settings, int> read_settings(int argc, const char* const* argv,
                                          const std::optional<SettingsHistory>& history) {
  Settings unused;
  std::string config;
  CLI::App app("Keeps language models loaded, and serves them on a socket.", "powerinferd");
  add_flags(app, unused, config);
  if (answer_about_usage(usage_of(app), argc, argv, stored_names)) return 0;
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const fs::path file = config.empty() ? user_config_file() : fs::path(config);
  const std::string text = history ? history->first_text : config.empty() && is_absent(file) ? "" : text_of(file);
  const Settings settings = following(with_arguments(parse_settings(file, text), {argv + 1, argv + argc}),
                                      history.value_or(SettingsHistory{text, text}));
  return history ? settings : with_keys(settings);
}

Settings reloaded(const Settings& current) {
  SettingsHistory history{current.history.first_text, "", current.history.reloads + 1};
  try {
    const fs::path& file = current.file;
    if (is_fifo(fs::status(file)) || (is_character_file(fs::status(file)) && file != "/dev/null"))
      fail(ErrorKind::kInvalidParams, "{} can be read only once; give --config a file", file.string());
    if (!is_absent(file) || file != user_config_file()) history.text = text_of(file);
    return with_keys(following(current, history));
  } catch (const std::exception& error) {
    Settings kept = current;
    kept.history.reloads = history.reloads;
    kept.history.error = error.what();
    return kept;
  }
}

std::string reload_problem(const Settings& settings) {
  if (!settings.history.error.empty())
    return "the old settings stay, because the reload failed: " + settings.history.error;
  if (settings.needs_restart.empty()) return "";
  return fmt::format("not applied until the daemon is restarted: {}", fmt::join(settings.needs_restart, ", "));
}

}  // namespace powerinfer
