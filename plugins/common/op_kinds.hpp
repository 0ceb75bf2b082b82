#pragma once

#include <powerinfer_backend.h>

namespace powerinfer {

inline bool is_network(const pi_op& op) { return op.kind == PI_FEED_FORWARD || op.kind == PI_EXPERTS; }
inline bool is_message(const pi_op& op) { return op.kind == PI_SEND || op.kind == PI_RECEIVE; }

}  // namespace powerinfer
