#include "caches/ollama_store.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "caches/looking.hpp"

namespace powerinfer::ollama {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUsualHost = "registry.ollama.ai/";
constexpr std::string_view kUsualNamespace = "library/";

struct Layer {
  std::string kind;  // such as model or template
  std::string blob;  // its file's name
  std::uint64_t size = 0;
};

// Each as HOST/NAMESPACE/MODEL:TAG.
std::vector<std::string> manifest_names(const fs::path& store) {
  std::vector<std::string> names{""};
  for (const char* after : {"/", "/", "/", ""}) {
    std::vector<std::string> deeper;
    for (const std::string& above : names) {
      for (const std::string& name : names_in_folder(store / "manifests" / above))
        deeper.push_back(fmt::format("{}{}{}", above, name, after));
    }
    names = std::move(deeper);
  }
  std::erase_if(names, [](const std::string& name) { return name.find(':', name.find('/')) != std::string::npos; });
  for (std::string& name : names) name[name.rfind('/')] = ':';
  return names;
}

std::string short_name(std::string_view name) {
  if (name.starts_with(kUsualHost)) {
    name.remove_prefix(kUsualHost.size());
    if (name.starts_with(kUsualNamespace)) name.remove_prefix(kUsualNamespace.size());
  }
  return std::string(name);
}

Layer read_layer(const Json& layer) {
  constexpr std::string_view kTypeStart = "application/vnd.ollama.image.";
  constexpr std::size_t kDigits = 64;
  if (!layer["mediaType"].is_string() || !layer["digest"].is_string() || !layer["size"].is_integer() ||
      layer["size"].as_integer() < 0) {
    fail(ErrorKind::kBadModel, "a layer lacks its mediaType, digest or size");
  }
  const std::string& digest = layer["digest"].as_string();
  const bool is_sha256 = digest.starts_with("sha256:") || digest.starts_with("sha256-");
  const std::string digits = is_sha256 ? digest.substr(digest.find_first_of(":-") + 1) : "";
  if (digits.size() != kDigits || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos)
    fail(ErrorKind::kBadModel, "a layer's digest is not a SHA-256");
  std::string_view kind = layer["mediaType"].as_string();
  if (kind.starts_with(kTypeStart)) kind.remove_prefix(kTypeStart.size());
  return {std::string(kind.substr(0, kind.find(';'))), "sha256-" + digits,
          static_cast<std::uint64_t>(layer["size"].as_integer())};
}

std::vector<Layer> read_layers(const fs::path& file, const std::string& name) {
  try {
    const Json manifest = object_in_file(file);
    std::vector<Layer> layers;
    // That of a model which runs in the cloud has a config, and null for its layers.
    if (manifest["layers"].is_null() && manifest["config"].is_object()) return layers;
    if (!manifest["layers"].is_array()) fail(ErrorKind::kBadModel, "it has no list of layers");
    for (const Json& layer : manifest["layers"].as_array()) layers.push_back(read_layer(layer));
    return layers;
  } catch (const Error& error) {
    fail(error.kind(), "cannot use Ollama's manifest {}: {}; {}", file.string(), error.what(),
         error.kind() == ErrorKind::kForbidden ? "check its permissions" : fmt::format("run `ollama pull {}`", name));
  }
}

const Layer& weights_among(const std::vector<Layer>& layers, const std::string& name) {
  const auto count = [&](std::string_view kind) { return std::ranges::count(layers, kind, &Layer::kind); };
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::kUnsupportedModel, "Ollama's {} {}", name, reason);
  };
  if (count("adapter") != 0) refuse("has an adapter, which cannot be applied; merge it into the model");
  if (count("tensor") != 0) refuse("is stored as separate tensors, not as GGUF; get a GGUF file of the model");
  if (count("model") == 0) refuse("has no weights on this machine; choose a model that runs locally");
  if (count("model") > 1) refuse("has its weights in several layers; get them as one GGUF file");
  return *std::ranges::find(layers, "model", &Layer::kind);
}

void require_whole_blob(const CachedModel& model) {
  const auto size = size_of_file(model.path);
  if (size == model.bytes) return;
  if (!size && errno == EACCES) {
    fail(ErrorKind::kForbidden, "cannot reach {}, the weights of Ollama's {}; check its folder's permissions",
         model.path.string(), model.name);
  }
  const std::string fault = size ? fmt::format("has {} bytes in place of {}", *size, model.bytes)
                            : size_of_file(model.path.string() + "-partial") ? "is only partly downloaded"
                                                                             : "is missing";
  fail(ErrorKind::kBadModel, "the weights of Ollama's {0} are not whole: {1} {2}; run `ollama pull {0}`", model.name,
       model.path.string(), fault);
}

// Nearly every model has a template and parameters, so docs/caches.md speaks of those.
std::vector<std::string> warnings_about(const std::vector<Layer>& layers, const std::string& name) {
  constexpr auto kUnremarked =
      std::to_array<std::string_view>({"model", "license", "template", "prompt", "params", "projector", "draft"});
  std::vector<std::string> warnings;
  for (const Layer& layer : layers) {
    if (layer.size == 0 || std::ranges::count(kUnremarked, layer.kind) != 0) continue;
    const std::string what = layer.kind == "system"     ? "system message"
                             : layer.kind == "messages" ? "opening messages"
                                                        : fmt::format("layer {:.80}", Json(layer.kind).dump());
    warnings.push_back(
        fmt::format("{0} runs without the {1} that it has in Ollama; see `ollama show --modelfile {0}`", name, what));
  }
  return warnings;
}

CachedModel describe(const fs::path& store, std::string manifest_name) {
  CachedModel model{short_name(manifest_name), CachedModel::Source::kOllama};
  manifest_name[manifest_name.rfind(':')] = '/';
  try {
    const std::vector<Layer> layers = read_layers(store / "manifests" / manifest_name, model.name);
    const Layer& weights = weights_among(layers, model.name);
    model.path = store / "blobs" / weights.blob;
    model.bytes = weights.size;
    model.warnings = warnings_about(layers, model.name);
    require_whole_blob(model);
  } catch (const Error& error) {
    model.problem = error;
  }
  return model;
}

}  // namespace

std::string full_name(std::string_view name) {
  if (const std::size_t scheme = name.find("://"); scheme != std::string_view::npos) name.remove_prefix(scheme + 3);
  const auto slashes = std::ranges::count(name, '/');
  const bool has_tag = name.find(':', name.rfind('/') + 1) != std::string_view::npos;
  return fmt::format("{}{}{}{}", slashes < 2 ? kUsualHost : "", slashes < 1 ? kUsualNamespace : "", name,
                     has_tag ? "" : ":latest");
}

std::vector<CachedModel> list(const fs::path& store) {
  std::vector<CachedModel> models;
  for (const std::string& name : manifest_names(store)) models.push_back(describe(store, name));
  return models;
}

std::optional<CachedModel> find(const fs::path& store, std::string_view name) {
  const std::vector<std::string> names = manifest_names(store);
  const auto index = find_ignoring_case(names, full_name(name));
  return index ? std::optional(describe(store, names[*index])) : std::nullopt;
}

}  // namespace powerinfer::ollama
