#include <fmt/core.h>

#include <algorithm>

#include "client/cells.hpp"
#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/progress.hpp"

namespace powerinfer::client {
namespace {

std::string rate_cell(const Json& rate) { return rate.is_number() ? fmt::format("{:.2f}", rate.as_number()) : "-"; }

std::string spread_cell(const Json::Array& runs) {
  if (runs.size() < 2) return "-";
  const auto [slowest, fastest] = std::ranges::minmax_element(runs, {}, &Json::as_number);
  return fmt::format("{} to {}", rate_cell(*slowest), rate_cell(*fastest));
}

void print_speeds(const Json& result) {
  std::string heading = fmt::format("{} on {}, {} threads", text_cell(result["model"]), text_cell(result["device"]),
                                    text_cell(result["threads"]));
  if (result["dense"] == Json(true)) heading += ", nothing skipped";
  if (const Json& roof = result["roof_bytes_per_second"]; roof.is_number()) {
    heading += fmt::format(", memory roof {}/s", bytes_cell(roof));
  }
  print_line(heading);

  Table rows{{"PHASE", "TOKENS", "TOKENS/S", "SPREAD", "READ/TOKEN", "COMPUTED", "OF ROOF"}};
  for (const char* name : {"prompt", "decode"}) {
    const Json& phase = result[name];
    if (phase.is_null()) continue;
    rows.push_back({name, text_cell(phase["tokens"]), rate_cell(phase["tokens_per_second"]),
                    spread_cell(items_of(phase["runs"])), bytes_cell(phase["bytes_per_token"]),
                    percent_cell(phase["computed_share"]), percent_cell(phase["roof_share"])});
  }
  print_table(rows);
}

}  // namespace

int run_bench(const Options& options) {
  Progress progress;
  const Json result =
      open_session(options.socket).call("bench", with_model(options.params, options.model), std::ref(progress));
  (options.json ? print_json : print_speeds)(result);
  return 0;
}

}  // namespace powerinfer::client
