#include <gtest/gtest.h>

#include <random>

#include "protocol/utf8.hpp"
#include "tests/chat/rendering.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

constexpr jinja::Limits kTightLimits{.steps = 100000, .memory_bytes = 4 << 20};

::testing::AssertionResult is_refused(std::string_view source, std::string_view words) {
  return fails_with(ErrorKind::kUnsupportedModel, words, [&] { render(source); });
}

::testing::AssertionResult passes_limit(std::string_view source, std::string_view words, jinja::Limits limits) {
  return fails_with(ErrorKind::kTooLarge, words, [&] { render(source, limits); });
}

std::string times(std::size_t count, std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < count; ++i) result += text;
  return result;
}

// Sets `s.a` to `first`, and then over and over to `next`.
std::string iterated(std::string_view first, int count, std::string_view next) {
  return fmt::format("{{% set s = namespace(a={}) %}}{{% for i in range({}) %}}{{% set s.a = {} %}}{{% endfor %}}",
                     first, count, next);
}

TEST(JinjaFaults, NamesBadSyntaxAndItsLine) {
  EXPECT_TRUE(is_refused("\n{% if true %}\na", "line 3: expected 'endif'"));
  EXPECT_TRUE(is_refused("{% if true %}\r\n{% endfor %}", "line 2: 'endfor' matches no open tag"));
  EXPECT_TRUE(is_refused("{# a\nb #}\n{{ 'c\n' +\n}}", "line 5: expected an expression, but found '}}'"));
  EXPECT_TRUE(is_refused("{{ 1", "expected '}}'"));
  EXPECT_TRUE(is_refused("{{ 'a }}", "string is not closed"));
  EXPECT_TRUE(is_refused("{# a", "comment is not closed"));
  EXPECT_TRUE(is_refused("{% raw %}", "'raw' has no 'endraw'"));
  EXPECT_TRUE(is_refused("{{ a § b }}", "unexpected character '§'"));
  EXPECT_TRUE(is_refused(R"({{ '\ud800' }})", "names no character"));
  EXPECT_TRUE(is_refused("{% for a in b %}{% macro m() %}{% break %}", "'break' is outside a loop"));
  EXPECT_TRUE(is_refused("a\n\xFF", "line 2: it is not UTF-8"));
}

TEST(JinjaFaults, NamesWhatIsNotSupported) {
  EXPECT_TRUE(is_refused("\n{% include 'a' %}", "line 2: the tag 'include' is not supported"));
  EXPECT_TRUE(is_refused("{{ text\n|wordwrap(\n3) }}", "line 2: the filter 'wordwrap' is not supported"));
  EXPECT_TRUE(is_refused("{{ text is lower }}", "the test 'lower'"));
  EXPECT_TRUE(is_refused("{{ text.zfill(3) }}", "the method 'zfill'"));
  EXPECT_TRUE(is_refused("{{ cycler(1) }}", "the function 'cycler'"));
  EXPECT_TRUE(is_refused("{{ '10'|int(base=2) }}", "'int' got an argument that is not supported"));
  EXPECT_TRUE(is_refused("{{ '%5s' % 1 }}", "the format '%5s'"));
  EXPECT_TRUE(is_refused("{{ '{:>3}'.format(1) }}", "the format field '{:>3}'"));
  EXPECT_TRUE(is_refused("{{ strftime_now('%f') }}", "the time format '%f'"));
  EXPECT_TRUE(is_refused("{{ range(*numbers) }}", "unpacking arguments"));
  EXPECT_TRUE(is_refused("{% for a in b recursive %}{% endfor %}", "recursive loops"));
  EXPECT_TRUE(is_refused("{% macro m() %}{{ varargs }}{% endmacro %}{{ m() }}", "'varargs'"));
  EXPECT_EQ(render("{% if false %}{{ text|wordwrap }}{% endif %}a"), "a");
}

TEST(JinjaFaults, RefusesWhereJinjaMightRenderOtherwise) {
  EXPECT_TRUE(is_refused("{% set g = numbers|select %}{{ g|first }}{{ g|list }}", "a generator twice"));
  EXPECT_TRUE(is_refused("{{ table.keys() }}", "printing a view"));
  EXPECT_TRUE(is_refused("{{ ('a'|safe|upper) + '<' }}", "after 'safe'"));
  EXPECT_TRUE(is_refused("{{ 2 ** 63 }}", "64 bits"));
  EXPECT_TRUE(is_refused("{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"));
  EXPECT_TRUE(is_refused("{% set s = namespace(go=1) %}{% for n in numbers if s.go %}{% set s.go = 0 %}{% endfor %}",
                         "condition reads a namespace"));
  EXPECT_TRUE(is_refused(
      "{% set s = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set s.m = m %}{% endwith %}{{ s.m() }}",
      "after the block that defined it"));
}

TEST(JinjaFaults, FailsWhereJinjaFails) {
  EXPECT_TRUE(is_refused("{% macro m() %}\n{{ missing.a }}{% endmacro %}\n{{ m() }}",
                         "line 2: cannot look into the undefined 'missing'"));
  EXPECT_TRUE(is_refused("{{ 'a' + none }}", "cannot apply '+' to a string and none"));
  EXPECT_TRUE(is_refused("{{ 1 % 0 }}", "division by zero"));
  EXPECT_TRUE(is_refused("{{ numbers.append(1) }}", "'append'"));
  EXPECT_TRUE(is_refused("{% set table.a = 1 %}", "expected a namespace"));
  EXPECT_TRUE(is_refused("{% set a, b = numbers %}", "3 values into 2 names"));
  EXPECT_TRUE(is_refused("{% for a in none %}{% endfor %}", "cannot loop over none"));
  EXPECT_TRUE(is_refused("{% macro m() %}{% endmacro %}{{ m(1) }}", "no parameter"));
}

