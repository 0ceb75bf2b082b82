#include "gateway/generation_params.hpp"

#include <algorithm>
#include <charconv>
#include <span>

#include "protocol/wire.hpp"

namespace powerinfer::gateway {
namespace {

constexpr std::size_t kMaxPrompts = 64;

bool is_negative(const Json& value) { return value.is_number() && value.as_number() < 0; }
Json if_negative(Json value, Json instead) { return is_negative(value) ? std::move(instead) : std::move(value); }

// llama.cpp means a random seed by -1, also as an unsigned number.
Json seed_from(const Json& seed) {
  if (seed == Json(-1) || seed == Json(UINT32_MAX)) return {};
  return seed.is_integer() ? Json(seed.as_integer() & INT64_MAX) : seed;
}

Json stops_from(const Json& stop) {
  if (!stop.is_array()) return stop == Json("") ? Json() : stop;
  Json::Array stops = stop.as_array();
  std::erase(stops, Json(""));
  return stops;
}

Json logit_bias_from(const Json& bias) {
  if (!bias.is_object()) return bias;
  Json::Array pairs;
  for (const auto& [key, value] : bias.as_object()) {
    std::int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    const bool is_id = error == std::errc() && end == key.data() + key.size();
    pairs.emplace_back(Json::Array{is_id ? Json(id) : Json(key), value});
  }
  return pairs;
}

Json schema_from(const Json& format) {
  const Json& type = format["type"];
  if (format.is_null() || type == Json("text")) return {};
  const Json& schema = format["json_schema"]["schema"].is_null() ? format["schema"] : format["json_schema"]["schema"];
  if (type == Json("json_object") && schema.is_null()) return Json::Object{{"type", "object"}};
  if ((type == Json("json_object") || type == Json("json_schema")) && !schema.is_null()) return schema;
  fail(ErrorKind::kInvalidParams,
       "response_format must have the type text, json_object, or json_schema with the schema in json_schema.schema");
}

void add_format(Json& params, Fields& fields) {
  Json schema = schema_from(fields.take("response_format"));
  if (!schema.is_null() && !fields["json_schema"].is_null())
    fail(ErrorKind::kInvalidParams, "give response_format or json_schema, not both");
  set_given(params, "json_schema", std::move(schema));
  if (fields["grammar"] == Json("")) fields.take("grammar");
  fields.pass(params, {"grammar", "json_schema"});
}

Json max_tokens_from(const Incoming& incoming, Fields& fields, std::optional<std::int64_t> usual) {
  const Json given = fields.take_any({"max_completion_tokens", "max_tokens", "n_predict"});
  const std::int64_t most = incoming.fixed != nullptr ? incoming.fixed->most_tokens.value_or(INT32_MAX) : INT32_MAX;
  if (given.is_null()) return incoming.fixed != nullptr ? most : usual.value_or(most);
  return is_negative(given) || (given.is_number() && given.as_number() > static_cast<double>(most)) ? most : given;
}

void refuse_missing_features(Fields& fields) {
  for (const char* name : {"typical_p", "typ_p", "tfs_z"}) fields.refuse_unless(name, 1);
  for (const char* name : {"mirostat", "dynatemp_range", "xtc_probability", "dry_multiplier"})
    fields.refuse_unless(name, 0);
  for (const char* name : {"lora", "image_data"}) fields.refuse_unless(name, Json::Array());
  fields.refuse_unless("system_prompt", "");
  // These only tune the above, choose a slot, or serve a provider's accounts.
  fields.drop({"mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "dry_base", "dry_allowed_length",
               "dry_penalty_last_n", "dry_sequence_breakers", "id_slot", "slot_id", "n_keep", "user", "metadata",
               "store", "service_tier", "prompt_cache_key", "safety_identifier"});
}

// Clients send a reply back as they got it, with members of their own.
Json message_from(const Json& given) {
  if (!given.is_object()) return given;
  for (const char* name : {"function_call", "audio"}) {
    if (!given[name].is_null())
      fail(ErrorKind::kInvalidParams, "a message's {} is not supported; use tool_calls or text", name);
  }
  Json message = Json::Object{};
  for (const char* key : {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning", "reasoning_content"})
    set_given(message, key, given[key]);
  if (message["role"] == Json("assistant") && message["content"].is_null()) message.set("content", "");
  return message;
}

Json plain_prompt(const Json& given) {
  if (!given.is_object()) return given;
  const Json& media = given["multimodal_data"];
  if (given["prompt_string"].is_string() && (media.is_null() || media == Json(Json::Array())))
    return given["prompt_string"];
  const auto is_text = [](const Json& part) { return part["type"] == Json("text") && part["text"].is_string(); };
  const Json::Array& parts = list_in(given["content"]);
  if (parts.empty() || !std::ranges::all_of(parts, is_text))
    fail(ErrorKind::kInvalidParams, "an object as a prompt needs prompt_string, or content; send only text in either");
  std::string text;
  for (const Json& part : parts) text += part["text"].as_string();
  return text;
}

}  // namespace

Json plain_prompts(const Json& given) {
  if (!given.is_array()) return plain_prompt(given);
  Json::Array prompts;
  for (const Json& each : given.as_array()) prompts.push_back(plain_prompt(each));
  return prompts;
}

Json generation_params(const Incoming& incoming, Fields& fields, std::optional<std::int64_t> usual_tokens) {
  Json params = incoming.params_with_model(fields.take("model"));
  set_given(params, "repeat_penalty", fields.take("repetition_penalty"));
  if (incoming.fixed != nullptr) {
    if (!params["repeat_penalty"].is_null()) fields.fill_in({{"repeat_penalty", params["repeat_penalty"]}});
    fields.fill_in(incoming.fixed->defaults);
    if (incoming.fixed->context) params.set("context", *incoming.fixed->context);
    if (incoming.fixed->threads) params.set("threads", *incoming.fixed->threads);
  }
  refuse_missing_features(fields);
  fields.pass(params, {"top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty", "ignore_eos",
                       "truncate", "priority", "exact", "require_gpu", "speculate"});
  params.set("stream", fields.flag("stream"));
  params.set("max_tokens", max_tokens_from(incoming, fields, usual_tokens));
  set_given(params, "temperature", if_negative(fields.take("temperature"), 0));
  set_given(params, "top_k", if_negative(fields.take("top_k"), 0));
  set_given(params, "repeat_last_n", if_negative(fields.take("repeat_last_n"), INT32_MAX));
  set_given(params, "seed", seed_from(fields.take("seed")));
  set_given(params, "stop", stops_from(fields.take("stop")));
  set_given(params, "logit_bias", logit_bias_from(fields.take("logit_bias")));
  set_given(params, "n", fields.take_any({"n", "n_cmpl"}));
  set_given(params, "cache", fields.take("cache_prompt"));
  set_given(params, "penalize_newline", fields.take("penalize_nl"));
  add_format(params, fields);
  return params;
}

// Programs apply templates of their own to these prompts, and so spell control tokens in them.
std::vector<SocketCall> calls_for_prompts(Fields& fields, Json params) {
  const Json prompt = plain_prompts(fields.take("prompt"));
  if (prompt.is_null())
    fail(ErrorKind::kInvalidParams, "prompt is missing; give a string, token ids, or a list of either");
  if (params["suffix"].is_null()) params.set("parse_special", fields.flag("parse_special", true));
  const bool is_several = !list_in(prompt).empty() && std::ranges::none_of(prompt.as_array(), &Json::is_number);
  const std::span<const Json> prompts = is_several ? std::span(prompt.as_array()) : std::span(&prompt, 1);
  if (prompts.size() > kMaxPrompts)
    fail(ErrorKind::kTooLarge, "there are {} prompts, and the limit is {}; send fewer", prompts.size(), kMaxPrompts);
  if (prompts.size() > 1 && prompts.size() * params.dump().size() > kMaxLineBytes)
    fail(ErrorKind::kTooLarge, "the other fields are too long to go with each prompt; send one prompt at a time");
  std::vector<SocketCall> calls;
  for (const Json& each : prompts) calls.emplace_back(SocketCall{"generate", params}).params.set("prompt", each);
  return calls;
}

void add_conversation(Json& params, Fields& fields) {
  const Json given = fields.take("messages");
  if (!given.is_array()) fail(ErrorKind::kInvalidParams, "messages must be a list, not {}", given.type_name());
  Json::Array messages;
  for (const Json& message : given.as_array()) messages.push_back(message_from(message));
  params.set("messages", std::move(messages));
  fields.pass(params, {"tools", "enable_thinking", "reasoning_effort"});
  set_given(params, "template_variables", fields.take("chat_template_kwargs"));
}

std::size_t completion_index(std::size_t call, const Json& delta, const Json& params) {
  if (delta["index"].is_null()) return call;
  return call * static_cast<std::size_t>(params["n"].as_number()) + delta["index"].as_integer();
}

// The first token comes with the prompt, and so is not in the decoding's time.
Json timings_of(const Json& result) {
  const std::int64_t cached = result["usage"]["cached_tokens"].as_integer();
  const auto completions = static_cast<std::int64_t>(std::max<std::size_t>(1, list_in(result["choices"]).size()));
  Json timings = Json::Object{{"cache_n", cached}};
  const auto add = [&](const std::string& stage, std::int64_t tokens, std::int64_t untimed, const Json& time) {
    const auto timed = static_cast<double>(tokens - untimed);
    const bool is_known = timed > 0 && time.as_number() > 0;
    timings.set(stage + "_n", tokens).set(stage + "_ms", time);
    timings.set(stage + "_per_token_ms", is_known ? time.as_number() / timed : 0);
    timings.set(stage + "_per_second", is_known ? 1000 * timed / time.as_number() : 0);
  };
  add("prompt", result["usage"]["prompt_tokens"].as_integer() - cached, 0, result["timings"]["prompt_ms"]);
  add("predicted", result["usage"]["completion_tokens"].as_integer(), completions, result["timings"]["decode_ms"]);
  if (const Json& drafted = result["timings"]["drafted_tokens"]; !drafted.is_null())
    timings.set("draft_n", drafted).set("draft_n_accepted", result["timings"]["accepted_tokens"]);
  return timings;
}

}  // namespace powerinfer::gateway
