#include "daemon/text/chat/channel_grammar.hpp"

#include "daemon/text/chat/tool_grammar.hpp"

namespace powerinfer {
namespace {

using grammar::PartId;

class ChannelGrammarBuilder {
 public:
  ChannelGrammarBuilder(const grammar::JsonSyntax& json, const ChannelReader::Tokens& tokens)
      : json_(json), rules_(json.rules), tokens_(tokens) {}

  PartId build(const Tools& tools, std::optional<PartId> answer, std::vector<std::string>& warnings) {
    std::vector<PartId> endings;
    endings.reserve(tools.callable.size() + 1);
    for (const Tools::Function& function : tools.callable)
      endings.push_back(message(call_header(function.name), add_call_arguments(json_, function, warnings)));
    const PartId thought = passing_message("analysis");
    // A model that may not answer would otherwise think again and again.
    if (tools.must_call) return rules_.sequence({rules_.optional(thought), rules_.choice(std::move(endings))});
    endings.push_back(message(channel("final"), answer ? *answer : any_text()));
    // Commentary is part of the answer's text, which it would spoil for a grammar.
    const PartId passing = answer ? thought : rules_.choice({thought, passing_message("commentary")});
    return rules_.sequence({rules_.repeat(passing, 0), rules_.choice(std::move(endings))});
  }

 private:
  PartId marker(Token token) {
    return rules_.tokens({{static_cast<std::uint32_t>(token), static_cast<std::uint32_t>(token)}});
  }
  PartId any_text() { return rules_.repeat(rules_.bytes({{0, grammar::kLastByte}}), 0); }
  PartId channel(std::string_view name) { return rules_.sequence({marker(tokens_.channel), rules_.literal(name)}); }

  PartId message(PartId header, PartId content) {
    const PartId space = rules_.literal(" ");
    const PartId type =
        rules_.sequence({rules_.choice({space, rules_.sequence({rules_.optional(space), marker(tokens_.constrain)})}),
                         rules_.choice({rules_.literal("json"), rules_.literal("JSON"), rules_.literal("code")})});
    return rules_.sequence({header, rules_.optional(type), marker(tokens_.message), content});
  }

  // One that another follows.
  PartId passing_message(std::string_view name) {
    return rules_.sequence(
        {message(channel(name), any_text()), marker(tokens_.end), marker(tokens_.start), rules_.literal("assistant")});
  }

  // Models name the recipient after the channel, and their template before it. A reply may lose its first space.
  PartId call_header(const std::string& name) {
    const PartId space = rules_.literal(" ");
    const PartId recipient = rules_.literal("to=" + std::string(ChannelReader::kFunctionsPrefix) + name);
    const PartId either = rules_.choice({channel("commentary"), channel("analysis")});
    return rules_.choice(
        {rules_.sequence({either, space, recipient}), rules_.sequence({rules_.optional(space), recipient, either})});
  }

  const grammar::JsonSyntax& json_;
  grammar::Rules& rules_;
  const ChannelReader::Tokens& tokens_;
};

}  // namespace

PartId add_channel_grammar(const grammar::JsonSyntax& json, const ChannelReader::Tokens& tokens, const Tools& tools,
                           std::optional<PartId> answer, std::vector<std::string>& warnings) {
  return ChannelGrammarBuilder(json, tokens).build(tools, answer, warnings);
}

}  // namespace powerinfer
