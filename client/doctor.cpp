#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "client/cells.hpp"
#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/gpu_diagnosis.hpp"
#include "client/launcher.hpp"
#include "protocol/locations.hpp"
#include "protocol/warnings.hpp"

namespace powerinfer::client {
namespace {

// Runs the checks. Each finding is "ok", a "note" on something that may be meant, or a "problem".
class Doctor {
 public:
  explicit Doctor(const Options& options) : options_(options) {}

  void examine() {
    try {
      Session session = check_socket();
      session.leave_warnings_to_caller();
      const Json status = session.call("status", Json::Object{}, {}, std::chrono::seconds(10));
      check_daemon(status);
      check_backends(status);
      check_gpus(status);
      if (options_.model.empty()) {
        check_store(session);
      } else {
        try_model(session);
      }
    } catch (const std::runtime_error& error) {
      record("problem", "daemon", error.what());
    }
  }

  bool found_problem() const { return found_problem_; }
  const Json::Array& findings() const { return findings_; }

 private:
  void record(std::string_view level, std::string_view subject, const std::string& detail) {
    found_problem_ |= level == "problem";
    findings_.emplace_back(Json::Object{{"level", level}, {"subject", subject}, {"detail", detail}});
    if (!options_.json) print_line(fmt::format("{:<8} {}: {}", level, subject, detail));
  }

  Session check_socket() {
    Endpoint endpoint = find_daemon(options_.socket);
    const bool was_running = endpoint.connection.has_value();
    require_daemon(endpoint);
    std::string whose = was_running ? "your own daemon" : "your own daemon, started just now";
    if (endpoint.owner == Endpoint::Owner::kSystem) whose = "the system's daemon";
    if (endpoint.owner == Endpoint::Owner::kNamed)
      whose = options_.socket.empty() ? "from POWERINFER_SOCKET" : "from --socket";
    record("ok", "socket", fmt::format("{} ({})", endpoint.socket.string(), whose));
    surroundings_.daemon_is_ours = endpoint.owner != Endpoint::Owner::kSystem;
    std::error_code ignored;
    if (endpoint.owner == Endpoint::Owner::kUser && std::filesystem::exists(daemon_log_path(), ignored)) {
      record("ok", "log", daemon_log_path().string());
    }
    return Session(std::move(*endpoint.connection));
  }

  void check_daemon(const Json& status) {
    const std::string version = text_cell(status["version"]);
    const std::string detail = fmt::format("version {}, protocol {}, process {}", version,
                                           text_cell(status["protocol"]), text_cell(status["pid"]));
    if (version == POWERINFER_VERSION) {
      record("ok", "daemon", detail);
    } else {
      record("note", "daemon", detail + "; pi is " POWERINFER_VERSION ", so restart the daemon if you have upgraded");
    }
  }

  void check_backends(const Json& status) {
    const Json::Array& backends = items_of(status["backends"]);
    const auto is_available = [](const Json& backend) { return backend["available"] == Json(true); };
    for (const Json& backend : backends) {
      const std::string subject = "backend " + text_cell(backend["name"]);
      if (is_available(backend)) {
        record("ok", subject, text_cell(backend["detail"]));
      } else {
        record("note", subject,
               fmt::format("unavailable: {} ({})", text_cell(backend["detail"]), text_cell(backend["path"])));
      }
    }
    if (std::ranges::none_of(backends, is_available)) {
      record("problem", "backends", "none is available; install the plugins of the daemon's own release");
    }
    for (const Json& device : items_of(status["devices"])) {
      if (is_gpu(device)) continue;
      record("ok", "device " + text_cell(device["name"]),
             fmt::format("{}, {} threads", text_cell(device["detail"]), text_cell(device["threads"])));
    }
  }

