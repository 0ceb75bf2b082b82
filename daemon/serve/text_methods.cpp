// The methods that measure a model, and those that turn text into tokens and back.
#include "daemon/schedule/benchmark.hpp"
#include "daemon/schedule/scoring.hpp"
#include "daemon/serve/methods.hpp"
#include "daemon/serve/services.hpp"
#include "daemon/serve/text_params.hpp"
#include "protocol/utf8.hpp"
#include "protocol/wire.hpp"

namespace powerinfer::methods {
namespace {

// A piece that is no whole character comes as its bytes.
Json::Array pieces_of(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  Json::Array pieces;
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer.piece(token).empty() ? tokenizer.spelling(token) : tokenizer.piece(token);
    const bool is_text = valid_utf8_prefix(piece) == piece.size();
    pieces.push_back(is_text ? Json(piece) : Json::array_of(std::vector<unsigned char>(piece.begin(), piece.end())));
  }
  return pieces;
}

}  // namespace

void score(const Request& request) {
  const std::string_view source = request.params.one_of({"prompt", "tokens"});
  const bool logits = request.params.flag("logits").value_or(false);
  request.run(request.model(), [params = request.params, source, logits](Residency::Lease model) {
    std::vector<Token> tokens = plain_prompt(params, source, model->tokenizer());
    const Skipping skipping = skipping_for(params, *model);
    return std::make_unique<Scoring>(std::move(model), std::move(tokens), logits, skipping);
  });
}

void bench(const Request& request) {
  const Params& params = request.params;
  const auto count = [&](std::string_view name, std::int64_t least, std::int64_t most, std::int64_t usual) {
    return static_cast<std::size_t>(params.integer(name, least, most).value_or(usual));
  };
  const ModelName name = request.model();
  BenchmarkRequest wanted{.model_name = name.name,
                          .prompt_tokens = count("prompt_tokens", 0, INT32_MAX, 128),
                          .decode_tokens = count("decode_tokens", 0, INT32_MAX, 32),
                          .depth = count("depth", 0, INT32_MAX, 0),
                          .repeats = count("repeats", 1, 1000, 3),
                          .dense = params.flag("dense").value_or(false),
                          .roof = params.flag("roof").value_or(true),
                          .profile = params.flag("profile").value_or(false)};
  request.run(name, [wanted](Residency::Lease model) { return std::make_unique<Benchmark>(std::move(model), wanted); });
}

void tokenize(const Request& request) {
  const Params& params = request.params;
  const std::string_view source = params.one_of({"text", "messages"});
  const std::optional<bool> add_special = params.flag("add_special");
  const std::optional<bool> parse_special = params.flag("parse_special");
  const std::optional<bool> space_prefix = params.flag("space_prefix");
  const auto model = request.services.residency.open(request.model());
  ChatPrompt prompt;
  if (source == "text") {
    params.forbid_beside(source, {"tools", "template_variables", "enable_thinking", "reasoning_effort"});
    const EncodeOptions options{add_special.value_or(true), parse_special.value_or(false), space_prefix.value_or(true)};
    prompt.tokens = model->tokenizer.encode(params.required_string(source), options);
  } else if (add_special || parse_special || space_prefix) {
    fail(ErrorKind::kInvalidParams,
         "add_special, parse_special and space_prefix go with text; for messages, the template decides");
  } else {
    prompt = chat_prompt(params, tools_from(params), model->chat);
  }
  Json::Object result{{"tokens", Json::array_of(prompt.tokens)}};
  if (source == "messages") result.emplace_back("text", std::move(prompt.text));
  if (params.flag("pieces").value_or(false)) result.emplace_back("pieces", pieces_of(prompt.tokens, model->tokenizer));
  if (!prompt.warnings.empty()) result.emplace_back("warnings", Json::array_of(prompt.warnings));
  request.call->reply(std::move(result));
}

void detokenize(const Request& request) {
  const auto model = request.services.residency.open(request.model());
  const std::vector<Token> tokens = request.params.tokens("tokens", model->tokenizer.size());
  std::size_t bytes = 0;
  for (const Token token : tokens) bytes += model->tokenizer.piece(token).size();
  if (bytes > kMaxLineBytes) {
    fail(ErrorKind::kTooLarge, "these tokens spell {} bytes, and the most is {}; send fewer at a time", bytes,
         kMaxLineBytes);
  }
  if (!request.params.flag("verbatim").value_or(false))
    return request.call->reply({{"text", model->tokenizer.decode(tokens)}});
  std::string text;
  for (const Token token : tokens) text += model->tokenizer.piece(token);
  request.call->reply({{"text", std::move(text)}});
}

}  // namespace powerinfer::methods
