#include "daemon/text/chat/jinja/access.hpp"

#include <algorithm>
#include <charconv>

#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

void require_reachable(const Value& object) {
  if (object.is(Kind::kUndefined)) refuse("cannot look into {}", object.describe());
  if (object.is_markup()) refuse("looking into the result of 'safe' or 'escape' is not supported");
}

Value loop_attribute(const Value& loop, const Value& attribute) {
  const std::string_view name = attribute.view();
  const auto index = static_cast<std::int64_t>(loop.loop_index());
  const auto count = static_cast<std::int64_t>(loop.items().size());
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index + 1 == count);
  if (name == "length") return Value::integer(count);
  if (name == "revindex") return Value::integer(count - index);
  if (name == "revindex0") return Value::integer(count - index - 1);
  if (name == "depth") return Value::integer(1);
  if (name == "depth0") return Value::integer(0);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index + 1 < count) return loop.items()[index + 1];
  return Value::undefined(attribute);
}

Value item_at(const Value& object, std::int64_t index) {
  const auto count = static_cast<std::int64_t>(length(object));
  if (index < -count || index >= count) return {};
  if (index < 0) index += count;
  if (object.has_items()) return object.items()[index];
  const Character found = character_at(object.view(), character_offset(object.view(), index));
  return object.text().part(found.begin, found.end);
}

std::int64_t slice_bound(const Value& bound, std::int64_t count, bool backwards, bool is_start) {
  const std::int64_t lowest = backwards ? -1 : 0;
  const std::int64_t highest = lowest + count;
  if (bound.is(Kind::kNone)) return is_start == backwards ? highest : lowest;
  const std::int64_t index = bound.as_integer();
  return std::clamp(index < 0 ? index + count : index, lowest, highest);
}

Items every_nth(const Items& items, std::int64_t begin, std::int64_t end, std::int64_t stride) {
  Items chosen;
  for (std::int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) chosen.push_back(items[i]);
  return chosen;
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  require_reachable(object);
  if (has_method(object, name.view())) return Value::function(object, name);
  if (object.is(Kind::kLoop)) return loop_attribute(object, name);
  // Jinja's sandbox hides private attributes, and the methods that change a dict hide its keys.
  const bool has_keys = (object.is(Kind::kNamespace) && !name.view().starts_with('_')) ||
                        (object.is(Kind::kDict) && !changes_dict(name.view()));
  const Value* found = has_keys ? find_entry(object.entries(), name) : nullptr;
  return found != nullptr ? *found : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  require_reachable(object);
  if (object.is_indexable() && key.is_whole()) return item_at(object, key.as_integer());
  const Value* found = object.is(Kind::kDict) ? find_entry(object.entries(), key) : nullptr;
  if (found != nullptr) return *found;
  return key.is(Kind::kString) ? get_attribute(object, key) : Value();
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  require_reachable(object);
  if (!object.is_indexable()) refuse("cannot slice {}", object.describe());
  const auto count = static_cast<std::int64_t>(length(object));
  const std::int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.as_integer(), -count - 1, count + 1);
  if (stride == 0) refuse("a slice's step is zero");
  const std::int64_t begin = slice_bound(start, count, stride < 0, true);
  const std::int64_t end = slice_bound(stop, count, stride < 0, false);
  if (object.has_items()) return Value::sequence(object.kind(), every_nth(object.items(), begin, end, stride));
  if (stride == 1)
    return object.text().part(character_offset(object.view(), begin),
                              character_offset(object.view(), std::max(begin, end)));
  Text text;
  for (const Value& character : every_nth(split_characters(object.text()), begin, end, stride))
    text.append(character.text());
  return text;
}

Value get_path(const Value& object, const Value& path) {
  if (!path.is(Kind::kString)) return get_item(object, path);
  Value found = object;
  for (const Value& key : split(path.text(), ".", -1)) {
    const std::string_view name = key.view();
    std::uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    found = get_item(found, error == std::errc() && end == name.data() + name.size() ? Value::integer(index) : key);
  }
  return found;
}

Value iterate(const Value& value) {
  if (value.has_items()) {
    value.consume();
    Budget::spend(value.items().size() / 8);
    return value;
  }
  Items items;
  if (value.is(Kind::kString)) {
    items = split_characters(value.text());
  } else if (value.is(Kind::kDict)) {
    for (const Entry& entry : value.entries()) items.push_back(entry.key);
  } else if (!value.is(Kind::kUndefined)) {
    refuse("cannot loop over {}", value.describe());
  }
  return Value::sequence(Kind::kList, std::move(items));
}

std::size_t length(const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is(Kind::kString)) return count_characters(value.view());
  if (value.is(Kind::kDict)) return value.entries().size();
  if (!value.is_indexable() && !value.is(Kind::kView) && !value.is(Kind::kLoop))
    refuse("{} has no length", value.describe());
  return value.items().size();
}

Items entry_pairs(const Entries& entries) {
  Items pairs;
  for (const Entry& entry : entries) pairs.push_back(Value::sequence(Kind::kTuple, {entry.key, entry.value}));
  return pairs;
}

}  // namespace powerinfer::jinja
