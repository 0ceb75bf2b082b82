#include <algorithm>

#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/builtins.hpp"
#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/operators.hpp"
#include "daemon/text/chat/jinja/printing.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

template <Ends kEnds>
Value string_strip(const Value& self, const Call& call) {
  return strip(self.text(), call.optional_string(0), kEnds);
}

template <LetterCase kCase>
Value string_case(const Value& self, const Call& /*call*/) {
  return change_case(self.text(), kCase);
}

template <auto kSplit>
Value string_split(const Value& self, const Call& call) {
  return Value::sequence(Kind::kList, kSplit(self.text(), call.optional_string(0), call.integer_or(1, -1)));
}

Value string_splitlines(const Value& self, const Call& call) {
  return Value::sequence(Kind::kList, split_lines(self.text(), call.flag(0)));
}

bool has_affix(const Value& self, const Value& affix, Ends end) {
  Budget::spend_on_copy(affix.view().size());
  return end == Ends::kLeft ? self.view().starts_with(affix.view()) : self.view().ends_with(affix.view());
}

template <Ends kEnd>
Value string_has_affix(const Value& self, const Call& call) {
  if (!call[0].is(Kind::kTuple)) return Value::boolean(has_affix(self, call[0], kEnd));
  const Items& affixes = call[0].items();
  return Value::boolean(
      std::any_of(affixes.begin(), affixes.end(), [&](const Value& affix) { return has_affix(self, affix, kEnd); }));
}

template <Ends kEnd>
Value string_remove_affix(const Value& self, const Call& call) {
  if (!has_affix(self, call[0], kEnd)) return self;
  const Text& text = self.text();
  const std::size_t removed = call[0].view().size();
  return kEnd == Ends::kLeft ? text.part(removed, text.size()) : text.part(0, text.size() - removed);
}

Value character_index(std::string_view text, std::size_t at) {
  return Value::integer(at == kNotFound ? -1 : static_cast<std::int64_t>(count_characters(text.substr(0, at))));
}

Value string_find(const Value& self, const Call& call) {
  const auto count = static_cast<std::int64_t>(length(self));
  const std::int64_t start = call.integer_or(1, 0);
  if (start > count) return Value::integer(-1);
  const std::size_t from = character_offset(self.view(), start < 0 ? std::max<std::int64_t>(start + count, 0) : start);
  return character_index(self.view(), find_first(self.view(), call[0].view(), from));
}

Value string_rfind(const Value& self, const Call& call) {
  return character_index(self.view(), find_last(self.view(), call[0].view()));
}

Value string_index(const Value& self, const Call& call) {
  Value index = string_find(self, call);
  if (index.as_integer() < 0) refuse("index() did not find its argument");
  return index;
}

Value string_count(const Value& self, const Call& call) {
  const std::string_view wanted = call[0].view();
  if (wanted.empty()) return Value::integer(static_cast<std::int64_t>(length(self)) + 1);
  std::int64_t count = 0;
  for (std::size_t at = 0; (at = find_first(self.view(), wanted, at)) != kNotFound; at += wanted.size()) ++count;
  return Value::integer(count);
}

Value string_replace(const Value& self, const Call& call) {
  return replace(self.text(), call[0].view(), call[1].text(), call.integer_or(2, -1));
}

Value string_join(const Value& self, const Call& call) {
  const Value all = iterate(call[0]);
  Text joined;
  for (const Value& item : all.items()) {
    if (&item != all.items().data()) joined.append(self.text());
    joined.append(item.text());
  }
  return joined;
}

Value string_format(const Value& self, const Call& call) {
  return format_braces(self.text(), call.arguments().positional, call.arguments().named);
}

Value string_isspace(const Value& self, const Call& /*call*/) {
  return Value::boolean(self.is_true() && end_before_spaces(self.view()) == 0);
}

Value dict_get(const Value& self, const Call& call) {
  const Value* found = find_entry(self.entries(), call[0]);
  return found != nullptr ? *found : call[1];
}

Value dict_items(const Value& self, const Call& /*call*/) {
  return Value::sequence(Kind::kView, entry_pairs(self.entries()));
}

