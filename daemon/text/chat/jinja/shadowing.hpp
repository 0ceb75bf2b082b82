#pragma once

#include "daemon/text/chat/jinja/syntax.hpp"

namespace powerinfer::jinja {

// Where a scope sets a name that neither it nor an outer scope mentioned, Jinja hides the caller's variable of that
// name from the scope's start, and so from the loops and macros that run before the `set`. This makes that explicit,
// by setting such names to undefined first.
void hide_shadowed_variables(Block& whole_template);

}  // namespace powerinfer::jinja
