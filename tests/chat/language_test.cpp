// Each expected text is what Jinja 3.1.6 renders, set up as transformers sets it up.
#include <gtest/gtest.h>

#include "tests/chat/rendering.hpp"

namespace powerinfer::testing {
namespace {

TEST(Jinja, ControlsWhiteSpace) {
  EXPECT_EQ(render("a\n  {% if true %}\n  b\n  {% endif %}\nc\n"), "a\n  b\nc");
  EXPECT_EQ(render("a \n {{- 1 -}} \n b {{ 2 }}\n c"), "a1b 2\n c");
  EXPECT_EQ(render("  {%+ if true +%}\na{% endif %}"), "  \na");
  EXPECT_EQ(render("a  {% if true %}b{% endif %}  {{ 1 }}"), "a  b  1");
  EXPECT_EQ(render("a\n  {# note #}\nb {#- note -#} c"), "a\nbc");
  EXPECT_EQ(render("a\r\n{% if true %}\r\nb\rc{{ 'd\r\n' }}{% endif %}\r\n\r\n"), "a\nb\ncd\n");
  EXPECT_EQ(render("a\u00a0\u2003{{- 1 }}"), "a1");
  EXPECT_EQ(render("{% raw %}\n{{ a }}{% if %}\n {% endraw %}\nb"), "\n{{ a }}{% if %}\nb");
  EXPECT_EQ(render("{ {a} }} %}"), "{ {a} }} %}");
}

TEST(Jinja, ReadsLiterals) {
  EXPECT_EQ(render(R"({{ 'a\n\t\\\'' "b\"" '\x41\u00e9\U0001F600\101\d' }})"), "a\n\t\\'b\"Aé😀A\\d");
  EXPECT_EQ(render("{{ '}} %}' }}{{ {'a': {'b': 1}} }}"), "}} %}{'a': {'b': 1}}");
  EXPECT_EQ(render("{{ 1_000 }} {{ 1.0 }} {{ 1e16 }} {{ 1e15 }} {{ 2.5e-5 }} {{ 0.1 + 0.2 }}"),
            "1000 1.0 1e+16 1000000000000000.0 2.5e-05 0.30000000000000004");
  EXPECT_EQ(render("{{ true }} {{ False }} {{ none }} [{{ missing }}]"), "True False None []");
  EXPECT_EQ(render("{{ [1, 'a', none,] }} {{ (1,) }} {{ () }} {{ 1, 2 }} {{ {1: 2, 1: 3} }}"),
            "[1, 'a', None] (1,) () (1, 2) {1: 3}");
  EXPECT_EQ(render(R"({{ ["it's", 'a"b\'', 'é\n\x00\u200b', missing] }})"),
            R"(["it's", 'a"b\'', 'é\n\x00\u200b', Undefined])");
}

TEST(Jinja, Calculates) {
  EXPECT_EQ(render("{{ 1 + 2 * 3 - 4 }} {{ 2 ** 3 ** 2 }} {{ -2 ** 2 }} {{ 2 ** -1 }} {{ 1 ~ 2 * 3 }} {{ +true }}"),
            "3 64 4 0.5 16 1");
  EXPECT_EQ(render("{{ 6 / 3 }} {{ -7 // 2 }} {{ -7 % 2 }} {{ 7 % -2 }} {{ 7.5 // -2 }} {{ -7.5 % 2 }} {{ 7 // -1 }}"),
            "2.0 -4 1 -1 -4.0 0.5 -7");
  EXPECT_EQ(render("{{ 'ab' * 3 }} {{ 2 * [0] }} [{{ 'a' * -1 }}] {{ [1] + [2] }} {{ 'a' + ' b '|trim }}"),
            "ababab [0, 0] [] [1, 2] ab");
  EXPECT_EQ(render("{{ 1 < 2 < 3 }} {{ 1 < 3 < 2 }} {{ 1 == 1.0 == true }} {{ 'b' >= 'ab' }} {{ [1, 2] <= [1] }}"),
            "True False True True False");
  EXPECT_EQ(render("{{ [1] == (1,) }} {{ {1: 2, 3: 4} == {3: 4, 1: 2} }} {{ missing == none }} {{ '1' != 1 }}"),
            "False True False True");
  EXPECT_EQ(render("{{ 'ö' in text }} {{ 4 not in numbers }} {{ 'b' in table }} {{ 1 in missing }} {{ not 1 in [2] }}"),
            "True True True False True");
  EXPECT_EQ(render("{{ '' or 'a' }} {{ 0 and missing.a }} {{ 1 if [] else 2 if {} else 3 }} [{{ 1 if false }}]"),
            "a 0 3 []");
  EXPECT_EQ(render("{{ '%s is %d%%' % ('a', 5) }} {{ '%s'|format([1]) }} {{ '{}{{}}{n}'.format(1, n=2) }}"),
            "a is 5% [1] 1{}2");
}

TEST(Jinja, IndexesAndSlices) {
  EXPECT_EQ(render("{{ numbers[-1] }} {{ numbers.0 }} [{{ numbers[3] }}] {{ text[2] }} {{ [[1, 2]].0.1 }}"),
            "2 3 [] é 2");
  EXPECT_EQ(render("{{ numbers[1:] }} {{ numbers[::-1] }} {{ numbers[-9:9:2] }} {{ numbers[2:1] }} {{ numbers[:-1] }}"),
            "[1, 2] [2, 1, 3] [3, 2] [] [3, 1]");
  EXPECT_EQ(render("{{ text[2:4] }} {{ text[-2:0:-3] }} [{{ text[5:2] }}]"), "él dö,l []");
  EXPECT_EQ(render("{{ table.A }} {{ table['items'] }} {{ table.items is callable }} {{ table.nope is defined }}"),
            "x None True False");
  EXPECT_EQ(render("{{ none.a is defined }} {{ text.__class__ is defined }} {{ numbers.append is defined }}"),
            "False False False");
}

TEST(Jinja, Loops) {
  EXPECT_EQ(render("{% for n in numbers %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.cycle('a', 'b') }} {% endfor %}"),
            "12a 21b 30a ");
  EXPECT_EQ(render("{% for n in numbers %}[{{ loop.previtem }}<{{ n }}>{{ loop.nextitem }}]{% endfor %}"),
            "[<3>1][3<1>2][1<2>]");
  EXPECT_EQ(render("{% for n in numbers if n > 1 %}{{ loop.first }}{{ loop.last }}{{ loop.length }}{% endfor %}"),
            "TrueFalse2FalseTrue2");
  EXPECT_EQ(render("{% for n in range(9) %}{% if n is odd %}{% continue %}{% elif n > 4 %}{% break %}{% endif %}{{ n "
                   "}}{% endfor %}"),
            "024");
  EXPECT_EQ(render("{% for n in missing %}a{% else %}b{% endfor %}{% for n in [1] %}c{% else %}d{% endfor %}"), "bc");
  EXPECT_EQ(render("{% for n in [1] %}a{% break %}{% else %}b{% endfor %}"), "ab");
  EXPECT_EQ(
      render("{% for k, v in table.items() %}{{ k }}={{ v }};{% endfor %}{% for c in 'né' %}{{ c }}.{% endfor %}"),
      "b=1;A=x;items=None;n.é.");
  EXPECT_EQ(
      render("{% for a in range(2) %}{% for b in range(3, 0, -2) %}{{ b }}{% endfor %}{{ loop.index0 }}{% endfor %}"),
      "310311");
}

TEST(Jinja, ScopesVariables) {
  EXPECT_EQ(render("{% with %}[{{ numbers }}]{% endwith %}{% set numbers = 1 %}{{ numbers }}"), "[]1");
  EXPECT_EQ(render("{% with %}[{{ numbers }}]{% endwith %}{% set numbers = numbers[1:] %}{{ numbers }}"),
            "[[3, 1, 2]][1, 2]");
  EXPECT_EQ(render("{% with %}[{{ numbers }}]{% endwith %}{% if true %}{% set numbers = 1 %}{% endif %}"),
            "[[3, 1, 2]]");
  EXPECT_EQ(render("{% set a = 1 %}{% for n in numbers %}{{ a }}{% set a = a + n %}{{ a }}{% endfor %}{{ a }}{{ n }}"),
            "1412131");
  EXPECT_EQ(render("{% if true %}{% set a, (b, c) = 1, 'xy' %}{% endif %}{{ a }}{{ c }}"), "1y");
  EXPECT_EQ(render("{% set s = namespace(n=0) %}{% for n in numbers %}{% set s.n = s.n + n %}{% endfor %}{{ s.n }}"),
            "6");
  EXPECT_EQ(render("{% set a | upper %}x{% set b = 1 %}{% endset %}{{ a }}{{ b }}"), "X");
  EXPECT_EQ(render("{% filter trim | replace('a', 'b') %} a {{ 1 }} {% endfilter %}"), "b 1");
  EXPECT_EQ(render("{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}"), "211");
  EXPECT_EQ(render("{% generation %}a{% set b = 1 %}{% endgeneration %}{{ b }}"), "a");
}

TEST(Jinja, CallsMacros) {
  EXPECT_EQ(render("{% macro m(a, b=a + 1, c=0) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ m(1) }} {{ m(c=5, a=2) }}"),
            "120 235");
  EXPECT_EQ(render("{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(3)|length }}"), "4");
  EXPECT_EQ(render("{% macro m(text) %}{{ text }}{{ a }}{{ n }}{% endmacro %}{% set a = 1 %}{% for n in [2] %}{{ m() "
                   "}}{% endfor %}"),
            "1");
}

TEST(Jinja, AppliesFilters) {
  EXPECT_EQ(render("{{ text|trim }}|{{ 'xax'|trim('x') }}|{{ text|length }}|{{ missing|length }}|{{ none|string }}"),
            "Héllo, wörld|a|14|0|None");
  EXPECT_EQ(render(R"({{ 'straße é'|upper }} {{ 'ΟΔΟΣ É'|lower }} {{ 'aB cD'|capitalize }} {{ "it's a-b"|title }})"),
            "STRASSE É οδος é Ab cd It's A-B");
  EXPECT_EQ(render("{{ missing|default('a') }} {{ none|d('b') }} {{ ''|default('c', true) }}"), "a None c");
  EXPECT_EQ(
      render("{{ ' 1_2 '|int }} {{ '3.9'|int }} {{ 'x'|int(7) }} {{ '+1e2'|float }} {{ -3|abs }} {{ none|float }}"),
      "12 3 7 100.0 3 0.0");
  EXPECT_EQ(render(R"({{ 'a\n\nb\n'|indent(2) }}|{{ 'a\n\nb'|indent('>', first=true, blank=true) }})"),
            "a\n\n  b\n|>a\n>\n>b");
  EXPECT_EQ(
      render(
          "{{ numbers|join('-') }} {{ people|join(',', attribute='name') }} {{ numbers|first }} {{ text|trim|last }}"),
      "3-1-2 bo,Al,cy 3 d");
  EXPECT_EQ(
      render("{{ numbers|sort }} {{ numbers|reverse|list }} {{ numbers|sum }} {{ numbers|min }} {{ numbers|max }}"),
      "[1, 2, 3] [2, 1, 3] 6 1 3");
  EXPECT_EQ(render("{{ people|sort(attribute='name', reverse=true)|map(attribute='age', default=0)|list }}"),
            "[0, 30, 20]");
  EXPECT_EQ(render("{{ people|selectattr('age')|rejectattr('age', '>', 25)|map(attribute='name')|map('upper')|list }}"),
            "['AL']");
  EXPECT_EQ(render("{{ numbers|select('odd')|list }} {{ numbers|reject('in', [1])|list }} {{ 'aAb'|unique|list }}"),
            "[3, 1] [3, 2] ['a', 'b']");
  EXPECT_EQ(render("{{ table|dictsort }} {{ table|items|first }} {{ 'yes' if []|select else 'no' }}"),
            "[('A', 'x'), ('b', 1), ('items', None)] ('b', 1) yes");
  EXPECT_EQ(render("{{ '<a>'|e }} {{ '<' + '<'|safe }} {{ '<' ~ '<'|safe }}"), "&lt;a&gt; &lt;< <<");
}

TEST(Jinja, WritesJson) {
  EXPECT_EQ(render(R"({{ [table, 1.0, true, (), {1: '<é"\\\n\x01'}]|tojson }})"),
            R"([{"b": 1, "A": "x", "items": null}, 1.0, true, [], {"1": "<é\"\\\n\u0001"}])");
  EXPECT_EQ(render("{{ {'a': [1, {}], 'b': []}|tojson(indent=2) }}"),
            "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": []\n}");
  EXPECT_EQ(render("{{ {'b': 'é😀', 'a': 1}|tojson(ensure_ascii=true, separators=(',', ':'), sort_keys=true) }}"),
            R"({"a":1,"b":"\u00e9\ud83d\ude00"})");
}

TEST(Jinja, AppliesTests) {
  EXPECT_EQ(render("{{ text is string }} {{ text is iterable }} {{ table is sequence }} {{ none is iterable }}"),
            "True True True False");
  EXPECT_EQ(
      render("{{ true is number }} {{ true is integer }} {{ 1 is true }} {{ 1.0 is float }} {{ false is boolean }}"),
      "True False False True True");
  EXPECT_EQ(
      render("{{ 6 is divisibleby 3 }} {{ 1 is not eq(1) }} {{ 0 is sameas false }} {{ table is mapping and 1 }}"),
      "True False False 1");
}

TEST(Jinja, CallsMethods) {
  EXPECT_EQ(render("{{ text.strip() }}|{{ text.lstrip(' Hé') }}|{{ text.rstrip() }}|{{ 'ab'.removeprefix('a') }}"),
            "Héllo, wörld|llo, wörld\n| Héllo, wörld|b");
  EXPECT_EQ(render("{{ text.split() }} {{ 'a,,b'.split(',') }} {{ ' a b c '.split(none, 1) }} {{ ''.split() }}"),
            "['Héllo,', 'wörld'] ['a', '', 'b'] ['a', 'b c '] []");
  EXPECT_EQ(render(R"({{ 'a,b,c'.rsplit(',', 1) }} {{ ' a b c '.rsplit(maxsplit=1) }} {{ 'a\r\nb\n'.splitlines() }})"),
            "['a,b', 'c'] [' a b', 'c'] ['a', 'b']");
  EXPECT_EQ(
      render("{{ text.startswith(('x', ' H')) }} {{ text.endswith('d') }} {{ text.find('w') }} {{ text.rfind('l') }}"),
      "True False 8 11");
  EXPECT_EQ(
      render(
          "{{ 'aaa'.replace('a', 'b', 2) }} {{ 'né'.replace('', '-') }} {{ 'aaa'.count('aa') }} {{ '-'.join('ab') }}"),
      "bba -n-é- 1 a-b");
  EXPECT_EQ(render("{{ table.get('z') }} {{ table.get('z', 1) }} {{ table.keys()|list }} {{ table.values()|length }}"),
            "None 1 ['b', 'A', 'items'] 3");
  EXPECT_EQ(render(R"({{ numbers.index(2) }} {{ numbers.count(1) }} {{ dict(table, b=2).b }} {{ "it's".title() }})"),
            "2 1 2 It'S");
}

}  // namespace
}  // namespace powerinfer::testing
