// /v1/chat/completions and /v1/completions.
#include <ctime>
#include <map>
#include <memory>
#include <random>

#include "gateway/generation_params.hpp"
#include "gateway/reasoning.hpp"
#include "gateway/routes.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::gateway {
namespace {

std::string unique_id(std::string_view prefix) {
  thread_local std::mt19937_64 random(std::random_device{}());
  return fmt::format("{}-{:016x}", prefix, random());
}

Json chat_logprob(const Json& entry) {
  return Json::Object{{"token", entry["text"]}, {"logprob", entry["logprob"]}, {"bytes", entry["bytes"]}};
}

Json chat_logprobs(const Json& entries) {
  if (entries.is_null()) return {};
  Json::Array content;
  for (const Json& entry : entries.as_array()) {
    Json::Array top;
    for (const Json& other : entry["top"].as_array()) top.push_back(chat_logprob(other));
    content.emplace_back(chat_logprob(entry)).set("top_logprobs", std::move(top));
  }
  return Json().set("content", std::move(content));
}

// `offset` counts the characters before these tokens.
Json text_logprobs(const Json& entries, std::int64_t& offset) {
  if (entries.is_null()) return {};
  Json::Array tokens, logprobs, tops, offsets;
  for (const Json& entry : entries.as_array()) {
    tokens.push_back(entry["text"]);
    logprobs.push_back(entry["logprob"]);
    Json& top = tops.emplace_back(Json::Object{});
    for (const Json& other : entry["top"].as_array()) {
      if (top.find(other["text"].as_string()) == nullptr) top.set(other["text"].as_string(), other["logprob"]);
    }
    offsets.emplace_back(offset);
    for (const Json& byte : entry["bytes"].as_array())
      offset += is_continuation(static_cast<char>(byte.as_integer())) ? 0 : 1;
  }
  return Json::Object{
      {"tokens", tokens}, {"token_logprobs", logprobs}, {"top_logprobs", tops}, {"text_offset", offsets}};
}

// A whole call, or a delta of one.
Json::Array tool_calls_from(const Json& calls) {
  Json::Array result;
  for (const Json& call : calls.as_array()) {
    Json function;
    set_given(function, "name", call["name"]);
    Json& each = result.emplace_back();
    set_given(each, "index", call["index"]);
    if (!call["id"].is_null()) each.set("id", call["id"]).set("type", "function");
    each.set("function", function.set("arguments", call["arguments"]));
  }
  return result;
}

// One response, of chat or of text, whole or in chunks.
class Completions {
 public:
  Completions(const Incoming& incoming, Fields& fields, const std::vector<SocketCall>& calls, bool is_chat)
      : incoming_(incoming), is_chat_(is_chat), id_(unique_id(is_chat ? "chatcmpl" : "cmpl")) {
    for (const char* key : {"model", "n", "stream"}) params_.set(key, calls[0].params[key]);
    reports_usage_ = fields.take("stream_options")["include_usage"] == Json(true);
    if (is_chat) reasoning_.emplace(fields);
    const bool echoes = !is_chat && fields.flag("echo");
    for (const SocketCall& call : calls) {
      const Json& prompt = call.params["prompt"];
      if (echoes && (!prompt.is_string() || !call.params["logprobs"].is_null()))
        fail(ErrorKind::kInvalidParams,
             "echo goes only with a prompt of text, and without logprobs; the socket has score");
      echoed_.push_back(echoes ? prompt.as_string() : "");
    }
    warnings_ = fields.warnings();
  }

  std::string relay(std::size_t call, const Json& delta) {
    const std::size_t index = completion_index(call, delta, params_);
    std::string events = opening(call, index);
    const auto lacks = [&](const char* key) { return delta[key].is_null(); };
    if (delta["text"] == Json("") && lacks("reasoning") && lacks("tool_calls") && lacks("logprobs")) return events;
    return events + event_of(envelope({}, Json::Array(1, choice(index, delta, delta["text"].as_string()))).dump());
  }

  std::string finish(const Json::Array& results) {
    const std::vector<const Json*> completions = completions_in(results);
    std::string events;
    Json::Array choices;
    for (std::size_t index = 0; index < completions.size(); ++index) {
      const Json& completion = *completions[index];
      const std::size_t call = index * results.size() / completions.size();
      if (!streams()) {
        choices.push_back(choice(index, completion, echoed_[call] + completion["text"].as_string()));
        continue;
      }
      const Json end = Json::Object{{"finish_reason", completion["finish_reason"]},
                                    {"still_thinking", completion["still_thinking"]}};
      Json chunk = envelope(results[0], Json::Array(1, choice(index, end, "")));
      if (index + 1 == completions.size()) add_report(chunk, results);
      events += opening(call, index) + event_of(chunk.dump());
    }
    Json whole = envelope(results[0], std::move(choices)).set("usage", usage(results));
    add_report(whole, results);
    if (!streams()) return whole.dump();
    return events + (reports_usage_ ? event_of(whole.dump()) : "") + event_of("[DONE]");
  }

  bool streams() const { return params_["stream"].as_bool(); }

