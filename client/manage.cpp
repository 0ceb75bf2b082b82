// The commands that change the store or what is loaded.
#include <fmt/core.h>

#include "caches/caches.hpp"
#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"
#include "client/progress.hpp"
#include "client/sparsity_report.hpp"
#include "protocol/locations.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::client {
namespace {

// Where `hf auth login` keeps the token.
std::filesystem::path hub_token_file() {
  if (const auto file = environment("HF_TOKEN_PATH")) return *file;
  const std::filesystem::path home = hugging_face_home();
  return home.empty() ? home : home / "token";
}

std::string hub_token() {
  std::string token = environment("HF_TOKEN").value_or("");
  std::error_code ignored;
  if (token.empty() && std::filesystem::is_regular_file(hub_token_file(), ignored)) {
    token = read_text_file(hub_token_file());
  }
  return std::string(without_blanks(token));
}

Json with_hub(Json params) {
  if (const std::string token = hub_token(); !token.empty()) params.set("token", token);
  if (const auto endpoint = environment("HF_ENDPOINT")) params.set("endpoint", *endpoint);
  return params;
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// Prints the model's name after `verb`. Without a verb, `-m "$(pi pull ...)"` works.
int change_model(const Options& options, std::string_view method, const Json& params, std::string_view verb) {
  Progress progress;
  const Json result = open_session(options.socket).call(method, params, std::ref(progress));
  if (options.json) {
    print_json(result);
  } else {
    if (result["report"].is_object()) note("the model is ready\n" + describe_sparsity(result["report"]));
    print_line(fmt::format("{}{}", verb, result["name"].as_string()));
  }
  return 0;
}

}  // namespace

int run_pull(const Options& options) {
  return change_model(options, "pull", with_hub(Json(options.params).set("model", options.model)), "");
}

int run_prepare(const Options& options) {
  Json params = with_model(options.params, is_folder(options.model) ? absolute_path(options.model) : options.model);
  if (!options.file.empty()) {
    params.set("text", options.file == "-" ? read_standard_input("--text - means it") : read_text_file(options.file));
  }
  if (params["predictor"].is_string()) {
    const std::string name = params["predictor"].as_string();
    params = is_folder(name) ? Json(params.set("predictor", absolute_path(name))) : with_hub(params);
  }
  return change_model(options, "prepare", params, "");
}

int run_remove(const Options& options) {
  return change_model(options, "remove", Json::Object{{"model", options.model}}, "removed ");
}

int run_load(const Options& options) {
  return change_model(options, "load", with_model(options.params, options.model), "loaded ");
}

int run_unload(const Options& options) {
  return change_model(options, "unload", with_model(options.params, options.model), "unloaded ");
}

}  // namespace powerinfer::client
