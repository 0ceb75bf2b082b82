#include "daemon/text/chat/messages.hpp"

#include "daemon/text/chat/chat_format.hpp"
#include "daemon/text/chat/jinja/value.hpp"
#include "protocol/error.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {
namespace {

std::string_view message_field(const Json& message, std::size_t index, std::string_view key) {
  const Json* field = message.find(key);
  if (field == nullptr) fail(ErrorKind::kInvalidParams, "messages[{}] lacks \"{}\"", index, key);
  if (!field->is_string())
    fail(ErrorKind::kInvalidParams, "messages[{}].{} must be a string, not {}", index, key, field->type_name());
  const std::string& text = field->as_string();
  if (valid_utf8_prefix(text) < text.size())
    fail(ErrorKind::kInvalidParams, "messages[{}].{} is not UTF-8", index, key);
  return text;
}

ChatMessage read_chat_message(const Json& message, std::size_t index) {
  if (!message.is_object())
    fail(ErrorKind::kInvalidParams, "messages[{}] must be an object with \"role\" and \"content\", not {}", index,
         message.type_name());
  for (const auto& [key, value] : message.as_object())
    if (key != "role" && key != "content")
      fail(ErrorKind::kInvalidParams, "messages[{}] has the unknown key \"{}\"; a message has \"role\" and \"content\"",
           index, jinja::excerpt(replace_invalid_utf8(key)));
  const ChatMessage result{message_field(message, index, "role"), message_field(message, index, "content")};
  if (message.as_object().size() > 2) fail(ErrorKind::kInvalidParams, "messages[{}] has a key twice", index);
  if (result.role.empty())
    fail(ErrorKind::kInvalidParams, "messages[{}].role is empty; use \"system\", \"user\" or \"assistant\"", index);
  return result;
}

}  // namespace

std::vector<ChatMessage> read_messages(const Json& messages) {
  if (!messages.is_array()) fail(ErrorKind::kInvalidParams, "messages must be a list, not {}", messages.type_name());
  const Json::Array& list = messages.as_array();
  if (list.empty()) fail(ErrorKind::kInvalidParams, "messages is empty; give at least one");
  if (list.size() > ChatFormat::kMaxMessages)
    fail(ErrorKind::kTooLarge, "there are {} messages, and the limit is {}; leave out the oldest", list.size(),
         ChatFormat::kMaxMessages);
  std::vector<ChatMessage> result;
  result.reserve(list.size());
  for (const Json& message : list) result.push_back(read_chat_message(message, result.size()));
  return result;
}

}  // namespace powerinfer
