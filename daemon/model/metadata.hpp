#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace powerinfer {

// GGUF's type numbers for metadata.
enum class ValueType : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// The keys and values of a model file. A key that is absent gives nothing; one of another type throws bad_model.
class Metadata {
 public:
  using Integers = std::vector<std::int64_t>;
  using Reals = std::vector<double>;
  using Strings = std::vector<std::string>;

  // A scalar is held as one item. `type` is that of the items, so that a value is written back as it was read.
  struct Value {
    ValueType type;
    bool is_array;
    std::variant<Integers, Reals, Strings> items;
  };
  using Entries = std::map<std::string, Value, std::less<>>;

  std::optional<std::int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  const Integers* integers(std::string_view key) const;
  const Reals* reals(std::string_view key) const;
  const Strings* strings(std::string_view key) const;
  bool contains(std::string_view key) const { return entries_.contains(key); }
  const Entries& entries() const { return entries_; }

  // These choose the types that GGUF readers expect: u32 and f32, and i32 in arrays.
  void set_integer(const std::string& key, std::uint32_t value);
  void set_real(const std::string& key, double value);
  void set_flag(const std::string& key, bool value);
  void set_string(const std::string& key, std::string value);
  void set_integers(const std::string& key, Integers values);
  void set_reals(const std::string& key, Reals values);
  void set_strings(const std::string& key, Strings values);
  void set(const std::string& key, Value value);
  void erase(const std::string& key) { entries_.erase(key); }

 private:
  template <class Items>
  const Items* find(std::string_view key, bool is_array, std::string_view wanted) const;

  Entries entries_;
};

}  // namespace powerinfer
