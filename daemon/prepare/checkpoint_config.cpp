#include "daemon/prepare/checkpoint_config.hpp"

#include <algorithm>
#include <limits>

#include "protocol/error.hpp"

namespace powerinfer {
namespace {

bool is_real_from_zero(const Json& value) {
  return value.is_number() && value.as_number() >= 0 && value.as_number() <= std::numeric_limits<float>::max();
}

}  // namespace

CheckpointConfig CheckpointConfig::with_defaults(std::string_view defaults) const {
  Json merged = json_.is_null() ? Json::Object{} : json_;
  const Json parsed = Json::parse(defaults);
  for (const auto& [key, value] : parsed.as_object()) {
    if (merged.find(key) == nullptr) merged.set(key, value);
  }
  return CheckpointConfig(std::move(merged), prefix_);
}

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
  if (!is_real_from_zero(value)) reject(key, "a number from 0 up");
  return value.as_number();
}

double CheckpointConfig::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = real(key, fallback);
  if (value < std::numeric_limits<float>::min()) reject(key, "a number above 0");
  return value;
}

std::vector<double> CheckpointConfig::reals(std::string_view key, std::size_t count) const {
  const Json& list = json_[key];
  if (!list.is_array() || list.as_array().size() != count || !std::ranges::all_of(list.as_array(), is_real_from_zero)) {
    reject(key, fmt::format("a list of {} numbers from 0 up", count));
  }
  std::vector<double> values(count);
  std::ranges::transform(list.as_array(), values.begin(), &Json::as_number);
  return values;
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
