#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/json.hpp"

namespace powerinfer {

// A checkpoint's config.json, or an object within it. null counts as absent. A value of the wrong kind, or a missing
// one that has no default, throws bad_model naming its key.
class CheckpointConfig {
 public:
  explicit CheckpointConfig(Json json, std::string prefix = "") : json_(std::move(json)), prefix_(std::move(prefix)) {}

  const Json& operator[](std::string_view key) const { return json_[key]; }
  bool has(std::string_view key) const { return !json_[key].is_null(); }
  // Adds the members of a JSON object that are missing. One that is set to null stays so.
  CheckpointConfig with_defaults(std::string_view defaults) const;
  // The first of these spellings that is there, or else the first.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  // From 1 to 2^24.
  std::uint32_t count(std::string_view key, std::optional<std::uint32_t> fallback = std::nullopt) const;
  // Not negative.
  double real(std::string_view key, std::optional<double> fallback = std::nullopt) const;
  double positive(std::string_view key, std::optional<double> fallback = std::nullopt) const;
  // So many, none of them negative.
  std::vector<double> reals(std::string_view key, std::size_t count) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::string_view fallback) const;
  // Empty if absent.
  CheckpointConfig section(std::string_view key) const;

  // Throws unsupported_model, giving the key and its value. `feature` is what they ask for.
  [[noreturn]] void refuse(std::string_view key, std::string_view feature) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;

 private:
  std::string quote(std::string_view key) const;

  Json json_;
  std::string prefix_;
};

}  // namespace powerinfer
