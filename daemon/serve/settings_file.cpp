#include "daemon/serve/settings_file.hpp"

#include <fmt/ranges.h>

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <cfloat>

#include "daemon/serve/settings_keys.hpp"
#include "platform/files.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDotAdvice = "a name with a dot in it needs quotes";

// One key of the file, with its value.
struct Assignment {
  const fs::path& file;
  const toml::key& key;
  const toml::node& value;

  std::string name() const { return std::string(key.str()); }
  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalidParams, "{}, line {}: {}", file.string(), key.source().begin.line, problem);
  }
  void require(bool holds, std::string_view wanted) const {
    if (!holds) refuse(fmt::format("{} must be {}", name(), wanted));
  }

  std::int64_t whole(std::int64_t least, std::int64_t most) const {
    const std::int64_t number = value.value_exact<std::int64_t>().value_or(-1);
    require(number >= least && number <= most,
            fmt::format("a whole number from {} to {}, without quotes", least, most));
    return number;
  }
  float number() const {
    require(value.is_number(), "a number, without quotes");
    return static_cast<float>(std::clamp<double>(value.value_or(-1.0), -FLT_MAX, FLT_MAX));
  }
  bool flag() const {
    require(value.is_boolean(), "true or false, without quotes");
    return value.as_boolean()->get();
  }
  const std::string& string() const {
    require(value.is_string() && value.as_string()->get().find('\0') == std::string::npos, "a string in quotes");
    return value.as_string()->get();
  }
  // As a flag would spell it.
  std::string spelling() const {
    if (const toml::array* items = value.as_array()) {
      std::string list;
      for (const toml::node& item : *items) list += Assignment{file, key, item}.string() + ',';
      return list + ',';
    }
    return value.is_number() ? fmt::format("{:.12f}", value.value_or(-1.0)) : value.value_or<std::string>("?");
  }
  std::vector<Assignment> members(std::string_view heading) const {
    require(value.is_table(), fmt::format("a table, which begins with the line {}", heading));
    std::vector<Assignment> all;
    for (const auto& [inner_key, inner_value] : *value.as_table()) all.push_back({file, inner_key, inner_value});
    return all;
  }
};

template <class Keys>
auto* find_key(const Keys& keys, std::string_view name) {
  const auto found = std::ranges::find_if(keys, [&](const auto& key) { return key.name == name; });
  return found != keys.end() ? &*found : nullptr;
}

template <class Keys>
std::string names_of(const Keys& keys) {
  std::string names;
  for (const auto& key : keys) names += fmt::format("{}{}", names.empty() ? "" : ", ", key.name);
  return names;
}

// A table lasts until the next one, so it is easy to put a key into one unawares.
void refuse_if_general(const Assignment& entry) {
  if (find_key(setting_keys(), entry.name()) != nullptr)
    entry.refuse(fmt::format("{} is a setting of the whole daemon; move it above the first [table]", entry.name()));
}

// In a file, no shell expands ~, and a relative path starts at the file's own folder.
fs::path path_in_file(const std::string& text, const fs::path& file) {
  if (platform::is_absolute(text)) return text;
  const auto home = home_variable();
  return home && text.starts_with("~/") ? fs::path(*home) / text.substr(2) : file.parent_path() / text;
}

void read_general(const Assignment& entry, Settings& settings) {
  const SettingKey* key = find_key(setting_keys(), entry.name());
  if (key == nullptr) {
    entry.refuse(
        fmt::format("there is no key '{}'; the keys are {}, aliases, models", entry.name(), names_of(setting_keys())));
  }
  if (const auto* number = std::get_if<NumberSetting>(&key->target)) {
    settings.*number->member = entry.whole(number->least, number->most);
  } else if (const auto* flag = std::get_if<bool Settings::*>(&key->target)) {
    settings.** flag = entry.flag();
  } else if (const auto* parsed = std::get_if<ParsedSetting>(&key->target)) {
    entry.require(entry.spelling().empty() || parsed->set(settings, entry.spelling()), parsed->wanted);
  } else if (entry.string().empty()) {
    return;  // the default
  } else if (const auto* path = std::get_if<fs::path Settings::*>(&key->target)) {
    settings.** path = path_in_file(entry.string(), entry.file);
  } else {
    settings.*std::get<std::string Settings::*>(key->target) = entry.string();
  }
}

// It has the range of the general key of the same name.
template <std::optional<std::int64_t> ModelSettings::*Member>
void read_override(const Assignment& entry, ModelSettings& model) {
  const auto& general = std::get<NumberSetting>(find_key(setting_keys(), entry.name())->target);
  model.*Member = entry.whole(general.least, general.most);
}

