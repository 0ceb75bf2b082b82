#include "daemon/text/chat/tool_grammar.hpp"

#include <fmt/core.h>

#include "daemon/text/grammar/schema.hpp"

namespace powerinfer {
namespace {

using grammar::PartId;

class ToolGrammarBuilder {
 public:
  ToolGrammarBuilder(const grammar::JsonSyntax& json, const Tools& tools, ToolSyntax syntax, const Tokenizer& tokenizer,
                     std::vector<std::string>& warnings)
      : json_(json), rules_(json.rules), tools_(tools), syntax_(syntax), tokenizer_(tokenizer), warnings_(warnings) {}

  ToolGrammar build(std::optional<PartId> answer) {
    const PartId calls = syntax_ == ToolSyntax::kBare ? bare_call() : marked_calls();
    cues_.only_at_start = syntax_ == ToolSyntax::kBare || answer;
    PartId root = calls;
    if (!tools_.must_call) {
      const PartId text = answer ? *answer : text_without_cues();
      root = cues_.only_at_start ? rules_.choice({text, calls}) : rules_.sequence({text, rules_.optional(calls)});
    }
    return {root, ToolCallReader(syntax_, std::move(cues_))};
  }

 private:
  // Where the vocabulary has it as a control token, its spelling in other tokens is only text.
  std::optional<PartId> control_token(std::string_view spelling) {
    const std::optional<Token> token = tokenizer_.single_token(spelling);
    if (!token || !tokenizer_.piece(*token).empty()) return std::nullopt;
    cues_.markers.emplace(*token, spelling);
    return rules_.tokens({{static_cast<std::uint32_t>(*token), static_cast<std::uint32_t>(*token)}});
  }

  PartId marker(std::string_view spelling) {
    const std::optional<PartId> token = control_token(spelling);
    return token ? *token : rules_.literal(spelling);
  }

  PartId opening(std::string_view spelling) {
    if (const std::optional<PartId> token = control_token(spelling)) return *token;
    cues_.texts.emplace_back(spelling);
    return rules_.literal(spelling);
  }

  PartId key(std::string_view name) { return rules_.sequence({json_.quoted(rules_.literal(name)), json_.colon}); }
  PartId call_id() { return rules_.repeat(rules_.bytes({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}), 1, 32); }

  PartId several(PartId call, PartId separator) {
    const PartId once = rules_.rule(call);
    const PartId again = rules_.sequence({separator, once});
    return rules_.sequence({once, rules_.repeat(again, 0, tools_.may_call_several ? grammar::kUnbounded : 0)});
  }

  // A function's name, `between`, and its arguments.
  PartId any_function(PartId between) {
    std::vector<PartId> ways;
    ways.reserve(tools_.callable.size());
    for (const Tools::Function& function : tools_.callable)
      ways.push_back(
          rules_.sequence({rules_.literal(function.name), between, add_call_arguments(json_, function, warnings_)}));
    return rules_.choice(std::move(ways));
  }

  PartId marked_calls() {
    const PartId open = opening(syntax_ == ToolSyntax::kTagged ? "<tool_call>" : "[TOOL_CALLS]");
    if (syntax_ == ToolSyntax::kNamed) {
      const PartId id = rules_.optional(rules_.sequence({marker("[CALL_ID]"), call_id()}));
      return several(rules_.sequence({open, any_function(rules_.sequence({id, marker("[ARGS]")}))}), rules_.empty());
    }
    const PartId quote = rules_.literal("\"");
    const PartId id = rules_.sequence({json_.comma, key("id"), json_.quoted(call_id())});
    const PartId call = rules_.sequence({rules_.literal("{"), json_.blanks, key("name"), quote,
                                         any_function(rules_.sequence({quote, json_.comma, key("arguments")})),
                                         syntax_ == ToolSyntax::kListed ? rules_.optional(id) : rules_.empty(),
                                         json_.blanks, rules_.literal("}")});
    if (syntax_ == ToolSyntax::kListed) {
      return rules_.sequence({open, json_.blanks, rules_.literal("["), json_.blanks, several(call, json_.comma),
                              json_.blanks, rules_.literal("]")});
    }
    return several(rules_.sequence({open, json_.blanks, call, json_.blanks, marker("</tool_call>")}), json_.blanks);
  }

  // Nothing marks it, so a reply is a call once it has named a function, and other JSON is an answer.
  PartId bare_call() {
    std::vector<PartId> openings;
    for (const char* start :
         {R"({"name": ")", R"({"name":")", "{\n    \"name\": \"", R"({"type": "function", "name": ")"}) {
      openings.push_back(rules_.literal(start));
      for (const Tools::Function& function : tools_.callable) cues_.texts.push_back(start + function.name + '"');
    }
    const PartId between =
        rules_.sequence({rules_.literal("\""), json_.comma, rules_.choice({key("parameters"), key("arguments")})});
    const std::optional<PartId> tag = control_token("<|python_tag|>");
    return rules_.sequence({tag ? rules_.optional(*tag) : rules_.empty(), rules_.choice(std::move(openings)),
                            any_function(between), json_.blanks, rules_.literal("}")});
  }

  // A cue that may come anywhere is the only one, and has its first byte only once.
  PartId text_without_cues() {
    grammar::WordTree tree;
    for (const std::string& text : cues_.texts) tree.add(grammar::characters_of(text));
    std::vector<PartId> rests(tree.nodes.size());
    for (PartId& rest : rests) rest = rules_.declare();
    const PartId afresh =
        cues_.only_at_start ? rules_.rule(rules_.repeat(rules_.bytes({{0, grammar::kLastByte}}), 0)) : rests[0];
    for (std::size_t at = 0; at < tree.nodes.size(); ++at) {
      if (tree.nodes[at].ends_word) continue;
      auto children = tree.nodes[at].children;
      if (!cues_.only_at_start) children.insert(tree.nodes[0].children.begin(), tree.nodes[0].children.end());
      std::vector<PartId> ways{rules_.empty()};
      grammar::Ranges taken;
      for (const auto& [byte, child] : children) {
        ways.push_back(rules_.sequence({rules_.bytes({{byte, byte}}), rests[child]}));
        taken.push_back({byte, byte});
      }
      ways.push_back(rules_.sequence({rules_.bytes(grammar::complement(taken, grammar::kLastByte)), afresh}));
      rules_.define(rests[at], rules_.choice(std::move(ways)));
    }
    return rests[0];
  }

  const grammar::JsonSyntax& json_;
  grammar::Rules& rules_;
  const Tools& tools_;
  ToolSyntax syntax_;
  const Tokenizer& tokenizer_;
  std::vector<std::string>& warnings_;
  ToolCallReader::Cues cues_;
};

}  // namespace

PartId add_call_arguments(const grammar::JsonSyntax& json, const Tools::Function& function,
                          std::vector<std::string>& warnings) {
  grammar::SchemaDocument document(function.parameters, fmt::format("the schema of the tool {}", function.name),
                                   function.is_strict ? nullptr : &warnings);
  return grammar::add_schema(json, document, Json::Object{{"type", "object"}});
}

ToolGrammar add_tool_grammar(const grammar::JsonSyntax& json, const Tools& tools, ToolSyntax syntax,
                             const Tokenizer& tokenizer, std::optional<PartId> answer,
                             std::vector<std::string>& warnings) {
  return ToolGrammarBuilder(json, tools, syntax, tokenizer, warnings).build(answer);
}

}  // namespace powerinfer
