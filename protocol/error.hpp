#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace powerinfer {

enum class ErrorKind {
  kParseError,
  kInvalidRequest,
  kUnknownMethod,
  kInvalidParams,
  kTooLarge,
  kModelNotFound,
  kBadModel,
  kUnsupportedModel,
  kContextOverflow,
  kOutOfMemory,
  kBusy,
  kForbidden,
  kDownloadFailed,
  kBackendFailed,
  kShuttingDown,
  kStorageFailed,
  kCancelled,
  kInternal,
};

// The name that clients see in `error.data.kind`.
std::string_view kind_name(ErrorKind kind);
int json_rpc_code(ErrorKind kind);

// Fails one request. The message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

inline Error cancellation() { return {ErrorKind::kCancelled, "the request was cancelled"}; }

// The exception being handled, as an Error. Call it only inside a catch block.
Error current_error();

// What errno means, in words.
std::string errno_text();

}  // namespace powerinfer
