#pragma once

#include <string_view>

#include "daemon/text/chat/jinja/syntax.hpp"

namespace powerinfer::jinja {

// A template in the part of Jinja that chat templates use, set up as transformers does. It either renders as Jinja
// would or fails: unsupported_model for its own faults and too_large past a limit, with a message that begins with
// the line.
class Template {
 public:
  explicit Template(std::string_view source);

  // Strings in `variables` must be UTF-8. raise_exception() throws invalid_params, with only the template's words.
  // Any number of threads may render at once.
  Text render(const Entries& variables, Limits limits = {}) const;

 private:
  Block body_;
};

}  // namespace powerinfer::jinja
