// The commands that only look.
#include <fmt/core.h>

#include "client/cells.hpp"
#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/placement_report.hpp"
#include "client/sparsity_report.hpp"

namespace powerinfer::client {
namespace {

std::string origin_cell(const Json& cached) {
  const std::string origin = cached["source"] == Json("ollama") ? "Ollama" : "Hugging Face cache";
  if (!cached["problem"].is_null()) return origin + "; cannot be used, `pi show` says why";
  return cached["checkpoint"] == Json(true) ? origin + "; a checkpoint, which `pi pull` converts" : origin;
}

void print_store(const Json& store) {
  const Json::Array& cached = items_of(store["cached"]);
  Table rows{{"NAME", "SIZE"}};
  if (!cached.empty()) rows.back().emplace_back("FROM");
  for (const Json& model : items_of(store["models"])) {
    rows.push_back({text_cell(model["name"]), bytes_cell(model["bytes"])});
    if (!cached.empty()) rows.back().emplace_back("store");
  }
  for (const Json& part : items_of(store["partial"])) {
    rows.push_back(
        {text_cell(part["name"]), bytes_cell(part["bytes"]), "unfinished: `pi pull` resumes it, `pi rm` removes it"});
  }
  for (const Json& model : cached)
    rows.push_back({text_cell(model["name"]), bytes_cell(model["bytes"]), origin_cell(model)});
  if (rows.size() > 1) {
    print_table(rows);
  } else {
    note(fmt::format("there are no models in {}; `pi pull OWNER/REPO` gets one", text_cell(store["folder"])));
  }
}

std::string parameters_cell(const Json& count) {
  if (!count.is_number() || count.as_number() < 1e6) return text_cell(count);
  const double millions = count.as_number() / 1e6;
  return millions < 1000 ? fmt::format("{:.1f} million", millions) : fmt::format("{:.2f} billion", millions / 1000);
}

std::string types_cell(const Json& types) {
  if (!types.is_object()) return "-";
  std::string text;
  for (const auto& [type, bytes] : types.as_object())
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", type, bytes_cell(bytes));
  return text;
}

void print_model(const Json& model) {
  Table rows;
  for (const char* key : {"name", "path", "architecture", "activation", "sparse"})
    rows.push_back({key, text_cell(model[key])});
  rows.push_back({"size", bytes_cell(model["bytes"])});
  rows.push_back({"parameters", parameters_cell(model["parameters"])});
  rows.push_back({"weights", types_cell(model["types"])});
  for (const char* key : {"layers", "width", "neurons", "heads", "context", "vocabulary"})
    rows.push_back({key, text_cell(model[key])});
  if (number_of(model["experts"]) > 0) {
    rows.push_back({"experts", fmt::format("{} in a layer, of which a token uses {}", text_cell(model["experts"]),
                                           text_cell(model["chosen_experts"]))});
  }
  rows.push_back({"key-value heads", text_cell(model["kv_heads"])});
  rows.push_back({"key-value type", text_cell(model["cache_type"])});
  rows.push_back({"key-value memory", bytes_cell(model["kv_bytes_per_token"]) + " a token"});
  rows.push_back({"chat template", text_cell(!model["chat_template"].is_null())});
  print_table(rows);
  if (model["report"].is_object()) print_line("\n" + describe_sparsity(model["report"]));
}

int report(const Options& options, std::string_view method, void (*print_for_people)(const Json&)) {
  const Json result = open_session(options.socket).call(method, with_model(options.params, options.model));
  (options.json ? print_json : print_for_people)(result);
  return 0;
}

}  // namespace

int run_list(const Options& options) { return report(options, "list", print_store); }

int run_show(const Options& options) {
  const bool has_budget = options.params.find("vram_budget") != nullptr;
  if (!has_budget && options.params.find("reserve_tokens") != nullptr) {
    throw UsageError("--reserve-tokens goes with --vram-budget; give both");
  }
  return report(options, "show", has_budget ? print_placement : print_model);
}

int run_socket(const Options& options) {
  Endpoint endpoint = find_daemon(options.socket);
  if (options.start) require_daemon(endpoint);
  if (options.json) {
    print_json(Json::Object{{"socket", endpoint.socket.string()}, {"running", endpoint.connection.has_value()}});
  } else {
    print_line(endpoint.socket.string());
  }
  return 0;
}

}  // namespace powerinfer::client
