#include "daemon/prepare/checkpoint_config.hpp"

#include <limits>

#include "protocol/error.hpp"

namespace powerinfer {

std::string_view CheckpointConfig::spelling(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (has(key)) return key;
  }
  return *keys.begin();
}

std::uint32_t CheckpointConfig::count(std::string_view key, std::optional<std::uint32_t> fallback) const {
  constexpr std::int64_t kMaxCount = 1 << 24;
  if (!has(key) && fallback) return *fallback;
  const Json& value = json_[key];
  if (!value.is_integer() || value.as_integer() < 1 || value.as_integer() > kMaxCount) {
    reject(key, fmt::format("a whole number from 1 to {}", kMaxCount));
  }
  return value.as_integer();
}

double CheckpointConfig::real(std::string_view key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const Json& value = json_[key];
  if (!value.is_number() || value.as_number() < 0 || value.as_number() > std::numeric_limits<float>::max()) {
    reject(key, "a number from 0 up");
  }
  return value.as_number();
}

double CheckpointConfig::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = real(key, fallback);
  if (value < std::numeric_limits<float>::min()) reject(key, "a number above 0");
  return value;
}

bool CheckpointConfig::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!json_[key].is_bool()) reject(key, "true or false");
  return json_[key].as_bool();
}

std::string CheckpointConfig::text(std::string_view key, std::string_view fallback) const {
  if (!has(key)) return std::string(fallback);
  if (!json_[key].is_string()) reject(key, "a string");
  return json_[key].as_string();
}

CheckpointConfig CheckpointConfig::section(std::string_view key) const {
  if (has(key) && !json_[key].is_object()) reject(key, "an object");
  return CheckpointConfig(json_[key], fmt::format("{}{}.", prefix_, key));
}

void CheckpointConfig::refuse(std::string_view key, std::string_view feature) const {
  fail(ErrorKind::kUnsupportedModel, "config.json has {}, and {} is not supported; choose another model", quote(key),
       feature);
}

void CheckpointConfig::reject(std::string_view key, std::string_view expected) const {
  fail(ErrorKind::kBadModel, "config.json has {}, but it should be {}; correct the file", quote(key), expected);
}

std::string CheckpointConfig::quote(std::string_view key) const {
  constexpr std::size_t kMaxShown = 80;
  if (!has(key)) return fmt::format("no {}{}", prefix_, key);
  const std::string value = json_[key].dump();
  return fmt::format("{}{} = {}{}", prefix_, key, value.substr(0, kMaxShown), value.size() > kMaxShown ? "..." : "");
}

}  // namespace powerinfer