template <float SamplingParams::*Member>
void read_sampling(const Assignment& entry, ModelSettings& model) {
  model.sampling.*Member = entry.number();
  try {
    const Sampler checked(model.sampling);
  } catch (const Error& error) {
    entry.refuse(error.what());
  }
}

void read_cache_type(const Assignment& entry, ModelSettings& model) {
  Settings general;
  read_general(entry, general);
  if (!entry.spelling().empty()) model.quantized_cache = general.quantized_cache;
}

void read_cap(const Assignment& entry, ModelSettings& model) {
  model.vram_cap = parse_size(entry.spelling());
  entry.require(model.vram_cap || entry.spelling().empty(), "a size such as 6G, or 0 for the CPU");
}

struct ModelKey {
  std::string_view name;
  void (*read)(const Assignment&, ModelSettings&);
};

constexpr auto kModelKeys = std::to_array<ModelKey>({
    {"context", read_override<&ModelSettings::context>},
    {"batch_size", read_override<&ModelSettings::batch_size>},
    {"reserve_tokens", read_override<&ModelSettings::reserve_tokens>},
    {"cache_type", read_cache_type},
    {"vram_cap", read_cap},
    {"preload", [](const Assignment& entry, ModelSettings& model) { model.preload = entry.flag(); }},
    {"pin", [](const Assignment& entry, ModelSettings& model) { model.pin = entry.flag(); }},
    {"draft_model", [](const Assignment& entry, ModelSettings& model) { model.draft_model = entry.string(); }},
    {"temperature", read_sampling<&SamplingParams::temperature>},
    {"top_k", [](const Assignment& entry,
                 ModelSettings& model) { model.sampling.top_k = static_cast<int>(entry.whole(0, INT32_MAX)); }},
    {"top_p", read_sampling<&SamplingParams::top_p>},
    {"min_p", read_sampling<&SamplingParams::min_p>},
    {"repeat_penalty", read_sampling<&SamplingParams::repeat_penalty>},
});

void read_models(const Assignment& tables, Settings& settings) {
  constexpr const char* kHeading = R"([models."NAME"])";
  for (const Assignment& table : tables.members(kHeading)) {
    if (const auto alias = settings.aliases.find(table.name()); alias != settings.aliases.end())
      table.refuse(fmt::format("{} is an alias; give these settings to its model, {}", alias->first, alias->second));
    ModelSettings& model = settings.models[table.name()];
    for (const Assignment& entry : table.members(kHeading)) {
      if (const ModelKey* key = find_key(kModelKeys, entry.name())) {
        key->read(entry, model);
        continue;
      }
      refuse_if_general(entry);
      entry.refuse(fmt::format("a model has no key '{}'; {}", entry.name(),
                               entry.value.is_table() ? kDotAdvice : "the keys are " + names_of(kModelKeys)));
    }
  }
}

void read_aliases(const Assignment& table, Settings& settings) {
  const std::vector<Assignment> entries = table.members("[aliases]");
  std::map<std::string, std::string> targets;
  for (const Assignment& entry : entries) {
    refuse_if_general(entry);
    entry.require(!entry.value.is_table(), fmt::format("a string in quotes; {}", kDotAdvice));
    entry.require(!entry.string().empty(), "a model's name or an absolute path");
    if (entry.name().empty() || platform::is_absolute(entry.name()))
      entry.refuse("an alias must be a name, not a path or nothing");
    targets.emplace(entry.name(), entry.string());
  }
  for (const Assignment& entry : entries) {
    std::vector chain{entry.name()};
    while (targets.contains(chain.back())) {
      chain.push_back(targets.at(chain.back()));
      if (std::ranges::count(chain, chain.back()) > 1)
        entry.refuse(fmt::format("the aliases {} go in a circle; end them at a model", fmt::join(chain, " -> ")));
    }
    settings.aliases.emplace(entry.name(), chain.back());
  }
}

}  // namespace

Settings parse_settings(const fs::path& file, const std::string& text) {
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail(ErrorKind::kInvalidParams, "{}, line {}: {}; it must be TOML, saved as UTF-8", file.string(),
         error.source().begin.line, error.description());
  }
  Settings settings;
  // In the order of the alphabet, so aliases come before models.
  for (const auto& [key, value] : table) {
    const auto read = key == "aliases" ? read_aliases : key == "models" ? read_models : read_general;
    read({file, key, value}, settings);
  }
  return settings;
}

}  // namespace powerinfer
