#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/prepare/job.hpp"

namespace powerinfer {

// An http or https address.
struct WebAddress {
  std::string url;
  std::string origin;  // scheme, host and port: all of the address that a message may show

  // Nothing for any other text. A relative `reference` is taken from `base`.
  static std::optional<WebAddress> parse(const std::string& reference, const std::string& base = "");
};

// For use within the path of an address. Slashes stay.
std::string percent_encode(std::string_view text);

struct HttpReply {
  int status = 0;                              // 0 if no answer came
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string origin;                          // of the server that answered, or failed to
  std::string failure;                         // empty unless the transfer broke
  bool unreachable = false;                    // the failure was in finding or connecting to the server
  bool untrusted = false;                      // the failure was in checking its certificate

  std::string header(const std::string& name) const;
};

// Makes GET requests, following redirects. Only requests to the home origin carry the token.
class HttpClient {
 public:
  // Receives the body of a 2xx reply, in pieces. It may throw, which ends the transfer.
  using BodySink = std::function<void(const HttpReply&, std::string_view)>;

  HttpClient(std::string home_origin, const std::string& token, std::chrono::milliseconds patience,
             const JobControl& control);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Asks for the bytes from `offset` on. A server that is silent for longer than `patience` has failed.
  HttpReply get(WebAddress address, std::uint64_t offset, const BodySink& sink);

 private:
  HttpReply get_once(const WebAddress& address, std::uint64_t offset, const BodySink& sink);

  std::string home_origin_, token_;
  std::chrono::milliseconds patience_;
  const JobControl& control_;
  void* connections_;  // libcurl's multi handle, which keeps them open between requests
};

}  // namespace powerinfer
