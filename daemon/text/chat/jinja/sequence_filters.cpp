#include <algorithm>

#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/printing.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

Items items_of(const Value& value) { return iterate(value).items(); }

Value attribute_or_self(const Value& item, const Value& attribute) {
  return attribute.is(Kind::kNone) ? item : get_path(item, attribute);
}

Value comparison_key(const Value& item, const Value& attribute, bool case_sensitive) {
  const Value key = attribute_or_self(item, attribute);
  return !case_sensitive && key.is(Kind::kString) ? Value(change_case(key.text(), LetterCase::kLower)) : key;
}

Value sorted_by_key(Entries keyed, bool reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const Entry& left, const Entry& right) {
    return reverse ? less(right.key, left.key) : less(left.key, right.key);
  });
  Items items;
  for (Entry& entry : keyed) items.push_back(std::move(entry.value));
  return Value::sequence(Kind::kList, std::move(items));
}

// The arguments that follow the first `skipped`, for the filter or test that they name.
Arguments passed_on(const Arguments& arguments, std::size_t skipped) {
  return {Items(arguments.positional.begin() + skipped, arguments.positional.end()), arguments.named};
}

Value filter_list(const Value& value, const Call& /*call*/) { return Value::sequence(Kind::kList, items_of(value)); }

Value filter_first(const Value& value, const Call& /*call*/) {
  if (value.is_indexable()) return get_item(value, Value::integer(0));
  const Value all = iterate(value);
  return all.items().empty() ? Value() : all.items().front();
}

Value filter_last(const Value& value, const Call& /*call*/) {
  if (value.is_indexable()) return get_item(value, Value::integer(-1));
  if (value.is(Kind::kGenerator)) refuse("a generator has no last item");
  const Value all = iterate(value);
  return all.items().empty() ? Value() : all.items().back();
}

Value filter_reverse(const Value& value, const Call& /*call*/) {
  if (value.is(Kind::kString)) return get_slice(value, Value::none(), Value::none(), Value::integer(-1));
  Items items = items_of(value);
  std::reverse(items.begin(), items.end());
  return Value::sequence(value.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator, std::move(items));
}

Value filter_join(const Value& value, const Call& call) {
  const Text separator = call.has(0) ? to_text(call[0]) : Text();
  const Value all = iterate(value);
  Text joined;
  for (const Value& item : all.items()) {
    if (&item != all.items().data()) joined.append(separator);
    print(attribute_or_self(item, call[1]), joined);
  }
  return joined;
}

Value filter_items(const Value& value, const Call& /*call*/) {
  if (value.is(Kind::kUndefined)) return Value::sequence(Kind::kGenerator, {});
  if (!value.is(Kind::kDict)) refuse("the filter 'items' needs a dict, but got {}", value.describe());
  return Value::sequence(Kind::kGenerator, entry_pairs(value.entries()));
}

Value filter_dictsort(const Value& value, const Call& call) {
  const std::string_view by = call.optional_string(1).value_or("key");
  if (!value.is(Kind::kDict) || (by != "key" && by != "value")) refuse("'dictsort' sorts a dict, by key or value");
  Entries keyed;
  for (const Value& pair : entry_pairs(value.entries()))
    keyed.push_back({comparison_key(pair, Value::integer(by == "key" ? 0 : 1), call.flag(0)), pair});
  return sorted_by_key(std::move(keyed), call.flag(2));
}

Value filter_sort(const Value& value, const Call& call) {
  const Items attributes = call[2].is(Kind::kString) ? split(call[2].text(), ",", -1) : Items{call[2]};
  Entries keyed;
  for (const Value& item : items_of(value)) {
    Items keys;
    for (const Value& attribute : attributes) keys.push_back(comparison_key(item, attribute, call.flag(1)));
    keyed.push_back({Value::sequence(Kind::kList, std::move(keys)), item});
  }
  return sorted_by_key(std::move(keyed), call.flag(0));
}

Value filter_unique(const Value& value, const Call& call) {
  Entries seen;
  Items items;
  for (const Value& item : items_of(value)) {
    Value key = comparison_key(item, call[1], call.flag(0));
    if (find_entry(seen, key) != nullptr) continue;
    seen.push_back({std::move(key), {}});
    items.push_back(item);
  }
  return Value::sequence(Kind::kGenerator, std::move(items));
}

template <bool kGreatest>
Value filter_extreme(const Value& value, const Call& call) {
  std::optional<Entry> best;
  for (const Value& item : items_of(value)) {
    Value key = comparison_key(item, call[1], call.flag(0));
    if (!best || (kGreatest ? less(best->key, key) : less(key, best->key))) best = Entry{std::move(key), item};
  }
  return best ? best->value : Value();
}

Value filter_sum(const Value& value, const Call& call) {
  Value total = call.has(1) ? call[1] : Value::integer(0);
  for (const Value& item : items_of(value)) total = calculate("+", total, attribute_or_self(item, call[0]));
  return total;
}

Value filter_map(const Value& value, const Call& call) {
  const Arguments& arguments = call.arguments();
  Items items = value.is_true() ? items_of(value) : Items();
  if (arguments.positional.empty()) {
    const Call lookup("map", "attribute default?", arguments);
    for (Value& item : items) {
      item = get_path(item, lookup[0]);
      if (item.is(Kind::kUndefined) && !lookup.is_none(1)) item = lookup[1];
    }
  } else {
    // Each 'map' that it applied would recurse, outside the renderer's count of depth.
    if (arguments.positional[0].view() == "map") refuse("map('map') is not supported");
    const Arguments rest = passed_on(arguments, 1);
    for (Value& item : items) item = apply_filter(arguments.positional[0].view(), item, rest);
  }
  return Value::sequence(Kind::kGenerator, std::move(items));
}

template <bool kKeep, bool kByAttribute>
Value filter_select(const Value& value, const Call& call) {
  const Items& given = call.arguments().positional;
  if (kByAttribute && given.empty()) refuse("'selectattr' and 'rejectattr' need an attribute");
  const std::size_t test_at = kByAttribute ? 1 : 0;
  const Arguments rest = passed_on(call.arguments(), std::min(test_at + 1, given.size()));
  Items kept;
  for (const Value& item : value.is_true() ? items_of(value) : Items()) {
    Budget::spend();
    const Value tested = kByAttribute ? get_path(item, given[0]) : item;
    const bool passes = test_at < given.size() ? apply_test(given[test_at].view(), tested, rest) : tested.is_true();
    if (passes == kKeep) kept.push_back(item);
  }
  return Value::sequence(Kind::kGenerator, std::move(kept));
}

constexpr Builtin kSequenceFilters[] = {
    {"dictsort", "case_sensitive? by? reverse?", filter_dictsort},
    {"first", "", filter_first},
    {"items", "", filter_items},
    {"join", "d? attribute?", filter_join},
    {"last", "", filter_last},
    {"list", "", filter_list},
    {"map", "*", filter_map},
    {"max", "case_sensitive? attribute?", filter_extreme<true>},
    {"min", "case_sensitive? attribute?", filter_extreme<false>},
    {"reject", "*", filter_select<false, false>},
    {"rejectattr", "*", filter_select<false, true>},
    {"reverse", "", filter_reverse},
    {"select", "*", filter_select<true, false>},
    {"selectattr", "*", filter_select<true, true>},
    {"sort", "reverse? case_sensitive? attribute?", filter_sort},
    {"sum", "attribute? start?", filter_sum},
    {"unique", "case_sensitive? attribute?", filter_unique},
};

}  // namespace

std::span<const Builtin> sequence_filters() { return kSequenceFilters; }

}  // namespace powerinfer::jinja
