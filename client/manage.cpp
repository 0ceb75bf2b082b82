// The commands that change the store or what is loaded.
#include <fmt/core.h>

#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"
#include "client/progress.hpp"
#include "protocol/locations.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::client {
namespace {

// Where `hf auth login` keeps the token.
std::filesystem::path hub_token_file() {
  if (const auto file = environment("HF_TOKEN_PATH")) return *file;
  if (const auto home = environment("HF_HOME")) return *home + "/token";
  return environment("XDG_CACHE_HOME").value_or(environment("HOME").value_or("") + "/.cache") + "/huggingface/token";
}

std::string hub_token() {
  std::string token = environment("HF_TOKEN").value_or("");
  std::error_code ignored;
  if (token.empty() && std::filesystem::is_regular_file(hub_token_file(), ignored)) {
    token = read_text_file(hub_token_file());
  }
  return std::string(without_blanks(token));
}

// Prints the model's name after `verb`. Without a verb, `-m "$(pi pull ...)"` works.
int change_model(const Options& options, std::string_view method, const Json& params, std::string_view verb) {
  Progress progress;
  const Json result = open_session(options.socket).call(method, params, std::ref(progress));
  if (options.json) {
    print_json(result);
  } else {
    print_line(fmt::format("{}{}", verb, result["name"].as_string()));
  }
  return 0;
}

}  // namespace

int run_pull(const Options& options) {
  Json params = Json::Object{{"model", options.model}};
  if (const std::string token = hub_token(); !token.empty()) params.set("token", token);
  if (const auto endpoint = environment("HF_ENDPOINT")) params.set("endpoint", *endpoint);
  return change_model(options, "pull", params, "");
}

int run_prepare(const Options& options) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(options.model, ignored);
  const std::string source = is_folder ? absolute_path(options.model) : options.model;
  return change_model(options, "prepare", with_model(options.params, source), "");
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
