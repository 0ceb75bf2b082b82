#include "daemon/serve/reply_params.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include "daemon/serve/limits.hpp"
#include "daemon/text/chat/channel_grammar.hpp"
#include "daemon/text/chat/tool_grammar.hpp"
#include "daemon/text/grammar/gbnf.hpp"
#include "daemon/text/grammar/schema.hpp"
#include "protocol/error.hpp"

namespace powerinfer {
namespace {

float as_float(double number) { return static_cast<float>(std::clamp<double>(number, -FLT_MAX, FLT_MAX)); }

SamplingParams sampling_from(const Params& params, SamplingParams sampling) {
  const auto read = [&](std::string_view name, float& value) { value = as_float(params.number(name).value_or(value)); };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repeat_penalty", sampling.repeat_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  sampling.penalty_window = params.integer("repeat_last_n", 0, INT32_MAX);
  sampling.top_k = static_cast<int>(params.integer("top_k", 0, INT32_MAX).value_or(sampling.top_k));
  const std::optional<std::int64_t> seed = params.integer("seed", 0, INT64_MAX);
  sampling.seed = seed ? static_cast<std::uint64_t>(*seed) : std::random_device()();
  sampling.check();
  return sampling;
}

std::vector<std::string> stops_from(const Params& params) {
  std::vector<std::string> stops = params.strings("stop");
  const auto is_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (stops.size() > kMaxStops || std::ranges::any_of(stops, is_long)) {
    fail(ErrorKind::kTooLarge, "stop takes at most {} strings, of {} bytes each", kMaxStops, kMaxStopBytes);
  }
  return stops;
}

std::optional<std::size_t> top_logprobs_from(const Params& params) {
  if (!params["logprobs"].is_bool()) return params.integer("logprobs", 0, ReplyRules::kMaxTopLogprobs);
  return params["logprobs"].as_bool() ? std::optional<std::size_t>(0) : std::nullopt;
}

std::vector<std::pair<Token, float>> logit_bias_from(const Json& list, const Tokenizer& tokenizer) {
  const auto is_pair = [](const Json& item) {
    return item.is_array() && item.as_array().size() == 2 &&
           (item.as_array()[1].is_number() || item.as_array()[1] == Json(false));
  };
  if (!list.is_array() || !std::ranges::all_of(list.as_array(), is_pair))
    fail(ErrorKind::kInvalidParams, "logit_bias must be a list of pairs: a token id or a text, and a number or false");
  std::map<Token, float> biases;
  for (const Json& pair : list.as_array()) {
    const Json& target = pair.as_array()[0];
    const Json& bias = pair.as_array()[1];
    const std::vector<Token> tokens =
        target.is_string()
            ? tokenizer.encode(target.as_string(), {.add_special = false})
            : std::vector{token_id(target, "logit_bias", &pair - list.as_array().data(), tokenizer.size())};
    for (const Token token : tokens) biases[token] = bias.is_bool() ? -INFINITY : as_float(bias.as_number());
  }
  return {biases.begin(), biases.end()};
}

// A grammar that names the closing tag is written for the whole reply.
bool spans_thinking(const grammar::Matcher& grammar, const ThinkingReader& reader) {
  const TagReader* tags = std::get_if<TagReader>(&reader);
  return tags == nullptr || (tags->tokens() && grammar.names(tags->tokens()->closing));
}

}  // namespace

ReplyRules reply_rules_from(const Params& params, const SamplingParams& usual) {
  if (!params["grammar"].is_null() && !params["json_schema"].is_null())
    fail(ErrorKind::kInvalidParams, "give grammar or json_schema, not both");
  ReplyRules rules;
  rules.sampling = sampling_from(params, usual);
  rules.text = ReplyText(stops_from(params));
  rules.top_logprobs = top_logprobs_from(params);
  rules.ignore_eos = params.flag("ignore_eos").value_or(false);
  return rules;
}

void add_token_rules(SamplingParams& sampling, const Params& params, const Tokenizer& tokenizer) {
  if (!params["logit_bias"].is_null()) sampling.logit_bias = logit_bias_from(params["logit_bias"], tokenizer);
  if (!params.flag("penalize_newline").value_or(true)) sampling.unpenalised = tokenizer.single_token("\n");
}

void add_constraint(ReplyRules& rules, const Params& params, const Tools& tools, ToolSyntax syntax,
                    const Tokenizer& tokenizer, std::vector<std::string>& warnings) {
  const std::optional<std::string> gbnf = params.string("grammar");
  const Json& schema = params["json_schema"];
  if (!gbnf && schema.is_null() && tools.callable.empty()) return;
  grammar::Rules parts;
  const grammar::JsonSyntax json(parts);
  std::optional<grammar::PartId> root;
  if (gbnf) root = grammar::add_gbnf(parts, *gbnf, tokenizer);
  if (!schema.is_null()) {
    grammar::SchemaDocument document(schema, "json_schema", nullptr);
    root = grammar::add_schema(json, document);
  }
  const bool calls_in_channel = !tools.callable.empty() && syntax == ToolSyntax::kChannel;
  if (!tools.callable.empty() && !calls_in_channel) {
    ToolGrammar calls = add_tool_grammar(json, tools, syntax, tokenizer, root, warnings);
    root = calls.root;
    rules.tool_calls = std::move(calls.reader);
  }
  if (ChannelReader* channels = rules.thinking ? std::get_if<ChannelReader>(&*rules.thinking) : nullptr) {
    root = add_channel_grammar(json, channels->tokens(), calls_in_channel ? tools : Tools(), root, warnings);
    if (calls_in_channel) {
      channels->expect_calls();
      rules.tool_calls.emplace(syntax, ToolCallReader::Cues{.only_at_start = true});
    }
  }
  grammar::Network network(parts, *root);
  if (network.matches_nothing()) {
    fail(ErrorKind::kInvalidParams,
         "nothing that can be written satisfies {}; look for rules that contradict each other or never end",
         gbnf ? "grammar" : "the schema");
  }
  rules.grammar = std::make_shared<grammar::Matcher>(std::move(network));
  rules.grammar_spans_thinking = rules.thinking && spans_thinking(*rules.grammar, *rules.thinking);
  tokenizer.piece_trie();  // made here, or other requests' steps would wait for it
}

}  // namespace powerinfer