template <Value Entry::*kPart>
Value dict_view(const Value& self, const Call& /*call*/) {
  Items items;
  for (const Entry& entry : self.entries()) items.push_back(entry.*kPart);
  return Value::sequence(Kind::kView, std::move(items));
}

Value copy_of(const Value& self, const Call& /*call*/) { return self; }

Value list_count(const Value& self, const Call& call) {
  return Value::integer(
      std::count_if(self.items().begin(), self.items().end(), [&](const Value& item) { return equal(item, call[0]); }));
}

Value list_index(const Value& self, const Call& call) {
  const Items& items = self.items();
  const auto found = std::find_if(items.begin(), items.end(), [&](const Value& item) { return equal(item, call[0]); });
  if (found == items.end()) refuse("index() did not find its argument");
  return Value::integer(found - items.begin());
}

Value loop_cycle(const Value& self, const Call& call) {
  const Items& choices = call.arguments().positional;
  if (choices.empty()) refuse("loop.cycle() needs values");
  return choices[self.loop_index() % choices.size()];
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", string_case<LetterCase::kCapitalized>},
    {"count", "sub", string_count},
    {"endswith", "suffix", string_has_affix<Ends::kRight>},
    {"find", "sub start?", string_find},
    {"format", "*", string_format},
    {"index", "sub start?", string_index},
    {"isspace", "", string_isspace},
    {"join", "iterable", string_join},
    {"lower", "", string_case<LetterCase::kLower>},
    {"lstrip", "chars?", string_strip<Ends::kLeft>},
    {"removeprefix", "prefix", string_remove_affix<Ends::kLeft>},
    {"removesuffix", "suffix", string_remove_affix<Ends::kRight>},
    {"replace", "old new count?", string_replace},
    {"rfind", "sub", string_rfind},
    {"rsplit", "sep? maxsplit?", string_split<split_from_right>},
    {"rstrip", "chars?", string_strip<Ends::kRight>},
    {"split", "sep? maxsplit?", string_split<split>},
    {"splitlines", "keepends?", string_splitlines},
    {"startswith", "prefix", string_has_affix<Ends::kLeft>},
    {"strip", "chars?", string_strip<Ends::kBoth>},
    {"title", "", string_case<LetterCase::kTitleMethod>},
    {"upper", "", string_case<LetterCase::kUpper>},
};

constexpr std::string_view kUnsupportedStringMethods[] = {
    "casefold",  "center",       "encode",  "expandtabs", "format_map",  "isalnum",   "isalpha", "isascii", "isdecimal",
    "isdigit",   "isidentifier", "islower", "isnumeric",  "isprintable", "istitle",   "isupper", "ljust",   "maketrans",
    "partition", "rindex",       "rjust",   "rpartition", "swapcase",    "translate", "zfill"};

constexpr Builtin kDictMethods[] = {
    {"copy", "", copy_of},
    {"get", "key default?", dict_get},
    {"items", "", dict_items},
    {"keys", "", dict_view<&Entry::key>},
    {"values", "", dict_view<&Entry::value>},
};

constexpr Builtin kListMethods[] = {
    {"copy", "", copy_of}, {"count", "value", list_count}, {"index", "value", list_index}};
constexpr Builtin kLoopMethods[] = {{"cycle", "*", loop_cycle}};

std::span<const Builtin> methods_of(const Value& object) {
  if (object.is(Kind::kString)) return kStringMethods;
  if (object.is(Kind::kDict)) return kDictMethods;
  if (object.is(Kind::kLoop)) return kLoopMethods;
  if (object.is_indexable()) return kListMethods;
  return {};
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  if (find_builtin(methods_of(object), name) != nullptr) return true;
  if (object.is(Kind::kLoop)) return name == "changed";
  return object.is(Kind::kString) &&
         std::count(std::begin(kUnsupportedStringMethods), std::end(kUnsupportedStringMethods), name) > 0;
}

bool changes_dict(std::string_view name) {
  return name == "clear" || name == "pop" || name == "popitem" || name == "setdefault" || name == "update";
}

Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  const Builtin* method = find_builtin(methods_of(self), name);
  if (method == nullptr) refuse("the method '{}' of {} is not supported", name, self.describe());
  return (*method)(self, arguments);
}

}  // namespace powerinfer::jinja
