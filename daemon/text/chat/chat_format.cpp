#include "daemon/text/chat/chat_format.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "daemon/text/chat/jinja/characters.hpp"
#include "daemon/text/chat/jinja/template.hpp"
#include "daemon/text/chat/messages.hpp"
#include "daemon/text/keys.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {
namespace {

using Conversation = Json::Array;

// Templates build control tokens from these, as in '<|' + role + '|>'. Any other role is the user's text.
constexpr std::string_view kTrustedRoles[] = {"system", "developer", "user",    "assistant",  "model",
                                              "tool",   "function",  "ipython", "observation"};

// The content of message i has the origin i + 1, and the rest of a request this one.
constexpr jinja::Origin kFromRequest = std::numeric_limits<jinja::Origin>::max();
static_assert(ChatFormat::kMaxMessages < kFromRequest);

std::optional<Token> token_named_by(const Metadata& metadata, std::string_view key, const Tokenizer& tokenizer) {
  const std::int64_t id = metadata.integer(key).value_or(-1);
  if (id < 0 || id >= static_cast<std::int64_t>(tokenizer.size())) return std::nullopt;
  return static_cast<Token>(id);
}

// What transformers gives a template besides the messages. A token that the vocabulary lacks stays undefined.
jinja::Entries fixed_variables(const Metadata& metadata, const Tokenizer& tokenizer) {
  using jinja::Value;
  jinja::Entries variables{{Value::string("add_generation_prompt"), Value::boolean(true)},
                           {Value::string("documents"), Value::none()}};
  const auto add_token = [&](std::string_view name, std::optional<Token> token) {
    if (token)
      variables.push_back({Value::string(name), Value::string(replace_invalid_utf8(tokenizer.spelling(*token)))});
  };
  add_token("bos_token", tokenizer.bos());
  add_token("eos_token", tokenizer.eos());
  add_token("unk_token", token_named_by(metadata, tokenizing::kUnknownKey, tokenizer));
  add_token("pad_token", token_named_by(metadata, tokenizing::kPaddingKey, tokenizer));
  return variables;
}

jinja::Value untrusted_value(const Json& json) {
  using jinja::Value;
  if (json.is_null() || json.is_bool()) return json.is_null() ? Value::none() : Value::boolean(json.as_bool());
  if (json.is_number()) return json.is_integer() ? Value::integer(json.as_integer()) : Value::real(json.as_number());
  if (json.is_string()) return Value::string(json.as_string(), kFromRequest);
  if (json.is_array()) {
    jinja::Items items;
    for (const Json& item : json.as_array()) items.push_back(untrusted_value(item));
    return Value::sequence(jinja::Kind::kList, std::move(items));
  }
  jinja::Entries entries;
  std::set<std::string_view> keys;
  for (const auto& [key, value] : json.as_object()) {
    if (keys.insert(key).second) entries.push_back({Value::string(key, kFromRequest), untrusted_value(value)});
  }
  return Value::dict(std::move(entries));
}

jinja::Value messages_variable(const Conversation& conversation, bool knows_developer) {
  using jinja::Value;
  jinja::Items items;
  for (const Json& message : conversation) {
    jinja::Entries entries;
    for (const auto& [key, value] : message.as_object()) {
      Value& entry = entries.emplace_back(jinja::Entry{Value::string(key), {}}).value;
      if (key == "content") {
        entry = Value::string(value.as_string(), static_cast<jinja::Origin>(items.size() + 1));
      } else if (key == "role" && std::ranges::count(kTrustedRoles, value.as_string()) != 0) {
        entry = Value::string(value.as_string() == "developer" && !knows_developer ? "system" : value.as_string());
      } else {
        entry = untrusted_value(value);
      }
    }
    items.push_back(Value::dict(std::move(entries)));
  }
  return Value::sequence(jinja::Kind::kList, std::move(items));
}

void check_variables(const Json::Object& variables) {
  constexpr std::size_t kMost = 64;
  if (variables.size() > kMost) fail(ErrorKind::kTooLarge, "a template takes at most {} further variables", kMost);
  for (const auto& [name, value] : variables) {
    if (name == "messages" || name == "tools" || name.ends_with("_token"))
      fail(ErrorKind::kInvalidParams, "the template's variable {:.80} is not the request's to set; leave it out", name);
  }
}

[[noreturn]] void fail_in_template(ErrorKind kind, std::string_view cause) {
  if (kind == ErrorKind::kInvalidParams) fail(kind, "the model's chat template refuses these messages: {}", cause);
  if (kind == ErrorKind::kTooLarge)
    fail(kind, "the model's chat template passes a limit with these messages ({}); send fewer or shorter ones", cause);
  fail(
      ErrorKind::kUnsupportedModel,
      "the model's chat template cannot be used ({}); send a \"prompt\" in place of \"messages\", as pi ask --raw does",
      cause);
}

std::vector<TextPart> parts_by_trust(const jinja::Text& text) {
  std::vector<TextPart> parts;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const bool trusted = text.origin(begin) == jinja::kFromTemplate;
    while (end < text.size() && (text.origin(end) == jinja::kFromTemplate) == trusted) ++end;
    parts.push_back({text.view().substr(begin, end - begin), trusted});
  }
  return parts;
}

// Some GGUF files leave BOS out of their template and rely on the vocabulary's flag to add it.
void add_missing_bos(std::vector<Token>& tokens, const Tokenizer& tokenizer) {
  const std::optional<Token> bos = tokenizer.bos();
  if (!bos || !tokenizer.adds_bos()) return;
  // Where one token is both BOS and EOS, only the first position makes it a beginning.
  const auto end = bos == tokenizer.eos() && !tokens.empty() ? tokens.begin() + 1 : tokens.end();
  if (std::find(tokens.begin(), end, *bos) == end) tokens.insert(tokens.begin(), *bos);
}

