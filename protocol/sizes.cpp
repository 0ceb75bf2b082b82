#include "protocol/sizes.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "protocol/ascii.hpp"

namespace powerinfer {

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.1f} TiB", amount);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  double amount = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount, std::chars_format::fixed);
  if (error != std::errc() || std::signbit(amount)) return std::nullopt;
  std::string unit = ascii_upper(text.substr(end - text.data()));
  if (unit.size() > 1 && unit.front() == ' ') unit.erase(0, 1);
  if (unit.empty()) unit.push_back('G');
  const std::size_t power = std::string_view("BKMGT").find(unit.front());
  const std::string_view ending = std::string_view(unit).substr(1);
  if (power == std::string_view::npos || !(ending.empty() || (power != 0 && (ending == "B" || ending == "IB")))) {
    return std::nullopt;
  }
  const double bytes = std::ldexp(amount, 10 * static_cast<int>(power));
  return bytes < 0x1p62 ? std::optional(static_cast<std::uint64_t>(bytes)) : std::nullopt;
}

}  // namespace powerinfer