  void check_gpus(const Json& status) {
    if (const auto sysfs = environment("POWERINFER_SYSFS")) surroundings_.sysfs = *sysfs;
    for (const Finding& finding : diagnose_gpus(status, surroundings_))
      record(finding.level, finding.subject, finding.detail);
    for (const Json& device : items_of(status["devices"])) {
      if (!is_gpu(device) || device["in_use"] != Json(true) || is_lost(device)) continue;
      largest_budget_ = std::max(largest_budget_.value_or(0), number_of(device["budget_bytes"]));
    }
    for (const Json& waiter : items_of(status["waiting"])) record("note", "queue", describe_waiter(waiter));
    for (const Json& model : items_of(status["models"])) record_warnings("model " + text_cell(model["name"]), model);
  }

  void record_warnings(const std::string& subject, const Json& result) {
    for (const Json& warning : items_of(result["warnings"])) {
      // The one token of a trial never gets past a model's thinking.
      if (warning == Json(kOutOfTokensWhileThinking) || warning == Json(kTurnEndedWhileThinking)) continue;
      if (warnings_.insert(text_cell(warning)).second) record("note", subject, text_cell(warning));
    }
  }

  // Reads its file, and where there is a GPU, sees how much of it the budget holds.
  void check_model(Session& session, const std::string& subject, Json params) {
    if (largest_budget_) params.set("vram_budget", fmt::format("{:.0f}B", *largest_budget_));
    const Json shown = session.call("show", std::move(params));
    const Json& placement = shown["placement"];
    std::string detail = fmt::format("{}, {}", text_cell(shown["architecture"]), bytes_cell(shown["bytes"]));
    const bool stays_on_cpu = placement.is_object() && number_of(placement["device_bytes"]) == 0;
    if (stays_on_cpu) {
      detail += fmt::format(
          "; it runs on the CPU, because no part of it fits in the budget of {}. Raise the daemon's --vram-budget, or "
          "close what else uses the GPU",
          bytes_cell(placement["budget_bytes"]));
    } else if (placement.is_object()) {
      detail += fmt::format("; an estimated {} would be on the GPU", bytes_cell(placement["device_bytes"]));
    }
    record(stays_on_cpu ? "problem" : "ok", subject, detail);
    record_warnings(subject, shown);
  }

  void check_store(Session& session) {
    const Json store = session.call("list");
    const std::string folder = text_cell(store["folder"]);
    if (items_of(store["models"]).empty()) {
      record("note", "store", fmt::format("{} has no models; `pi pull OWNER/REPO` gets one", folder));
    } else {
      record("ok", "store", folder);
    }
    for (const Json& model : items_of(store["models"])) {
      const std::string subject = "model " + text_cell(model["name"]);
      try {
        check_model(session, subject, Json::Object{{"model", model["name"]}});
      } catch (const DaemonError& error) {
        record("problem", subject, error.what());
      }
    }
    for (const Json& part : items_of(store["partial"])) {
      record("note", "model " + text_cell(part["name"]),
             fmt::format("an unfinished download of {}; `pi pull` resumes it, `pi rm` removes it",
                         bytes_cell(part["bytes"])));
    }
  }

  // One token of a chat goes through the file, the tokenizer, the template and the backend.
  void try_model(Session& session) {
    const Json greeting = Json::Object{{"role", "user"}, {"content", "Hello"}};
    const Json params = Json::Object{{"messages", Json::Array{greeting}}, {"max_tokens", 1}};
    const std::string subject = "model " + options_.model;
    try {
      if (largest_budget_) check_model(session, subject, with_model(Json::Object{}, options_.model));
      const Json answer = session.call("generate", with_model(params, options_.model));
      record("ok", subject, "loads and answers");
      record_warnings(subject, answer);
    } catch (const DaemonError& error) {
      record("problem", subject, error.what());
    }
  }

  const Options& options_;
  GpuSurroundings surroundings_;
  std::optional<double> largest_budget_;  // of the GPUs in use
  std::set<std::string> warnings_;
  Json::Array findings_;
  bool found_problem_ = false;
};

}  // namespace

int run_doctor(const Options& options) {
  Doctor doctor(options);
  doctor.examine();
  if (options.json) print_json(Json::Object{{"ok", !doctor.found_problem()}, {"findings", doctor.findings()}});
  return doctor.found_problem() ? kExitFailure : 0;
}

}  // namespace powerinfer::client
