#include "daemon/serve/settings_keys.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "gateway/access.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {
namespace {

std::optional<double> number_up_to(double most, std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole_text = error == std::errc() && end == text.data() + text.size();
  return is_whole_text && value >= 0 && value <= most ? std::optional(value) : std::nullopt;
}

template <std::chrono::milliseconds Settings::*Member, bool MayBeZero = true>
bool set_seconds(Settings& settings, std::string_view text) {
  const std::optional<double> seconds = number_up_to(1e6, text);
  settings.*Member = std::chrono::milliseconds(std::llround(std::ceil(seconds.value_or(0) * 1000)));
  return seconds && (MayBeZero || *seconds > 0);
}

template <std::optional<std::uint64_t> Settings::*Member, bool MayBeZero = true>
bool set_size(Settings& settings, std::string_view text) {
  const std::optional<std::uint64_t> size = settings.*Member = parse_size(text);
  return size ? MayBeZero || *size > 0 : text == "auto";
}

bool set_cap(Settings& settings, std::string_view text) {
  if (!text.ends_with('%')) {
    settings.model_vram_cap = {.bytes = parse_size(text).value_or(0)};
  } else {
    settings.model_vram_cap = {.share = number_up_to(100, text.substr(0, text.size() - 1)).value_or(0) / 100};
  }
  return settings.model_vram_cap.bytes > 0 && settings.model_vram_cap.share > 0;
}

bool set_placement(Settings& settings, std::string_view text) {
  settings.placement = text == "layers" ? Strategy::kLayers : Strategy::kBenefit;
  return text == "layers" || text == "benefit";
}

bool set_cache_type(Settings& settings, std::string_view text) {
  settings.quantized_cache = text == cache_type_name(true);
  return text == cache_type_name(settings.quantized_cache);
}

bool set_speculation(Settings& settings, std::string_view text) {
  settings.speculate = text == "auto" ? std::nullopt : std::optional(text == "on");
  return text == "auto" || text == "on" || text == "off";
}

bool set_handover(Settings& settings, std::string_view text) {
  settings.counters = text == "counters";
  return settings.counters || text == "events";
}

template <std::vector<std::string> Settings::*Member>
bool set_list(Settings& settings, std::string_view text) {
  settings.*Member = gateway::items_in(text, ", ");
  return true;
}

constexpr const char* kSeconds = "seconds, from 0 to 1000000";
constexpr const char* kSize = "auto, or a size such as 600K, 512M or 7.5G";

constexpr auto kKeys = std::to_array<SettingKey>({
    {"socket", &Settings::socket, "POWERINFER_SOCKET", "The Unix socket to serve, or on Windows the named pipe"},
    {"pipe_group", &Settings::pipe_group, nullptr, "On Windows, the group whose members may use the pipe too"},
    {"models_dir", &Settings::models_dir, "POWERINFER_MODELS", "The folder of models"},
    {"search_caches", &Settings::search_caches, nullptr,
     "Use the models in each user's Hugging Face cache and Ollama store; =false turns it off"},
    {"huggingface_cache", &Settings::huggingface_cache, nullptr, "A Hugging Face cache that every client may use"},
    {"ollama_store", &Settings::ollama_store, nullptr, "A folder of Ollama's models that every client may use"},
    {"plugin_dir", &Settings::plugin_dir, nullptr, "The folder of backend plugins"},
    {"backend", &Settings::backend, nullptr, "auto, or a plugin's name"},
    {"default_model", &Settings::default_model, nullptr, "The model for requests that name none"},
    {"admin_group", &Settings::admin_group, nullptr, "The group whose members may manage every model"},
    {"threads", NumberSetting{&Settings::threads, 0, 1024}, nullptr,
     "Compute threads; 0 for the usable physical cores"},
    {"batch_size", NumberSetting{&Settings::batch_size, 1, 1 << 16}, nullptr, "Most tokens in one step"},
    {"context", NumberSetting{&Settings::context, 0, 1 << 24}, nullptr,
     "Most tokens in one sequence; 0 for the model's own"},
    {"cache_type", ParsedSetting{set_cache_type, "f16 or q8_0"}, nullptr,
     "How keys and values are kept: f16, or q8_0 for about half the memory"},
    {"idle_exit", NumberSetting{&Settings::idle_exit, 0, 1 << 30}, nullptr,
     "Exit after this many idle seconds; 0 for never"},
    {"drain_timeout", ParsedSetting{set_seconds<&Settings::drain_timeout>, kSeconds}, nullptr,
     "Seconds that requests under way get to finish after SIGTERM"},
    {"memory_budget",
     ParsedSetting{set_size<&Settings::memory_budget, false>, "auto, or a size over 0 such as 512M or 7.5G"}, nullptr,
     "Most host memory for models, keys and values: a size, or auto for 80% of the machine's"},
    {"prefix_cache", ParsedSetting{set_size<&Settings::prefix_cache>, kSize}, nullptr,
     "Most memory for the keys and values of earlier requests: a size, 0 for none, or auto for a quarter of the "
     "budget"},
    {"device", &Settings::device, nullptr, "The one GPU to use, such as cuda:1"},
    {"vram_budget", ParsedSetting{set_size<&Settings::vram_budget>, kSize}, nullptr,
     "Most memory to use on each GPU, such as 512M or 7.5G; a bare number is GiB"},
    {"model_vram_cap", ParsedSetting{set_cap, "a size such as 6G, or a percentage up to 100%, and more than 0"},
     nullptr, "Most GPU memory for one model: a size, or a percentage of the budget"},
    {"idle_timeout", ParsedSetting{set_seconds<&Settings::idle_timeout>, kSeconds}, nullptr,
     "Seconds until an unused model leaves the GPU; 0 for never"},
    {"reserve_tokens", NumberSetting{&Settings::reserve_tokens, 0, 1 << 24}, nullptr,
     "Tokens of keys and values that a model reserves on the GPU; 0 lets the budget decide"},
    {"placement", ParsedSetting{set_placement, "benefit or layers"}, nullptr,
     "What goes on the GPU: benefit, for the bytes that are read most, or layers"},
    {"handover", ParsedSetting{set_handover, "events or counters"}, nullptr,
     "How the GPU and the CPU signal each other: events or counters"},
    {"reproducible", &Settings::reproducible, nullptr, "Never let other requests change a result's last bits"},
    {"speculation", ParsedSetting{set_speculation, "auto, on or off"}, nullptr,
     "Draft tokens and verify several in a step: on, off, or auto for wherever that can change no result"},
    {"device_timeout", ParsedSetting{set_seconds<&Settings::device_timeout>, kSeconds}, nullptr,
     "Seconds after which a silent GPU has hung; 0 lets the backend choose"},
    {"probe_timeout", ParsedSetting{set_seconds<&Settings::probe_timeout, false>, "seconds, over 0 and up to 1000000"},
     nullptr, "Seconds that a plugin may take to find its devices"},
    {"http", &Settings::http, nullptr, "Also serve HTTP, at HOST:PORT"},
    {"api_key", &Settings::api_key, "POWERINFER_API_KEY", "A key that HTTP clients must give"},
    {"api_key_file", &Settings::api_key_file, nullptr, "A file of such keys, one a line"},
    {"http_origins", ParsedSetting{set_list<&Settings::http_origins>, "a list of strings"}, nullptr,
     "The web pages that may use HTTP, such as https://example.com, with commas between them"},
    {"http_hosts", ParsedSetting{set_list<&Settings::http_hosts>, "a list of strings"}, nullptr,
     "Further host names that HTTP answers to without a key, with commas between them"},
    {"http_timeout", ParsedSetting{set_seconds<&Settings::http_timeout, false>, "seconds, over 0 and up to 1000000"},
     nullptr, "Seconds that an HTTP client may take over its request, or stay idle"},
});

}  // namespace

std::span<const SettingKey> setting_keys() { return kKeys; }

}  // namespace powerinfer
