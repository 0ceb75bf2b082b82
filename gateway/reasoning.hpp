#pragma once

#include <set>

#include "gateway/fields.hpp"

namespace powerinfer::gateway {

// Puts a model's thinking where the field `reasoning_format` asks for it.
class ReasoningLayout {
 public:
  explicit ReasoningLayout(Fields& fields);

  // Adds `content` and `reasoning_content` to a message, unless they are empty. `part` is a whole completion from the
  // socket, or its next delta, or its end: one with a `finish_reason`.
  void fill(Json& message, std::size_t completion, const Json& part);

 private:
  bool in_own_field_ = true;
  bool in_content_ = false;
  std::set<std::size_t> open_;  // the completions whose content has a block that is not yet closed
};

}  // namespace powerinfer::gateway
