// The methods that load models and describe them.

#include <algorithm>

#include "daemon/schedule/embedding.hpp"
#include "daemon/schedule/generation.hpp"
#include "daemon/schedule/scoring.hpp"
#include "daemon/serve/limits.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/services.hpp"
#include "platform/process.hpp"
#include "protocol/wire.hpp"

namespace powerinfer::methods {
namespace {

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json::Object model_entry(const ModelStatus& model) {
  return {{"name", model.name},
          {"path", model.path.string()},
          {"state", model.state},
          {"pinned", model.pinned},
          {"active_requests", model.active_requests},
          {"bytes", model.bytes},
          {"cache_type", model.quantized_cache ? Json(cache_type_name(*model.quantized_cache)) : Json()},
          {"kv_bytes", model.kv_bytes},
          {"cached_bytes", model.cached_bytes},
          {"device", model.device.empty() ? Json() : Json(model.device)},
          {"device_bytes", model.placement.device_bytes},
          {"vram_cap", model.vram_cap != UINT64_MAX ? Json(model.vram_cap) : Json()},
          {"neurons", model.neurons},
          {"hot_neurons", model.placement.hot_neurons},
          {"computed_share", or_null(model.computed_share)},
          {"recall", or_null(model.recall)},
          {"widened_layers", model.widened_layers},
          {"device_share", or_null(model.placement.device_share)},
          {"reserved_tokens", model.placement.reserved_tokens},
          {"placements", model.placement.placements},
          {"warnings", Json::array_of(model.placement.warnings)}};
}

Json::Object device_entry(const FoundDevice& found, const GpuPool& gpus) {
  const Device* device = found.device.get();
  const pi_device_info info = device != nullptr ? device->info() : pi_device_info{.memory_bytes = found.memory_bytes};
  return {{"name", found.name},
          {"backend", found.backend},
          {"detail", found.detail},
          {"in_use", device != nullptr && !device->lost()},
          {"threads", info.threads},
          {"memory_bytes", info.memory_bytes},
          {"budget_bytes", device != nullptr ? gpus.budget(*device) : 0},
          {"used_bytes", info.used_bytes},
          {"peak_bytes", info.peak_bytes},
          {"lost", device != nullptr ? or_null(device->loss()) : Json()}};
}

Json::Object memory_entry(const MemoryStatus& memory) {
  return {{"budget_bytes", memory.budget_bytes},
          {"prefix_cache_bytes", memory.prefix_cache_bytes},
          {"model_bytes", memory.model_bytes},
          {"kv_bytes", memory.kv_bytes},
          {"cached_bytes", memory.cached_bytes}};
}

Json::Object backend_entry(const Backend& backend) {
  return {{"name", backend.name},
          {"path", backend.path.string()},
          {"available", backend.available},
          {"detail", backend.detail}};
}

Json::Object workload_entry(const Workload& work) {
  return {{"running", work.running},
          {"waiting", work.waiting},
          {"steps", work.steps},
          {"prompt_tokens", work.prompt_tokens},
          {"cached_tokens", work.cached_tokens},
          {"completion_tokens", work.completion_tokens},
          {"prompt_ms", milliseconds(work.prompt_time)},
          {"decode_ms", milliseconds(work.decode_time)}};
}

Json::Object card_entry(const GraphicsCard& card) {
  return {{"vendor", card.vendor},
          {"address", card.address},
          {"backend", card.backend.empty() ? Json() : Json(card.backend)}};
}

Json::Object wait_entry(const WaitStatus& wait) {
  return {{"model", wait.model},
          {"device", wait.device},
          {"bytes", wait.bytes},
          {"blocked_by", Json::array_of(wait.blocked_by)}};
}

template <class Item, class Describe>
Json::Array entries(const std::vector<Item>& items, const Describe& describe) {
  Json::Array all;
  for (const Item& item : items) all.emplace_back(describe(item));
  return all;
}

Waiter<ModelStatus> replying_with_entry(const Request& request) {
  return request.waiter<ModelStatus>(
      [call = request.call](const ModelStatus& model) { call->reply(model_entry(model)); });
}

// An administrator may unload what another user has passed, without being able to read it. And a cached model may have
// left its cache since it was loaded.
ModelName model_to_unload(const Request& request, const Caller& caller) {
  const std::optional<UserId> user = request.call->session().client().private_to();
  const std::optional<std::string> name = request.params.string("model");
  std::vector<ModelStatus> named = request.services.residency.status();
  std::erase_if(named, [&](const ModelStatus& loaded) {
    return request.files || loaded.name != name || !(caller.is_administrator || loaded.path.private_to() == user);
  });
  if (named.empty()) return request.model();
  if (platform::is_absolute(*name)) {
    const auto passed =
        std::ranges::find_if(named, [](const ModelStatus& each) { return each.path.private_to().has_value(); });
    return passed != named.end() ? static_cast<const ModelName&>(*passed) : request.model();
  }
  if (request.services.settings()->aliases.contains(*name) || request.services.store.find(*name))
    return request.model();
  return static_cast<const ModelName&>(named.front());
}

Json::Object limits(const Settings& settings) {
  return {{"line_bytes", kMaxLineBytes},
          {"json_depth", Json::kMaxDepth},
          {"connections", kMaxConnections},
          {"requests", kMaxRequests},
          {"request_bytes", kMaxRequestBytes},
          {"unread_bytes", kMaxUnreadBytes},
          {"files", kMaxFiles},
          {"held_files", kMaxHeldFiles},
          {"running_requests", kMaxRunning},
          {"completions", Generation::kMaxCompletions},
          {"messages", ChatFormat::kMaxMessages},
          {"id_bytes", kMaxIdBytes},
          {"long_jobs", kMaxLongJobs},
          {"stops", kMaxStops},
          {"stop_bytes", kMaxStopBytes},
          {"logits", Scoring::kMaxLogits},
          {"top_logprobs", ReplyRules::kMaxTopLogprobs},
          {"tools", Tools::kMaxCount},
          {"grammar_bytes", grammar::kMaxSourceBytes},
          {"inputs", Embedding::kMaxInputs},
          {"batch_size", settings.batch_size},
          {"context", settings.context != 0 ? Json(settings.context) : Json()}};
}

Json::Object describe_settings(const Settings& settings) {
  return {{"file", settings.file.string()},
          {"reloads", settings.history.reloads},
          {"error", settings.history.error.empty() ? Json() : Json(settings.history.error)},
          {"needs_restart", Json::array_of(settings.needs_restart)},
          {"aliases", Json::Object(settings.aliases.begin(), settings.aliases.end())}};
}

}  // namespace

void load(const Request& request) {
  const std::optional<bool> pin = request.params.flag("pin");
  const std::optional<std::uint64_t> cap = request.params.size("vram_cap");
  ModelName model = request.model();
  if (cap) request.caller().require_right(model.name, model.owner, "cap its VRAM");
  model.vram_cap = cap.value_or(UINT64_MAX);
  if (pin) request.caller().require_right(model.name, model.owner, *pin ? "pin it" : "unpin it");
  request.services.residency.load(
      model, pin, request.waiter<ModelStatus>([call = request.call, cap](const ModelStatus& loaded) {
        Json::Object entry = model_entry(loaded);
        if (cap && cap != loaded.vram_cap) {
          Json::Array warnings = entry.back().second.as_array();
          warnings.emplace_back("vram_cap is not applied, because the model was already loaded; unload it first");
          entry.back().second = std::move(warnings);
        }
        call->reply(std::move(entry));
      }));
}

void unload(const Request& request) {
  if (request.params.flag("pin").value_or(false)) {
    fail(ErrorKind::kInvalidParams, "a model that is unloaded cannot be pinned; give pin to load");
  }
  const Caller caller = request.caller();
  const ModelName model = model_to_unload(request, caller);
  request.services.residency.unload(model, caller, replying_with_entry(request));
}

void status(const Request& request) {
  const Services& services = request.services;
  const GpuPool& gpus = services.residency.gpus();
  const auto describe_device = [&](const FoundDevice& found) { return device_entry(found, gpus); };
  request.call->reply({{"version", POWERINFER_VERSION},
                       {"protocol", kProtocolVersion},
                       {"pid", platform::process_id()},
                       {"connections", services.connections.total()},
                       {"requests", services.requests.total() - 1},
                       {"workload", workload_entry(services.scheduler.workload())},
                       {"limits", limits(*services.settings())},
                       {"settings", describe_settings(*services.settings())},
                       {"stopping", services.stopping.load()},
                       {"restarts", services.restarts},
                       {"backend", services.settings()->backend},
                       {"hardware", entries(services.backends.cards(), card_entry)},
                       {"backends", entries(services.backends.all(), backend_entry)},
                       {"devices", entries(services.backends.devices(), describe_device)},
                       {"memory", memory_entry(services.residency.memory())},
                       {"models", entries(services.residency.status(), model_entry)},
                       {"waiting", entries(gpus.waits(), wait_entry)}});
}

}  // namespace powerinfer::methods
