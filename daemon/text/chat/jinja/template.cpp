#include "daemon/text/chat/jinja/template.hpp"

#include <algorithm>

#include "daemon/text/chat/jinja/parser.hpp"
#include "daemon/text/chat/jinja/renderer.hpp"
#include "daemon/text/chat/jinja/shadowing.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::jinja {

Template::Template(std::string_view source) {
  source = without_byte_order_mark(source);
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) refuse("it is longer than {} MiB", kMaxSourceBytes >> 20);
    if (const std::size_t valid = valid_utf8_prefix(source); valid < source.size()) {
      line += static_cast<int>(std::count(source.begin(), source.begin() + valid, '\n'));
      refuse("it is not UTF-8");
    }
    body_ = parse(source, line);
    hide_shadowed_variables(body_);
  } catch (const Error& error) {
    fail(error.kind(), "line {}: {}", line, error.what());
  }
}

Text Template::render(const Entries& variables, Limits limits) const {
  int line = 1;
  try {
    const Budget budget(limits);
    return Renderer(variables, line).render(body_);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInvalidParams) throw;
    fail(error.kind(), "line {}: {}", line, error.what());
  }
}

}  // namespace powerinfer::jinja
