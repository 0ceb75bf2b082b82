#include "daemon/text/chat/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>

#include "daemon/text/chat/jinja/access.hpp"
#include "daemon/text/chat/jinja/printing.hpp"
#include "daemon/text/chat/jinja/strings.hpp"

namespace powerinfer::jinja {
namespace {

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

bool equal_dicts(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Entry& entry) {
           const Value* other = find_entry(right, entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

std::partial_ordering order(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_whole() && right.is_whole()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    Budget::spend_on_copy(std::min(left.view().size(), right.view().size()));
    return left.view() <=> right.view();
  }
  if (left.kind() != right.kind() || !is_list_or_tuple(left))
    refuse("cannot order {} and {}", left.describe(), right.describe());
  const Items& first = left.items();
  const Items& second = right.items();
  for (std::size_t i = 0; i < first.size() && i < second.size(); ++i)
    if (!equal(first[i], second[i])) return order(first[i], second[i]);
  return first.size() <=> second.size();
}

void require_fit(bool overflowed) {
  if (overflowed) refuse("integers of more than 64 bits are not supported");
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) require_fit(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) require_fit(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

std::int64_t calculate_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  if (symbol == "+") {
    require_fit(__builtin_add_overflow(left, right, &result));
  } else if (symbol == "-") {
    require_fit(__builtin_sub_overflow(left, right, &result));
  } else if (symbol == "*") {
    require_fit(__builtin_mul_overflow(left, right, &result));
  } else if (symbol == "**") {
    result = integer_power(left, right);
  } else if (right == -1) {  // The least integer divided by this would trap.
    result = symbol == "%" ? 0 : calculate_integers("-", 0, left);
  } else {
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
  }
  return result;
}

double calculate_reals(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) refuse("a power is not a finite real number");
    return power;
  }
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right)
                       : std::copysign(std::round((left - remainder) / right), left / right);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && !right.is_true()) refuse("division by zero");
  const bool fractional = symbol == "/" || (symbol == "**" && right.as_real() < 0);
  if (left.is_whole() && right.is_whole() && !fractional)
    return Value::integer(calculate_integers(symbol, left.as_integer(), right.as_integer()));
  return Value::real(calculate_reals(symbol, left.as_real(), right.as_real()));
}

Value add_markup(const Value& left, const Value& right) {
  Text sum = left.is_markup() ? left.text() : escape_html(left.text());
  sum.append(right.is_markup() ? right.text() : escape_html(right.text()));
  return Value::markup(std::move(sum));
}

Value concatenate(const Value& left, const Value& right) {
  Text sum;
  print(left, sum);
  print(right, sum);
  return sum;
}

Value add_sequences(const Value& left, const Value& right) {
  Items sum = left.items();
  sum.insert(sum.end(), right.items().begin(), right.items().end());
  return Value::sequence(left.kind(), std::move(sum));
}

bool can_repeat(const Value& value) {
  return is_list_or_tuple(value) || (value.is(Kind::kString) && !value.is_markup());
}

Value repeat(const Value& value, std::int64_t times) {
  if (value.is(Kind::kString)) return value.text().repeated(std::max<std::int64_t>(times, 0));
  Items items;
  for (; times > 0 && value.is_true(); --times) {
    Budget::spend(value.items().size());
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::sequence(value.kind(), std::move(items));
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_number() && right.is_number()) return std::is_eq(order(left, right));
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kUndefined:
      return true;
    case Kind::kString:
      return left.text().size() == right.text().size() && std::is_eq(order(left, right));
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return std::equal(left.items().begin(), left.items().end(), right.items().begin(), right.items().end(), equal);
    case Kind::kDict:
      return equal_dicts(left.entries(), right.entries());
    case Kind::kView:
    case Kind::kLoop:
    case Kind::kFunction:
      refuse("comparing {} with another is not supported", left.describe());
    default:
      return left.is_same_object(right);
  }
}

bool less(const Value& left, const Value& right) { return std::is_lt(order(left, right)); }

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Kind::kString)) return find_first(container.view(), wanted.view()) != kNotFound;
  if (container.is(Kind::kDict)) return find_entry(container.entries(), wanted) != nullptr;
  const Value all = iterate(container);
  return std::any_of(all.items().begin(), all.items().end(), [&](const Value& item) { return equal(item, wanted); });
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const std::partial_ordering ordering = order(left, right);
  if (std::is_eq(ordering)) return symbol.ends_with('=');
  return symbol.starts_with('<') ? std::is_lt(ordering) : std::is_gt(ordering);
}

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return concatenate(left, right);
  if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
  if (symbol == "+" && left.kind() == right.kind()) {
    if (left.is_markup() || right.is_markup()) return add_markup(left, right);
    if (left.is(Kind::kString)) return concatenate(left, right);
    if (is_list_or_tuple(left)) return add_sequences(left, right);
  }
  if (symbol == "*" && can_repeat(left) && right.is_whole()) return repeat(left, right.as_integer());
  if (symbol == "*" && can_repeat(right) && left.is_whole()) return repeat(right, left.as_integer());
  if (symbol == "%" && left.is(Kind::kString) && !left.is_markup())
    return format_percent(left.text(), right.is(Kind::kTuple) ? right.items() : Items{right});
  refuse("cannot apply '{}' to {} and {}", symbol, left.describe(), right.describe());
}

Value negate(const Value& number) {
  if (number.is_whole()) return Value::integer(calculate_integers("-", 0, number.as_integer()));
  return Value::real(-number.as_real());
}

const Value* find_entry(const Entries& entries, const Value& key) {
  for (const Entry& entry : entries)
    if (equal(entry.key, key)) return &entry.value;
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  for (Entry& entry : entries) {
    if (!equal(entry.key, key)) continue;
    entry.value = std::move(value);
    return;
  }
  entries.push_back({key, std::move(value)});
}

}  // namespace powerinfer::jinja
