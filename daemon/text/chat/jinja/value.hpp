#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "daemon/text/chat/jinja/marked_text.hpp"

namespace powerinfer::jinja {

class Value;
struct Entry;
struct Statement;
using Items = MeteredVector<Value>;
using Entries = MeteredVector<Entry>;

// Python's types, as far as a template can tell them apart.
enum class Kind : std::uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // of a dict's keys, values or items
  kGenerator,  // what map, select and the like give: always true, without a length, and good for one pass
  kDict,
  kNamespace,
  kLoop,
  kMacro,
  kFunction,
};

// A macro and the scope in which it was defined.
struct Closure {
  const Statement* definition;
  std::size_t scope_index;
  std::size_t scope_serial;
};

// Cheap to copy. Only a namespace can change, and values point to one without owning it, so owners form no cycle.
class Value {
 public:
  Value();  // undefined
  Value(Text text);
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `name` is what was looked for, for error messages.
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value real(double value);
  static Value string(std::string_view bytes, Origin origin = kFromTemplate);
  // A string that is marked as HTML. Adding another string to it escapes that one.
  static Value markup(Text text);
  static Value sequence(Kind kind, Items items);
  // The keys must differ.
  static Value dict(Entries entries);
  static Value namespace_of(Entries& attributes);
  static Value loop(const Value& sequence, std::size_t index);
  static Value macro(Closure closure);
  // A method of `self`, or a global function if that is undefined.
  static Value function(const Value& self, const Value& name);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_whole() || kind_ == Kind::kFloat; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_indexable() const { return kind_ >= Kind::kString && kind_ <= Kind::kRange; }
  bool is_markup() const { return kind_ == Kind::kString && number_ != 0; }
  bool is_true() const;
  bool is_same_object(const Value& other) const;
  // Such as "a list" or "the undefined 'tools'", for messages.
  std::string describe() const;

  // Each refuses a value of another kind.
  std::int64_t as_integer() const;
  double as_real() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Items& items() const;      // of a loop too
  const Entries& entries() const;  // of a namespace too
  Entries& attributes() const;
  std::size_t loop_index() const;
  const Closure& closure() const;
  const Entry& self_and_name() const;

  // Refuses the second use of a generator, which in Python would find it partly or wholly spent.
  void consume() const;

 private:
  template <class Content>
  static Value boxed(Kind kind, Content content, int depth);
  void require(bool holds, std::string_view wanted) const;

  Kind kind_ = Kind::kUndefined;
  std::uint8_t depth_ = 0;  // of the values within
  std::int64_t number_ = 0;
  std::shared_ptr<void> box_;
};

struct Entry {
  Value key;
  Value value;
};

// The start of a text, for messages.
std::string excerpt(std::string_view text, std::size_t characters = 60);

}  // namespace powerinfer::jinja