std::vector<std::string> warnings_of_dropped_messages(const Conversation& conversation, const jinja::Text& text) {
  std::vector<char> shown(conversation.size() + 1);
  for (std::size_t at = 0; at < text.size(); ++at)
    if (text.origin(at) != kFromRequest) shown[text.origin(at)] = 1;
  std::vector<std::size_t> dropped;
  for (std::size_t i = 0; i < conversation.size(); ++i)
    if (shown[i + 1] == 0 && jinja::end_before_spaces(conversation[i]["content"].as_string()) > 0) dropped.push_back(i);
  if (dropped.empty()) return {};
  return {fmt::format("The model's chat template left out messages[{}], whose role is \"{}\"{}.", dropped[0],
                      jinja::excerpt(conversation[dropped[0]]["role"].as_string()),
                      dropped.size() > 1 ? fmt::format(", and {} more", dropped.size() - 1) : "")};
}

ChatPrompt plain_prompt(const Conversation& conversation, const Tokenizer& tokenizer) {
  ChatPrompt prompt;
  for (const Json& message : conversation) {
    if (&message != conversation.data()) prompt.text += "\n\n";
    prompt.text += message["content"].as_string();
  }
  prompt.tokens = tokenizer.encode(prompt.text);
  prompt.warnings.emplace_back("The model has no chat template, so it continues the messages as plain text.");
  return prompt;
}

}  // namespace

struct ChatFormat::Parsed {
  jinja::Template source;
  jinja::Entries variables;
  bool knows_developer;  // the role, which is OpenAI's later name for `system`

  jinja::Text render(const Conversation& conversation, const Json::Array& tools, const Json::Object& further) const {
    using jinja::Value;
    try {
      jinja::Entries all = variables;
      for (const auto& [name, value] : further) {
        std::erase_if(all, [&key = name](const jinja::Entry& entry) { return entry.key.view() == key; });
        all.push_back({Value::string(name), untrusted_value(value)});
      }
      all.push_back({Value::string("tools"), tools.empty() ? Value::none() : untrusted_value(tools)});
      all.push_back({Value::string("messages"), messages_variable(conversation, knows_developer)});
      return source.render(all);
    } catch (const Error& error) {
      fail_in_template(error.kind(), error.what());
    }
  }
};

ChatFormat::ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  try {
    const std::string source = metadata.string(tokenizing::kChatTemplateKey).value_or("");
    if (source.empty()) return;
    thinking_ = ThinkingFormat(source, tokenizer);
    template_ = std::make_shared<Parsed>(Parsed{jinja::Template(source), fixed_variables(metadata, tokenizer),
                                                source.find("developer") != std::string::npos});
  } catch (const Error& error) {
    template_fault_ = error.what();
  }
}

ChatPrompt ChatFormat::prompt(const Json& messages, const Json::Array& tools, const Json::Object& variables) const {
  Conversation conversation = read_messages(messages);
  check_variables(variables);
  if (template_fault_) fail_in_template(ErrorKind::kUnsupportedModel, *template_fault_);
  std::vector<std::string> warnings;
  thinking_.adapt_messages(conversation, warnings);
  const Json::Object adapted = thinking_.adapt_variables(variables, warnings);
  const auto has_calls = [](const Json& message) { return !message["tool_calls"].is_null(); };
  ChatPrompt prompt = tools.empty() && std::ranges::none_of(conversation, has_calls)
                          ? rendered(conversation, tools, adapted)
                          : with_tools(std::move(conversation), thinking_.adapt_tools(tools), adapted);
  prompt.warnings.insert(prompt.warnings.end(), warnings.begin(), warnings.end());
  return prompt;
}

ChatPrompt ChatFormat::with_tools(Conversation conversation, const Json::Array& tools,
                                  const Json::Object& variables) const {
  const std::optional<ToolSyntax> syntax = tool_syntax_of([&](const Conversation& trial, const Json::Array& offered) {
    return template_ != nullptr ? std::string(template_->render(trial, offered, {}).view()) : "";
  });
  if (!syntax || (syntax == ToolSyntax::kChannel && !thinking_.has_channels())) {
    ChatPrompt prompt = rendered(with_tools_as_text(conversation, tools), {}, variables);
    prompt.warnings.emplace_back(
        "The model's chat template has no tool calls in a format that is known here, so the tools are described to it "
        "in the messages. It may use them poorly.");
    return prompt;
  }
  if (syntax == ToolSyntax::kListed || syntax == ToolSyntax::kNamed) shorten_call_ids(conversation);
  ChatPrompt prompt = rendered(conversation, tools, variables);
  prompt.tool_syntax = *syntax;
  return prompt;
}

ChatPrompt ChatFormat::rendered(const Conversation& conversation, const Json::Array& tools,
                                const Json::Object& variables) const {
  if (template_ == nullptr) return plain_prompt(conversation, tokenizer_);
  const jinja::Text text = template_->render(conversation, tools, variables);
  if (text.empty()) fail_in_template(ErrorKind::kInvalidParams, "it makes an empty prompt of them");
  const std::vector<TextPart> parts = parts_by_trust(text);
  ChatPrompt prompt{std::string(text.view()), tokenizer_.encode_parts(parts, true, thinking_.tag_tokens()),
                    warnings_of_dropped_messages(conversation, text)};
  prompt.thinking = thinking_.reader_after(parts.back().parse_special ? parts.back().text : "");
  add_missing_bos(prompt.tokens, tokenizer_);
  return prompt;
}

}  // namespace powerinfer