 private:
  Json envelope(const Json& result, Json::Array choices) const {
    const char* const object = !is_chat_ ? "text_completion" : streams() ? "chat.completion.chunk" : "chat.completion";
    Json response = Json::Object{{"id", id_},
                                 {"object", object},
                                 {"created", created_},
                                 {"model", incoming_.model_name(params_, result)},
                                 {"system_fingerprint", "powerinfer-" POWERINFER_VERSION}};
    response.set("choices", std::move(choices));
    if (streams() && reports_usage_) response.set("usage", Json());
    return response;
  }

  // A completion's first chunk.
  std::string opening(std::size_t call, std::size_t index) {
    if (!offsets_.try_emplace(index).second || (!is_chat_ && echoed_[call].empty())) return "";
    Json first = choice(index, {}, echoed_[call]);
    if (is_chat_) first.set("delta", Json::Object{{"role", "assistant"}, {"content", ""}});
    return event_of(envelope({}, Json::Array(1, first)).dump());
  }

  Json choice(std::size_t index, const Json& part, const std::string& text) {
    Json result = Json::Object{{"index", index}};
    if (is_chat_) {
      const bool has_calls = !part["tool_calls"].is_null();
      Json message = Json::Object{};
      if (!streams()) message.set("role", "assistant").set("content", has_calls ? Json() : "").set("refusal", Json());
      reasoning_->fill(message, index, part);
      if (has_calls) message.set("tool_calls", tool_calls_from(part["tool_calls"]));
      result.set(streams() ? "delta" : "message", std::move(message)).set("logprobs", chat_logprobs(part["logprobs"]));
    } else {
      result.set("text", text).set("logprobs", text_logprobs(part["logprobs"], offsets_[index]));
    }
    return result.set("finish_reason", part["finish_reason"]);
  }

  static Json usage(const Json::Array& results) {
    const std::int64_t prompt = total_usage(results, "prompt_tokens");
    const std::int64_t completion = total_usage(results, "completion_tokens");
    return Json::Object{
        {"prompt_tokens", prompt},
        {"completion_tokens", completion},
        {"total_tokens", prompt + completion},
        {"prompt_tokens_details", Json::Object{{"cached_tokens", total_usage(results, "cached_tokens")}}},
        {"completion_tokens_details", Json::Object{{"reasoning_tokens", total_usage(results, "reasoning_tokens")}}}};
  }

  void add_report(Json& response, const Json::Array& results) const {
    response.set("timings", timings_of(results[0]));
    add_warnings(response, warnings_, results);
  }

  Incoming incoming_;
  bool is_chat_;
  std::string id_;
  std::int64_t created_ = std::time(nullptr);
  Json params_;
  std::optional<ReasoningLayout> reasoning_;  // for chat
  bool reports_usage_ = false;
  std::vector<std::string> echoed_;  // for each call
  Json::Array warnings_;
  std::map<std::size_t, std::int64_t> offsets_;  // of the completions that have begun
};

Translation openai_translation(const Incoming& incoming, Fields& fields, std::vector<SocketCall> calls, bool is_chat) {
  const auto response = std::make_shared<Completions>(incoming, fields, calls, is_chat);
  Translation translation{std::move(calls)};
  translation.finish = [response](Json::Array& results) { return response->finish(results); };
  if (response->streams())
    translation.relay = [response](std::size_t call, const Json& delta) { return response->relay(call, delta); };
  return translation;
}

}  // namespace

Translation routes::chat_completions(const Incoming& incoming) {
  Fields fields(incoming.request.body);
  Json params = generation_params(incoming, fields);
  add_conversation(params, fields);
  fields.pass(params, {"tool_choice", "parallel_tool_calls"});
  for (const char* name : {"functions", "function_call", "audio", "web_search_options"}) fields.refuse_unless(name, {});
  fields.refuse_unless("modalities", Json::Array(1, "text"));
  if (fields.flag("logprobs")) {
    set_given(params.set("logprobs", 0), "logprobs", fields.take("top_logprobs"));
  } else if (const Json top = fields.take("top_logprobs"); !top.is_null() && top != Json(0)) {
    fail(ErrorKind::kInvalidParams, "top_logprobs goes with logprobs; set that to true");
  }
  std::vector<SocketCall> calls;
  calls.push_back({"generate", std::move(params)});
  return openai_translation(incoming, fields, std::move(calls), true);
}

Translation routes::text_completions(const Incoming& incoming) {
  constexpr std::int64_t kUsualTokens = 16;
  Fields fields(incoming.request.body);
  Json params = generation_params(incoming, fields, kUsualTokens);
  if (fields["suffix"] == Json("")) fields.take("suffix");
  if (fields["logprobs"] == Json(false)) fields.take("logprobs");
  fields.pass(params, {"suffix", "logprobs"});
  fields.refuse_unless("best_of", params["n"].is_null() ? Json(1) : params["n"]);
  return openai_translation(incoming, fields, calls_for_prompts(fields, std::move(params)), false);
}

}  // namespace powerinfer::gateway
