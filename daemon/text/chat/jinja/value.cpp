#include "daemon/text/chat/jinja/value.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "daemon/text/chat/jinja/characters.hpp"

namespace powerinfer::jinja {
namespace {

struct SequenceBox {
  Items items;
  bool consumed = false;
};

constexpr std::array<std::string_view, static_cast<std::size_t>(Kind::kFunction) + 1> kKindNames{
    "an undefined value", "none",   "a boolean",   "an integer", "a float",
    "a string",           "a list", "a tuple",     "a range",    "a view of a dict",
    "a generator",        "a dict", "a namespace", "a loop",     "a macro",
    "a function"};

}  // namespace

template <class Content>
Value Value::boxed(Kind kind, Content content, int depth) {
  if (depth > kMaxValueDepth) refuse("a value nests more than {} levels deep", kMaxValueDepth);
  Budget::spend();
  Value value;
  value.kind_ = kind;
  value.depth_ = static_cast<std::uint8_t>(depth);
  value.box_ = std::allocate_shared<Content>(Metered<Content>(), std::move(content));
  return value;
}

Value::Value() = default;
Value::Value(Text text) : Value(boxed(Kind::kString, std::move(text), 0)) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value Value::undefined(const Value& name) {
  Value value;
  if (name.is(Kind::kString)) value.box_ = name.box_;
  return value;
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::kNone;
  return value;
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::integer(std::int64_t value) {
  Value result;
  result.kind_ = Kind::kInteger;
  result.number_ = value;
  return result;
}

Value Value::real(double value) {
  Value result = integer(std::bit_cast<std::int64_t>(value));
  result.kind_ = Kind::kFloat;
  return result;
}

Value Value::string(std::string_view bytes, Origin origin) { return Text(bytes, origin); }

Value Value::markup(Text text) {
  Value value(std::move(text));
  value.number_ = 1;
  return value;
}

Value Value::sequence(Kind kind, Items items) {
  Budget::spend(items.size());
  std::uint8_t depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  return boxed(kind, SequenceBox{std::move(items)}, depth + 1);
}

Value Value::dict(Entries entries) {
  Budget::spend(entries.size());
  std::uint8_t depth = 0;
  for (const Entry& entry : entries) depth = std::max({depth, entry.key.depth_, entry.value.depth_});
  return boxed(Kind::kDict, std::move(entries), depth + 1);
}

Value Value::namespace_of(Entries& attributes) {
  Value value;
  value.kind_ = Kind::kNamespace;
  value.box_ = std::shared_ptr<void>(std::shared_ptr<void>(), &attributes);
  return value;
}

Value Value::loop(const Value& sequence, std::size_t index) {
  sequence.require(sequence.has_items(), "a list");
  Value value = sequence;
  value.kind_ = Kind::kLoop;
  value.number_ = static_cast<std::int64_t>(index);
  return value;
}

Value Value::macro(Closure closure) { return boxed(Kind::kMacro, closure, 0); }

Value Value::function(const Value& self, const Value& name) {
  return boxed(Kind::kFunction, Entry{self, name}, self.depth_ + 1);
}

bool Value::is_true() const {
  switch (kind_) {
    case Kind::kUndefined:
    case Kind::kNone:
      return false;
    case Kind::kBool:
    case Kind::kInteger:
    case Kind::kFloat:
      return as_real() != 0;
    case Kind::kString:
      return !text().empty();
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
    case Kind::kView:
      return !items().empty();
    case Kind::kDict:
      return !entries().empty();
    default:
      return true;
  }
}

bool Value::is_same_object(const Value& other) const {
  return kind_ == other.kind_ && number_ == other.number_ && box_ == other.box_;
}

std::string Value::describe() const {
  if (is(Kind::kUndefined) && box_ != nullptr)
    return fmt::format("the undefined '{}'", excerpt(static_cast<const Text*>(box_.get())->view()));
  return std::string(kKindNames[static_cast<std::size_t>(kind_)]);
}

void Value::require(bool holds, std::string_view wanted) const {
  if (!holds) refuse("expected {}, but got {}", wanted, describe());
}

std::int64_t Value::as_integer() const {
  require(is_whole(), "an integer");
  return number_;
}

double Value::as_real() const {
  require(is_number(), "a number");
  return is_whole() ? static_cast<double>(number_) : std::bit_cast<double>(number_);
}

const Text& Value::text() const {
  require(is(Kind::kString), "a string");
  return *static_cast<const Text*>(box_.get());
}

const Items& Value::items() const {
  require(has_items() || is(Kind::kLoop), "a list");
  return static_cast<const SequenceBox*>(box_.get())->items;
}

const Entries& Value::entries() const {
  require(is(Kind::kDict) || is(Kind::kNamespace), "a dict");
  return *static_cast<const Entries*>(box_.get());
}

Entries& Value::attributes() const {
  require(is(Kind::kNamespace), "a namespace");
  return *static_cast<Entries*>(box_.get());
}

std::size_t Value::loop_index() const {
  require(is(Kind::kLoop), "a loop");
  return static_cast<std::size_t>(number_);
}

const Closure& Value::closure() const {
  require(is(Kind::kMacro), "a macro");
  return *static_cast<const Closure*>(box_.get());
}

const Entry& Value::self_and_name() const {
  require(is(Kind::kFunction), "a function");
  return *static_cast<const Entry*>(box_.get());
}

void Value::consume() const {
  if (is(Kind::kGenerator) && std::exchange(static_cast<SequenceBox*>(box_.get())->consumed, true))
    refuse("using a generator twice is not supported");
}

std::string excerpt(std::string_view text, std::size_t characters) {
  const std::size_t end = character_offset(text, characters);
  return fmt::format("{}{}", text.substr(0, end), end < text.size() ? "..." : "");
}

}  // namespace powerinfer::jinja
