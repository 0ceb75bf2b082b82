#include "client/chart.hpp"

#include <algorithm>
#include <cmath>

#include "protocol/ascii.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client {
namespace {

// By the variables, since a container often names a locale that it has not installed.
bool locale_is_utf8() {
  for (const char* variable : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const auto locale = environment(variable);
    if (!locale) continue;
    std::string letters = ascii_lower(*locale);
    std::erase(letters, '-');
    return letters.find("utf8") != std::string::npos;
  }
  return false;
}

std::size_t filled_steps(double share, std::size_t steps) {
  if (share <= 0 || share >= 1) return share <= 0 ? 0 : steps;
  return std::clamp<std::size_t>(std::lround(share * static_cast<double>(steps)), 1, steps - 1);
}

}  // namespace

const ChartGlyphs& chart_glyphs() {
  static constexpr ChartGlyphs kBlocks{
      {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}, "░", "·", "│", "┤", "└", "─", "▲"};
  static constexpr ChartGlyphs kAscii{{" ", "_", "_", "o", "o", "o", "o", "o", "#"}, ":", ".", "|", "+", "+", "-", "^"};
  static const bool kIsUtf8 = locale_is_utf8();
  return kIsUtf8 ? kBlocks : kAscii;
}

std::string repeated(std::string_view glyph, std::size_t count) {
  std::string text;
  while (count-- > 0) text += glyph;
  return text;
}

std::string draw_meter(double share, std::size_t width) {
  const std::size_t filled = filled_steps(share, width);
  return repeated(chart_glyphs().rising[8], filled) + repeated(chart_glyphs().blank, width - filled);
}

std::string_view column_cell(double share, std::size_t row, std::size_t rows) {
  const std::size_t eighths = std::clamp(filled_steps(share, 8 * rows), 8 * row, 8 * row + 8) - 8 * row;
  return eighths == 0 && row == 0 ? chart_glyphs().blank : chart_glyphs().rising[eighths];
}

}  // namespace powerinfer::client
