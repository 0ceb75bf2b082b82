#include "gateway/reasoning.hpp"

namespace powerinfer::gateway {

ReasoningLayout::ReasoningLayout(Fields& fields) {
  const std::string format = fields.text("reasoning_format");
  in_own_field_ = format != "none";
  in_content_ = format == "none" || format == "deepseek-legacy";
  if (!in_content_ && !format.empty() && format != "auto" && format != "deepseek") {
    fail(ErrorKind::kInvalidParams, "reasoning_format must be auto, deepseek, deepseek-legacy or none, not '{:.80}'",
         format);
  }
}

void ReasoningLayout::fill(Json& message, std::size_t completion, const Json& part) {
  const Json& reasoning = part["reasoning"];
  const std::string text = part["text"].is_null() ? "" : part["text"].as_string();
  std::string content;
  if (in_content_ && !reasoning.is_null())
    content = (open_.insert(completion).second ? "<think>\n" : "") + reasoning.as_string();
  const bool has_ended = !part["finish_reason"].is_null() && part["still_thinking"].is_null();
  if ((!text.empty() || !part["tool_calls"].is_null() || has_ended) && open_.erase(completion) != 0)
    content += "\n</think>\n\n";
  content += text;
  if (!content.empty()) message.set("content", std::move(content));
  if (in_own_field_) set_given(message, "reasoning_content", reasoning);
}

}  // namespace powerinfer::gateway
