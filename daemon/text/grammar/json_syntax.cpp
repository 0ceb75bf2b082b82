#include "daemon/text/grammar/json_syntax.hpp"

#include "protocol/json.hpp"

namespace powerinfer::grammar {
namespace {

PartId add_blanks(Rules& rules) {
  const PartId indent = rules.repeat(rules.bytes({{' ', ' '}, {'\t', '\t'}}), 0, 40);
  return rules.rule(rules.choice({rules.empty(), rules.literal(" "), rules.sequence({rules.literal("\n"), indent})}));
}

// An escaped surrogate is left out: alone it is no character, and a pair would count as two.
PartId add_any_character(Rules& rules) {
  const PartId digit = rules.bytes({{'0', '9'}, {'a', 'f'}, {'A', 'F'}});
  const PartId high_byte =
      rules.choice({rules.sequence({rules.bytes({{'0', '9'}, {'a', 'c'}, {'e', 'f'}, {'A', 'C'}, {'E', 'F'}}), digit}),
                    rules.sequence({rules.bytes({{'d', 'd'}, {'D', 'D'}}), rules.bytes({{'0', '7'}})})});
  std::vector<PartId> escapes{rules.sequence({rules.literal("u"), high_byte, digit, digit})};
  for (const char letter : std::string_view("\"\\/bfnrt")) escapes.push_back(rules.literal({&letter, 1}));
  return rules.rule(rules.choice({rules.characters(without({{' ', kLastCharacter}}, {{'"', '"'}, {'\\', '\\'}})),
                                  rules.sequence({rules.literal("\\"), rules.choice(std::move(escapes))})}));
}

PartId add_digits(Rules& rules, std::uint32_t least, std::uint32_t most) {
  return rules.repeat(rules.bytes({{'0', '9'}}), least, most);
}

PartId add_any_integer(Rules& rules) {
  const PartId positive = rules.sequence({rules.bytes({{'1', '9'}}), add_digits(rules, 0, 19)});
  return rules.rule(rules.sequence({rules.optional(rules.literal("-")), rules.choice({rules.literal("0"), positive})}));
}

PartId add_any_number(Rules& rules, PartId integer) {
  const PartId fraction = rules.sequence({rules.literal("."), add_digits(rules, 1, 20)});
  const PartId exponent =
      rules.sequence({rules.bytes({{'e', 'e'}, {'E', 'E'}}), rules.optional(rules.bytes({{'+', '+'}, {'-', '-'}})),
                      add_digits(rules, 1, 2)});
  return rules.rule(rules.sequence({integer, rules.optional(fraction), rules.optional(exponent)}));
}

}  // namespace

JsonSyntax::JsonSyntax(Rules& target)
    : rules(target),
      blanks(add_blanks(rules)),
      comma(rules.sequence({rules.literal(","), blanks})),
      colon(rules.sequence({rules.literal(":"), rules.optional(rules.literal(" "))})),
      character(add_any_character(rules)),
      integer(add_any_integer(rules)),
      number(add_any_number(rules, integer)) {}

PartId JsonSyntax::character_among(const Ranges& characters) const {
  const Ranges escaped{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
  std::vector<PartId> spellings{rules.characters(without(characters, escaped))};
  for (const Range range : escaped) {
    for (std::uint32_t code = range.first; code <= range.last; ++code) {
      if (!includes(characters, code)) continue;
      const std::string written = code == '\t'   ? R"("\t")"
                                  : code == '\r' ? R"("\r")"
                                                 : Json(std::string(1, static_cast<char>(code))).dump();
      spellings.push_back(rules.literal(std::string_view(written).substr(1, written.size() - 2)));
    }
  }
  return rules.choice(std::move(spellings));
}

PartId JsonSyntax::quoted(PartId content) const {
  return rules.sequence({rules.literal("\""), content, rules.literal("\"")});
}

PartId JsonSyntax::string_except(std::span<const std::string> words) const {
  const PartId anything = rules.rule(rules.repeat(character, 0));
  if (words.empty()) return quoted(anything);
  WordTree tree;
  for (const std::string& word : words) tree.add(characters_of(word));
  std::vector<PartId> rests(tree.nodes.size());
  for (std::size_t at = tree.nodes.size(); at-- > 0;) {
    std::vector<PartId> ways;
    Ranges taken{{0, 0x1F}};
    for (const auto& [code, child] : tree.nodes[at].children) {
      ways.push_back(rules.sequence({character_among({{code, code}}), rests[child]}));
      taken.push_back({code, code});
    }
    ways.push_back(rules.sequence({character_among(complement(taken, kLastCharacter)), anything}));
    if (!tree.nodes[at].ends_word) ways.push_back(rules.empty());
    rests[at] = rules.rule(rules.choice(std::move(ways)));
  }
  return quoted(rests[0]);
}

}  // namespace powerinfer::grammar
