#include "daemon/prepare/hub.hpp"

#include <algorithm>
#include <charconv>

#include "daemon/prepare/job_steps.hpp"
#include "protocol/error.hpp"
#include "protocol/json.hpp"
#include "protocol/locations.hpp"

namespace powerinfer {
namespace {

constexpr std::size_t kMaxListingBytes = 16 << 20;
constexpr int kMaxListingPages = 100;
constexpr std::int64_t kMaxHubFileBytes = std::int64_t{1} << 46;
constexpr std::chrono::seconds kLongestPause{60};

std::chrono::seconds leading_seconds(std::string_view text) {
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds);
}

WebAddress parse_endpoint(const std::string& typed) {
  auto address = WebAddress::parse(typed.empty() ? "https://huggingface.co" : typed);
  if (!address || typed.find_first_of(std::string_view("?#\0", 3)) != std::string::npos) {
    fail(ErrorKind::kInvalidParams,
         "the endpoint must be an address such as https://huggingface.co; check HF_ENDPOINT");
  }
  while (address->url.ends_with('/')) address->url.pop_back();
  return *address;
}

std::chrono::milliseconds patience_for(const RetryPolicy& retry) {
  const auto configured = leading_seconds(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or(""));
  return std::max<std::chrono::milliseconds>(retry.patience, configured);
}

std::string hex_or_empty(const Json& value, std::size_t digits) {
  const std::string text = value.is_string() ? ascii_lower(value.as_string()) : "";
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos ? text : "";
}

void add_listed_files(const Json& page, std::vector<HubFile>& files) {
  for (const Json& entry : page.as_array()) {
    if (entry["type"].as_string() != "file") continue;
    const Json& large = entry["lfs"];
    const std::int64_t size = (large["size"].is_null() ? entry : large)["size"].as_integer();
    const std::string& path = entry["path"].as_string();
    if (size < 0 || size > kMaxHubFileBytes) fail(ErrorKind::kParseError, "a file has the size {}", size);
    if (!stays_below(path)) continue;
    files.push_back({path, static_cast<std::uint64_t>(size),
                     large.is_null() ? hex_or_empty(entry["oid"], 40) : hex_or_empty(large["oid"], 64)});
  }
}

// From a header such as: <https://...>; rel="prev", <https://...>; rel="next"
std::string next_page_link(const std::string& links) {
  const std::size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  const std::size_t open = relation == std::string::npos ? relation : links.rfind('<', relation);
  return open == std::string::npos ? "" : links.substr(open + 1, links.find('>', open) - open - 1);
}

// The hub's own explanation, made safe to print.
std::string hub_remark(const HttpReply& reply) {
  std::string remark = reply.header("x-error-message").substr(0, 300);
  std::erase_if(remark, [](unsigned char c) { return c < ' ' || c >= 0x7F; });
  return remark.empty() ? "" : ": " + remark;
}

}  // namespace

HubRepository::HubRepository(std::string name, const PullRequest& request, const JobControl& control)
    : name_(std::move(name)),
      endpoint_(parse_endpoint(request.endpoint)),
      has_token_(!request.token.empty()),
      retry_(request.retry),
      control_(control),
      http_(endpoint_.origin, request.token, patience_for(request.retry), control) {}

WebAddress HubRepository::address_of(const std::string& path) const { return {endpoint_.url + path, endpoint_.origin}; }

// A mirror may lack this route. The checksums then still keep us to the one revision that we listed.
void HubRepository::pin_revision() {
  const JsonReply info = get_listing(address_of("/api/models/" + name_ + "/revision/main"));
  if (info.reply.status != 200) return;
  if (std::string commit = hex_or_empty(Json::parse(info.body)["sha"], 40); !commit.empty()) revision_ = commit;
}