TEST(JinjaLimits, BoundsTheParser) {
  for (const char* opening : {"(", "[", "not ", "-", "a(", "a[", "1 if 1 else ", "1 is eq ["})
    EXPECT_TRUE(is_refused("{{ " + times(2000, opening) + "1 }}", "levels deep")) << opening;
  for (const char* link : {"+1", "|abs", ".a", "()", " or 1", " if 1"})
    EXPECT_TRUE(is_refused("{{ a" + times(2000, link) + " }}", "chains more than")) << link;
  EXPECT_TRUE(is_refused("{{ " + times(2000, "{1:") + times(2000, "}") + " }}", "levels deep"));
  EXPECT_TRUE(is_refused(times(2000, "{% if 1 %}"), "levels deep"));
  EXPECT_TRUE(is_refused("{% set " + times(2000, "(") + " %}", "levels deep"));
  EXPECT_TRUE(is_refused(std::string(jinja::kMaxSourceBytes + 1, 'a'), "longer than 1 MiB"));
  EXPECT_EQ(render("{{ 0" + times(jinja::kMaxExpressionHeight, "+1") + " }}"), "200");
  EXPECT_EQ(render("{% if 0 %}" + times(1000, "{% elif 0 %}") + "{% else %}a{% endif %}"), "a");
}

TEST(JinjaLimits, BoundsRecursion) {
  EXPECT_TRUE(is_refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"));
  EXPECT_TRUE(is_refused("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "levels deep"));
  for (const char* wrapped : {"[s.a]", "{1: s.a}", "[s.a].count"})
    EXPECT_TRUE(is_refused(iterated("0", 1000, wrapped), "a value nests")) << wrapped;
}

// Under LeakSanitizer this also shows that the cycle is freed.
TEST(JinjaLimits, AllowsCyclesAndChainsOfNamespaces) {
  EXPECT_EQ(render("{% set s = namespace(n=1) %}{% set s.all = [s] %}{{ s.all[0].all[0].n }}{{ s == s.all[0] }}"),
            "1True");
  EXPECT_EQ(render(iterated("0", 5000, "namespace(a=s.a, i=i)") + "{{ s.a.a.i }}"), "4998");
}

TEST(JinjaLimits, BoundsSteps) {
  const std::string shared_halves = iterated("0", 60, "[s.a, s.a]");
  for (const std::string& source : {
           std::string("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}"),
           std::string("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}"),
           std::string("{{ ('a' * 50000 ~ 'b') in 'a' * 100000 }}"),
           std::string("{{ range(2000)|unique|first }}"),
           shared_halves + "{{ s.a == s.a }}",
           shared_halves + "{{ s.a|tojson }}",
       })
    EXPECT_TRUE(passes_limit(source, "100000 steps", kTightLimits)) << source;
}

TEST(JinjaLimits, BoundsMemoryInUseAndNotMemoryEverUsed) {
  constexpr jinja::Limits kLittleMemory{.memory_bytes = 1 << 20};
  EXPECT_TRUE(passes_limit(iterated("'a'", 40, "s.a ~ s.a"), "1 MiB of memory", kLittleMemory));
  EXPECT_TRUE(passes_limit(iterated("[]", 100, "s.a + ['a' * 10000]"), "1 MiB of memory", kLittleMemory));
  EXPECT_TRUE(passes_limit("{{ [0] * 2 ** 62 }}", "1 MiB of memory", kLittleMemory));
  EXPECT_EQ(render(iterated("0", 100, "'a' * 10000") + "{{ s.a|length }}", kLittleMemory), "10000");
}

TEST(JinjaLimits, RefusesHugeValuesBeforeMakingThem) {
  EXPECT_TRUE(passes_limit("{{ 'abcd' * 2 ** 62 }}", "32 MiB", {}));
  EXPECT_TRUE(passes_limit("{{ [1]|tojson(indent=2 ** 40) }}", "32 MiB", {}));
  EXPECT_TRUE(passes_limit("{{ range(2 ** 62) }}", "over 100000 items", {}));
  EXPECT_EQ(render("{{ '' * 2 ** 62 }}{{ [] * 2 ** 62 }}{{ 1 ** (2 ** 62) }}{{ numbers[1::9223372036854775807] }}"),
            "[]1[1]");
}

TEST(JinjaLimits, ADamagedTemplateRendersUtf8OrFailsWithItsLine) {
  const std::string sound =
      R"({%- macro m(a, b='é\n') -%}{{ a|tojson(indent=1) ~ b[::-1] }}{% endmacro %}{# c #}{% raw %}{{{% endraw %})"
      R"({% set s = namespace(n=1.5) %}{% for k, v in table|dictsort if v is not none %}{{ m(k) }})"
      R"({% set s.n = s.n * 2 %}{% else %}-{% endfor %}{{ text.split('l', 1)[-1]|upper }}{{ '%s{}'.format(1) % 2 }})";
  ASSERT_NO_THROW(render(sound));
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::string source = sound;
    source.replace(random() % source.size(), random() % 4, sound.substr(random() % sound.size(), random() % 4));
    if (round % 8 == 0) source.resize(random() % source.size());
    try {
      const std::string text = render(source, kTightLimits);
      EXPECT_EQ(valid_utf8_prefix(text), text.size()) << source;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("line 1: ")) << source << '\n' << error.what();
    }
  }
}

}  // namespace
}  // namespace powerinfer::testing
