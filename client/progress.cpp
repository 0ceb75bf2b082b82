#include "client/progress.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "client/console.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer::client {
namespace {

std::string format_duration(double seconds) {
  if (seconds < 90) return fmt::format("{:.0f} s", seconds);
  return seconds < 90 * 60 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string draw_bar(const Progress::Step& step) {
  constexpr int kCells = 12;
  const double share = std::clamp(static_cast<double>(step.done) / static_cast<double>(step.total), 0.0, 1.0);
  return fmt::format("[{:<{}}] ", std::string(static_cast<std::size_t>(share * kCells), '#'), kCells);
}

}  // namespace

Progress::~Progress() { erase_status(); }

void Progress::operator()(const Json& params) {
  const auto count = [&](const char* key) { return params[key].is_integer() ? params[key].as_integer() : 0; };
  const auto text = [&](const char* key) { return params[key].is_string() ? params[key].as_string() : ""; };
  update({text("stage"), count("done"), count("total"), text("unit")});
}

void Progress::update(const Step& step) {
  const Clock::time_point now = Clock::now();
  const bool on_terminal = status_columns() > 0;
  const bool is_new = step.stage != first_.stage || step.done < first_.done;
  if (is_new) {
    first_ = step;
    began_ = now;
  }
  const bool is_last = step.total > 0 && step.done == step.total;
  if (!is_new && !is_last && now - shown_ < std::chrono::milliseconds(on_terminal ? 100 : 5000)) return;
  shown_ = now;

  const std::string amounts = describe(step);
  if (on_terminal) {
    show_status(fmt::format("{}{}{}{}", step.total > 0 ? draw_bar(step) : "", amounts, amounts.empty() ? "" : "  ",
                            step.stage));
  } else {
    note(amounts.empty() ? step.stage : fmt::format("{}: {}", step.stage, amounts));
  }
}

std::string Progress::describe(const Step& step) const {
  if (step.done <= 0 && step.total <= 0) return "";
  const bool in_bytes = step.unit == "bytes";
  const auto amount = [&](std::int64_t count) { return in_bytes ? format_bytes(count) : std::to_string(count); };
  std::string text = amount(step.done);
  if (step.total > 0) text += " of " + amount(step.total);
  if (!in_bytes) text += " " + step.unit;

  const double seconds = std::chrono::duration<double>(shown_ - began_).count();
  if (seconds < 1 || step.done == first_.done) return text;
  const double rate = static_cast<double>(step.done - first_.done) / seconds;
  if (in_bytes) text += fmt::format(", {}/s", format_bytes(static_cast<std::uint64_t>(rate)));
  if (step.done < step.total)
    text += fmt::format(", {} left", format_duration(static_cast<double>(step.total - step.done) / rate));
  return text;
}

}  // namespace powerinfer::client
