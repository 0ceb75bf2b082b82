#include "client/conversation.hpp"

#include <fstream>
#include <sstream>

#include "client/console.hpp"
#include "client/state.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client {
namespace {

constexpr std::string_view kConversationFile = "conversation.json";
constexpr int kConversationVersion = 1;

Json::Array turns_as_json(const Conversation& conversation) {
  Json::Array turns;
  for (const auto& turn : conversation.turns) {
    turns.emplace_back(Json::Object{{"role", turn.role}, {"content", turn.content}});
    if (!turn.reasoning.empty()) turns.back().set("reasoning", turn.reasoning);
  }
  return turns;
}

Conversation parse_conversation(std::string_view text) {
  const Json saved = Json::parse(text);
  if (const auto version = saved["version"].as_integer(); version != kConversationVersion) {
    fail(ErrorKind::kParseError, "it has version {}, and this pi reads version {}", version, kConversationVersion);
  }
  Conversation conversation{saved["model"].as_string(), saved["system"].as_string(), saved["raw"].as_bool()};
  for (const Json& turn : saved["turns"].as_array()) {
    conversation.turns.push_back({turn["role"].as_string(), turn["content"].as_string(), reasoning_in(turn)});
  }
  return conversation;
}

Conversation last_conversation() {
  const std::string path = (user_state_folder() / kConversationFile).string();
  const std::ifstream file(path, std::ios::binary);
  if (!file && errno == ENOENT) fail(ErrorKind::kInvalidParams, "there is no exchange to continue; leave out -c");
  if (!file) fail(ErrorKind::kStorageFailed, "cannot read {}: {}", path, errno_text());
  std::ostringstream text;
  text << file.rdbuf();
  try {
    return parse_conversation(text.str());
  } catch (const Error& error) {
    fail(error.kind(), "cannot continue from {}: {}; leave out -c to begin anew", path, error.what());
  }
}

}  // namespace

Conversation begin_conversation(const Options& options) {
  Conversation conversation = options.resume ? last_conversation() : Conversation{.raw = options.raw};
  if (options.raw && !conversation.raw) throw UsageError("the last exchange was not raw; leave out --raw or -c");
  if (!options.model.empty()) conversation.model = resolve_model(options.model);
  if (options.system) conversation.system = *options.system;
  return conversation;
}

Json generate_params(const Conversation& conversation, const Options& options) {
  Json params = options.params;
  if (!conversation.model.empty()) params.set("model", conversation.model);
  params.set("stream", !options.json);
  if (conversation.raw) {
    std::string text;
    for (const auto& turn : conversation.turns) text += turn.content;
    params.set("prompt", std::move(text));
    return params;
  }
  Json::Array messages = turns_as_json(conversation);
  if (!conversation.system.empty()) {
    messages.emplace(messages.begin(), Json::Object{{"role", "system"}, {"content", conversation.system}});
  }
  params.set("messages", std::move(messages));
  return params;
}

std::string reasoning_in(const Json& reply) {
  return reply["reasoning"].is_null() ? "" : reply["reasoning"].as_string();
}

void show_delta(const Json& delta, const Options& options, Conversation::Turn& reply) {
  const std::string reasoning = reasoning_in(delta);
  if (!reasoning.empty() && !options.hide_thinking) report_thinking(reasoning);
  // A status would overwrite the last line of an answer.
  if (!reasoning.empty() && options.hide_thinking && reply.reasoning.empty() && reply.content.empty())
    show_status("thinking...");
  reply.reasoning += reasoning;
  reply.content += delta["text"].as_string();
  print(delta["text"].as_string());
}

void remember(const Conversation& conversation) {
  const Json saved = Json::Object{{"version", kConversationVersion},
                                  {"model", conversation.model},
                                  {"system", conversation.system},
                                  {"raw", conversation.raw},
                                  {"turns", turns_as_json(conversation)}};
  try {
    replace_state_file(kConversationFile, saved.dump() + '\n');
  } catch (const Error& error) {
    note(fmt::format("warning: -c cannot continue this exchange: {}", error.what()));
  }
}

}  // namespace powerinfer::client
