#include "gateway/access.hpp"

#include <algorithm>

#include "platform/crypto/crypto.hpp"
#include "platform/network.hpp"
#include "protocol/ascii.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::gateway {
namespace {

// One * in the pattern stands for anything.
bool fits_any(const std::vector<std::string>& patterns, std::string_view text) {
  return std::ranges::any_of(patterns, [&](std::string_view written) {
    const std::string pattern = ascii_lower(written.substr(0, written.size() - (written.ends_with('/') ? 1 : 0)));
    const std::size_t star = pattern.find('*');
    if (star == std::string::npos) return text == pattern;
    return text.size() + 1 >= pattern.size() && text.starts_with(pattern.substr(0, star)) &&
           text.ends_with(pattern.substr(star + 1));
  });
}

// No page can make an address or localhost its own.
bool is_nobodys_name(const std::string& host) {
  in6_addr address{};
  if (host.starts_with('[')) return inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1;
  return host == "localhost" || host.ends_with(".localhost") || inet_pton(AF_INET, host.c_str(), &address) == 1;
}

}  // namespace

void Access::check_page(const HttpRequest& request) const {
  if (request.origin && !fits_any(origins, ascii_lower(*request.origin))) {
    throw Refusal(403, "forbidden",
                  fmt::format("pages from {:.200} may not use this server; add that to http_origins", *request.origin));
  }
  if (request.is_from_a_page && !request.origin)
    throw Refusal(403, "forbidden", "a page may not link to this server; use fetch(), from one of http_origins");
  if (!request.host && !request.is_old_version) throw Refusal(400, "invalid_request", "the header Host is missing");
  if (!request.host || !keys.empty()) return;
  const std::string& given = *request.host;
  const std::string host = ascii_lower(given.substr(0, given.ends_with(']') ? given.size() : given.rfind(':')));
  if (is_nobodys_name(host) || fits_any(hosts, host)) return;
  throw Refusal(403, "forbidden",
                fmt::format("without a key, this server does not answer to the name {:.200}; use localhost, or add "
                            "the name to http_hosts",
                            host));
}

void Access::check_key(const HttpRequest& request, bool is_local) const {
  if (keys.empty() && is_local) return;
  if (keys.empty())
    throw Refusal(403, "forbidden", "this server is on a network, and has no key any more; set api_key");
  const auto is_given = [&](const std::string& key) { return platform::are_same_secret(key, request.key); };
  if (std::ranges::any_of(keys, is_given)) return;
  throw Refusal(401, "invalid_api_key",
                fmt::format("the API key is {}; send it as `Authorization: Bearer KEY`",
                            request.key.empty() ? "missing" : "wrong"));
}

std::vector<std::string> items_in(std::string_view text, std::string_view separators) {
  std::vector<std::string> items;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of(separators, start), text.size());
    const std::string_view item = without_blanks(text.substr(start, end - start));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

std::vector<std::string> keys_in(std::string_view file_text) {
  std::vector<std::string> keys = items_in(without_byte_order_mark(file_text), "\r\n");
  std::erase_if(keys, [](const std::string& line) { return line.starts_with('#'); });
  for (const std::string& key : keys) {
    if (std::ranges::any_of(key, [](unsigned char byte) { return byte < ' ' || byte > '~'; }))
      fail(ErrorKind::kInvalidParams, "a key in the file of API keys is not printable ASCII; save that as UTF-8");
  }
  return keys;
}

}  // namespace powerinfer::gateway