std::vector<HubFile> HubRepository::list_files() try {
  pin_revision();
  std::vector<HubFile> files;
  WebAddress address = address_of(fmt::format("/api/models/{}/tree/{}?recursive=true", name_, revision_));
  for (int pages = 0; pages < kMaxListingPages; ++pages) {
    const JsonReply page = get_listing(address);
    if (page.reply.status != 200) {
      fail(ErrorKind::kModelNotFound, "{} has no repository {} (HTTP 404); check its name", endpoint_.origin, name_);
    }
    add_listed_files(Json::parse(page.body), files);
    const std::string link = next_page_link(page.reply.header("link"));
    if (link.empty()) return files;
    const auto next = WebAddress::parse(link, address.url);
    if (!next) fail(ErrorKind::kParseError, "the link to the next page is malformed");
    // A mirror may pass on the links of the hub behind it, which this machine might not reach.
    const std::size_t route = next->url.find("/api/models/");
    address = route == std::string::npos ? *next : address_of(next->url.substr(route));
  }
  fail(ErrorKind::kDownloadFailed, "the list of {} has more than {} pages; download the model's file yourself", name_,
       kMaxListingPages);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kParseError && error.kind() != ErrorKind::kInvalidParams) throw;
  fail(ErrorKind::kDownloadFailed, "{} does not answer like a model hub ({}); check HF_ENDPOINT and any proxy",
       endpoint_.origin, error.what());
}

HubRepository::JsonReply HubRepository::get_listing(const WebAddress& address) {
  for (int failures = 1;; ++failures) {
    JsonReply page;
    page.reply = http_.get(address, 0, [&](const HttpReply& /*reply*/, std::string_view piece) {
      if (page.body.append(piece).size() > kMaxListingBytes) fail(ErrorKind::kParseError, "its reply is too long");
    });
    answered_ = answered_ || page.reply.status != 0;
    if (page.reply.status == 404 || (page.reply.status == 200 && page.reply.failure.empty())) return page;
    recover(page.reply, failures, "the list of files");
  }
}

HttpReply HubRepository::get_file(const HubFile& file, std::uint64_t offset, const HttpClient::BodySink& sink) {
  return http_.get(address_of(fmt::format("/{}/resolve/{}/{}", name_, revision_, percent_encode(file.path))), offset,
                   sink);
}

void HubRepository::recover(const HttpReply& reply, int failures, std::string_view what) {
  const int status = reply.status;
  const bool passing = status < 300 || status == 408 || status == 416 || status == 429 || status >= 500;
  const bool offline = reply.unreachable && !answered_;
  const std::chrono::seconds asked = leading_seconds(reply.header("retry-after"));
  if (!passing || offline || reply.untrusted || failures >= retry_.attempts || asked > kLongestPause) {
    give_up(reply, what);
  }
  const auto pause =
      failures == 0 ? std::chrono::milliseconds(0) : retry_.first_pause * (1 << std::min(failures - 1, 8));
  pause_job(control_, std::max<std::chrono::milliseconds>(pause, asked));
}

void HubRepository::give_up(const HttpReply& reply, std::string_view what) const {
  if (reply.untrusted) {
    fail(ErrorKind::kDownloadFailed, "cannot trust {} ({}); point SSL_CERT_FILE at the certificates of your network",
         reply.origin, reply.failure);
  }
  if (reply.unreachable) {
    fail(ErrorKind::kDownloadFailed,
         "cannot reach {} ({}); check the network, https_proxy and HF_ENDPOINT, and pull again", reply.origin,
         reply.failure);
  }
  const std::string cause = reply.status >= 300     ? fmt::format("HTTP {}{}", reply.status, hub_remark(reply))
                            : reply.failure.empty() ? "the reply was incomplete"
                                                    : reply.failure;
  std::string_view remedy = "pull again to carry on from here";
  if (reply.status == 401) {
    remedy = has_token_ ? "check the name, and that HF_TOKEN is valid and may read the repository"
                        : "check the name; if the repository is private or gated, set HF_TOKEN";
  } else if (reply.status == 403) {
    remedy =
        "if the repository is gated, accept its terms on the hub and set HF_TOKEN; if not, ask who runs the server";
  } else if (reply.status == 429) {
    remedy = "the hub limits requests, so wait or set HF_TOKEN, and pull again";
  }
  fail(ErrorKind::kDownloadFailed, "cannot get {} of {} from {} ({}); {}", what, name_, reply.origin, cause, remedy);
}

}  // namespace powerinfer
