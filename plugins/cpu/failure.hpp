#pragma once

#include <powerinfer_backend.h>

#include <stdexcept>
#include <string>

namespace powerinfer::cpu {

// Becomes a status and a message at the C interface.
struct Failure : std::runtime_error {
  Failure(pi_status failure_status, const std::string& message) : std::runtime_error(message), status(failure_status) {}
  pi_status status;
};

}  // namespace powerinfer::cpu
