#include <fmt/core.h>

#include <algorithm>

#include "client/cells.hpp"
#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/progress.hpp"

namespace powerinfer::client {
namespace {

constexpr const char* kPhases[] = {"prompt", "decode"};

std::string rate_cell(const Json& rate) { return rate.is_number() ? fmt::format("{:.2f}", rate.as_number()) : "-"; }

std::string spread_cell(const Json& rates) {
  const Json::Array& runs = items_of(rates);
  if (runs.size() < 2) return "-";
  const auto [slowest, fastest] = std::ranges::minmax_element(runs, {}, &Json::as_number);
  return fmt::format("{} to {}", rate_cell(*slowest), rate_cell(*fastest));
}

void print_operations(const char* phase, const Json& operations) {
  Table rows{{fmt::format("OPERATION ({})", phase), "MS/TOKEN", "OF TIME", "READ/TOKEN", "READ/S"}};
  for (const Json& operation : items_of(operations)) {
    const double milliseconds = number_of(operation["ms_per_token"]);
    const double bytes = number_of(operation["bytes_per_token"]);
    rows.push_back({text_cell(operation["name"]), fmt::format("{:.3f}", milliseconds),
                    percent_cell(operation["time_share"]), bytes > 0 ? bytes_cell(bytes) : "-",
                    bytes > 0 && milliseconds > 0 ? bytes_cell(1000 * bytes / milliseconds) : "-"});
  }
  print_line("");
  print_table(rows);
}

void print_speeds(const Json& result) {
  const bool is_real = result["emulated"] != Json(true);
  const bool uses_gpu = std::ranges::any_of(
      kPhases, [&](const char* name) { return number_of(result[name]["device_bytes_per_token"]) > 0; });
  std::string heading = fmt::format("{} on {}, {} threads", text_cell(result["model"]), text_cell(result["device"]),
                                    text_cell(result["threads"]));
  if (result["dense"] == Json(true)) heading += ", nothing skipped";
  if (const Json& depth = result["decode"]["depth"]; depth.is_number())
    heading += fmt::format(", decoding after {} tokens", text_cell(depth));
  if (const Json& roof = result["roof_bytes_per_second"]; roof.is_number() && is_real) {
    heading += fmt::format(", memory roof {}/s", bytes_cell(roof));
  }
  print_line(heading);

  const struct {
    const char* heading;
    const char* key;
    std::string (*cell)(const Json&);
    bool is_shown;
  } columns[] = {{"TOKENS", "tokens", text_cell, true},
                 {"TOKENS/S", "tokens_per_second", rate_cell, is_real},
                 {"SPREAD", "runs", spread_cell, is_real},
                 {"READ/TOKEN", "bytes_per_token", bytes_cell, true},
                 {"BY CPU", "host_bytes_per_token", bytes_cell, uses_gpu},
                 {"BY GPU", "device_bytes_per_token", bytes_cell, uses_gpu},
                 {"COMPUTED", "computed_share", percent_cell, true},
                 {"OF ROOF", "roof_share", percent_cell, is_real}};
  Table rows{{"PHASE"}};
  for (const char* name : kPhases) {
    if (!result[name].is_null()) rows.push_back({name});
  }
  for (const auto& column : columns) {
    if (!column.is_shown) continue;
    rows[0].emplace_back(column.heading);
    for (std::size_t i = 1; i < rows.size(); ++i) rows[i].push_back(column.cell(result[rows[i][0]][column.key]));
  }
  print_table(rows);
  for (const char* name : kPhases) {
    if (result[name]["operations"].is_array()) print_operations(name, result[name]["operations"]);
  }
}

}  // namespace

int run_bench(const Options& options) {
  Progress progress;
  const Json result =
      open_session(options.socket).call("bench", with_model(options.params, options.model), std::ref(progress));
  (options.json ? print_json : print_speeds)(result);
  if (result["emulated"] == Json(true))
    note("the device is emulated: its bytes are real counts, but its speed means nothing");
  return 0;
}

}  // namespace powerinfer::client
