#include "caches/caches.hpp"

#include <map>
#include <set>

#include "caches/hub_cache.hpp"
#include "caches/ollama_store.hpp"
#include "platform/files.hpp"
#include "protocol/ascii.hpp"
#include "protocol/locations.hpp"

namespace powerinfer {
namespace {

namespace fs = std::filesystem;

// Where Ollama's installer for Linux has its service keep them.
constexpr const char* kOllamaServiceStore = "/usr/share/ollama/.ollama/models";

fs::path under_home(std::string_view below) {
  const auto home = home_variable();
  return home ? platform::absolute_without_dots(fs::path(*home) / below).make_preferred() : fs::path();
}

// huggingface_hub expands ~ itself, so people write it where no shell does.
std::optional<fs::path> folder_in_variable(const char* name) {
  const auto value = environment(name);
  if (!value) return std::nullopt;
  const bool is_at_home = value->starts_with("~/") || value->starts_with("~\\");
  return is_at_home ? under_home(value->substr(2)) : platform::absolute_without_dots(*value);
}

std::optional<std::string_view> without_hub_host(std::string_view name) {
  for (const std::string_view start : {"hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"}) {
    if (ascii_lower(name).starts_with(start)) return name.substr(start.size());
  }
  return std::nullopt;
}

template <class Find>
std::optional<CachedModel> first_found(const std::vector<fs::path>& folders, std::string_view name, const Find& find) {
  for (const fs::path& folder : folders) {
    if (auto model = find(folder, name)) return model;
  }
  return std::nullopt;
}

}  // namespace

fs::path hugging_face_home() {
  if (const auto home = folder_in_variable("HF_HOME")) return *home;
  const auto cache = folder_in_variable("XDG_CACHE_HOME");
  return cache ? *cache / "huggingface" : under_home(".cache/huggingface");
}

Caches Caches::of_user() {
  const fs::path home = hugging_face_home();
  const fs::path older = folder_in_variable("HUGGINGFACE_HUB_CACHE").value_or(home.empty() ? home : home / "hub");
  Caches caches;
  caches.hugging_face = {folder_in_variable("HF_HUB_CACHE").value_or(older)};
  const auto chosen = folder_in_variable("OLLAMA_MODELS");
  caches.ollama = {chosen.value_or(under_home(".ollama/models")), chosen ? "" : kOllamaServiceStore};
  for (std::vector<fs::path>* folders : {&caches.hugging_face, &caches.ollama})
    std::erase_if(*folders, [](const fs::path& folder) { return !platform::is_absolute(folder); });
  return caches;
}

std::vector<CachedModel> Caches::list() const {
  std::map<std::string, CachedModel> named;
  const auto add = [&](const std::vector<CachedModel>& models) {
    for (const CachedModel& model : models) named.try_emplace(model.name, model);
  };
  for (const fs::path& folder : ollama) add(ollama::list(folder));
  for (const fs::path& folder : hugging_face) add(hub_cache::list(folder));
  std::vector<CachedModel> models;
  models.reserve(named.size());
  for (auto& [name, model] : named) models.push_back(std::move(model));
  return models;
}

std::optional<CachedModel> Caches::find_in_hugging_face(std::string_view name) const {
  return first_found(hugging_face, name, hub_cache::find);
}

std::optional<CachedModel> Caches::find(std::string_view name) const {
  const auto in_ollama = first_found(ollama, name, ollama::find);
  // Ollama spells so what it has pulled from the hub, so either is the model that was meant.
  if (const auto repository = without_hub_host(name)) return in_ollama ? in_ollama : find_in_hugging_face(*repository);
  const auto in_hugging_face = find_in_hugging_face(name);
  if (!in_ollama || !in_hugging_face) return in_ollama ? in_ollama : in_hugging_face;
  return ambiguous_model(std::string(name), {ollama::full_name(in_ollama->name), "hf.co/" + in_hugging_face->name});
}

void add_to_listing(Json& listing, const std::vector<CachedModel>& models) {
  Json::Array cached = listing["cached"].as_array();
  std::set<std::string> taken;
  for (const char* key : {"models", "cached"}) {
    for (const Json& entry : listing[key].as_array()) taken.insert(entry["name"].as_string());
  }
  for (const CachedModel& model : models) {
    if (!taken.contains(model.name)) cached.push_back(model.entry());
  }
  listing.set("cached", std::move(cached));
}

}  // namespace powerinfer
