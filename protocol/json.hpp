#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace powerinfer {

// A JSON value, read by simdjson. Objects keep their order, and finding a key scans them.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;
  // An array of numbers that is only to be written, at a tenth of an Array's memory.
  using Floats = std::vector<float>;
  static constexpr std::size_t kMaxDepth = 64;

  Json();
  Json(bool value);
  Json(std::int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<std::int64_t>(value)) {}
  Json(double value);
  Json(const char* value);
  Json(std::string_view value);
  Json(std::string value);
  Json(Array value);
  Json(Object value);
  Json(Floats value);
  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

  // Throws parse_error.
  static Json parse(std::string_view text);
  // One line of valid UTF-8: bad bytes become U+FFFD, and numbers that are not finite become null.
  std::string dump() const;

  template <class Range>
  static Json array_of(const Range& values) {
    return Array(values.begin(), values.end());
  }

  bool is_null() const;
  bool is_bool() const;
  bool is_integer() const;
  bool is_number() const;  // integers too
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // Such as "a string", for messages.
  std::string_view type_name() const;

  // Each throws invalid_params for a value of another type.
  bool as_bool() const;
  std::int64_t as_integer() const;
  double as_number() const;
  const std::string& as_string() const;
  const Array& as_array() const;
  const Object& as_object() const;

  // nullptr if this is not an object or lacks the key.
  const Json* find(std::string_view key) const;
  // A null value where find() gives nullptr.
  const Json& operator[](std::string_view key) const;
  // Adds or replaces a member of an object.
  Json& set(std::string_view key, Json value);
  // Moves a member's value out, leaving null. Null where find() gives nullptr.
  Json take(std::string_view key);

  bool operator==(const Json& other) const;

 private:
  void write(std::string& out) const;
  template <class Type>
  const Type& get(std::string_view wanted) const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object, Floats> value_;
};

}  // namespace powerinfer
