// The routes that describe the daemon and its models. They show no path.
#include <algorithm>
#include <set>

#include "gateway/fields.hpp"
#include "gateway/routes.hpp"

namespace powerinfer::gateway {
namespace {

SocketCall plain_call(std::string_view method) { return {.method = method, .names_model = false}; }

// From the results of `list` and `status`.
Json::Array model_entries(const Incoming& incoming, const Json::Array& results) {
  std::set<std::string> names;
  for (const Json& model : results[0]["models"].as_array()) names.insert(model["name"].as_string());
  for (const Json& model : list_in(results[0]["cached"])) {
    if (model["problem"].is_null() && model["checkpoint"] == Json(false)) names.insert(model["name"].as_string());
  }
  for (const auto& [alias, target] : results[1]["settings"]["aliases"].as_object()) names.insert(alias);
  if (incoming.fixed != nullptr) names = {incoming.fixed->alias};
  Json::Array entries;
  for (const std::string& name : names)
    entries.emplace_back(Json::Object{{"id", name}, {"object", "model"}, {"created", 0}, {"owned_by", "powerinfer"}});
  return entries;
}

class Exposition {
 public:
  void add(std::string_view name, std::string_view help, double value) {
    describe(name, help);
    text += fmt::format("{} {}\n", name, value);
  }

  void add_for_gpus(std::string_view name, std::string_view help, const Json& devices, std::string_view key) {
    describe(name, help);
    for (const Json& device : devices.as_array()) {
      if (device["memory_bytes"] != Json(0))
        text += fmt::format("{}{{device={}}} {}\n", name, device["name"].dump(), device[key].as_integer());
    }
  }

  std::string text;

 private:
  void describe(std::string_view name, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, name.ends_with("_total") ? "counter" : "gauge");
  }
};

std::string metrics_text(const Json& status) {
  const auto work = [&](std::string_view key) { return status["workload"][key].as_number(); };
  const auto rate = [&](std::string_view tokens, std::string_view time) {
    return work(time) > 0 ? 1000 * work(tokens) / work(time) : 0;
  };
  const auto memory = [&](std::string_view key) { return status["memory"][key].as_number(); };
  Exposition out;
  out.add("llamacpp:prompt_tokens_total", "Prompt tokens that were computed.", work("prompt_tokens"));
  out.add("llamacpp:prompt_tokens_cached_total", "Prompt tokens from the prefix cache.", work("cached_tokens"));
  out.add("llamacpp:prompt_seconds_total", "Time that requests spent on prompts.", work("prompt_ms") / 1000);
  out.add("llamacpp:tokens_predicted_total", "Tokens that were generated.", work("completion_tokens"));
  out.add("llamacpp:tokens_predicted_seconds_total", "Time that requests spent on those.", work("decode_ms") / 1000);
  out.add("llamacpp:prompt_tokens_seconds", "Prompt tokens a second, since the start.",
          rate("prompt_tokens", "prompt_ms"));
  out.add("llamacpp:predicted_tokens_seconds", "Generated tokens a second for a request, since the start.",
          rate("completion_tokens", "decode_ms"));
  out.add("llamacpp:n_decode_total", "Steps that were computed.", work("steps"));
  out.add("llamacpp:requests_processing", "Requests that have begun to compute.", work("running"));
  out.add("llamacpp:requests_deferred", "Requests that have not.",
          std::max(0.0, status["requests"].as_number() - work("running")));
  out.add("powerinfer_models_loaded", "Models in memory.", static_cast<double>(status["models"].as_array().size()));
  out.add("powerinfer_memory_budget_bytes", "The budget of host memory.", memory("budget_bytes"));
  out.add("powerinfer_memory_used_bytes", "Models, keys and values.",
          memory("model_bytes") + memory("kv_bytes") + memory("cached_bytes"));
  out.add_for_gpus("powerinfer_vram_budget_bytes", "The budget of a GPU.", status["devices"], "budget_bytes");
  out.add_for_gpus("powerinfer_vram_used_bytes", "What is allocated on it.", status["devices"], "used_bytes");
  return out.text;
}

}  // namespace

Translation routes::models(const Incoming& incoming) {
  return {{plain_call("list"), plain_call("status")}, [incoming](Json::Array& results) {
            return Json().set("object", "list").set("data", model_entries(incoming, results)).dump();
          }};
}

Translation routes::one_model(const Incoming& incoming) {
  return {{plain_call("list"), plain_call("status")}, [incoming](Json::Array& results) {
            const std::string name = incoming.request.path.substr(std::string_view("/v1/models/").size());
            for (const Json& entry : model_entries(incoming, results)) {
              if (entry["id"] == Json(name)) return entry.dump();
            }
            fail(ErrorKind::kModelNotFound, "there is no model '{:.200}'; /v1/models lists them", name);
          }};
}

Translation routes::health(const Incoming& /*incoming*/) {
  return {{plain_call("status")}, [](Json::Array& results) {
            if (results[0]["stopping"] == Json(true)) fail(ErrorKind::kShuttingDown, "the daemon is stopping");
            return Json().set("status", "ok").dump();
          }};
}

Translation routes::props(const Incoming& incoming) {
  const Json named = incoming.params_with_model({});
  return {{{"show", named}, plain_call("status")}, [incoming, named](Json::Array& results) {
            const Json& model = results[0];
            const Json name = incoming.model_name(named, model);
            Json usual = Json(model["sampling"]).set("context", model["usable_context"]).set("repeat_last_n", 64);
            if (const FixedModel* fixed = incoming.fixed) {
              for (const auto& [key, value] : fixed->defaults) usual.set(key, value);
              if (fixed->context) usual.set("context", *fixed->context);
              if (fixed->most_tokens) usual.set("max_tokens", *fixed->most_tokens);
            }
            Json settings = generation_settings(usual).set("model", name);
            if (incoming.request.path == "/model.json") return settings.dump();
            return Json(Json::Object{{"default_generation_settings", Json(settings).set("params", settings)},
                                     {"total_slots", results[1]["limits"]["running_requests"]},
                                     {"model_alias", name},
                                     {"model_path", name},
                                     {"chat_template", model["chat_template"].is_null() ? "" : model["chat_template"]},
                                     {"modalities", Json::Object{{"vision", false}, {"audio", false}}},
                                     {"build_info", "powerinfer-" POWERINFER_VERSION},
                                     {"is_sleeping", false},
                                     {"user_name", ""},
                                     {"assistant_name", ""}})
                .dump();
          }};
}

Translation routes::metrics(const Incoming& /*incoming*/) {
  return {.calls = {plain_call("status")},
          .finish = [](Json::Array& results) { return metrics_text(results[0]); },
          .content_type = "text/plain; version=0.0.4"};
}

}  // namespace powerinfer::gateway
