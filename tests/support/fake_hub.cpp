#include "tests/support/fake_hub.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "daemon/store/file_system.hpp"
#include "protocol/json.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::testing {
namespace {

constexpr std::size_t kHubPageSize = 3;

// The machine's own proxy could not reach this hub. Programs that a test starts inherit the setting.
[[maybe_unused]] const int kLoopbackSkipsProxies = setenv("no_proxy", "127.0.0.1", 1);

std::string hex_digest(const EVP_MD* kind, const std::string& bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &length, kind, nullptr);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex;
}

Json tree_entry(const std::string& path, const std::string& content) {
  const bool large = path.ends_with(".gguf") || path.ends_with(".safetensors") || path.ends_with(".pt");
  const std::string blob = large ? "a pointer to " + path : content;
  Json entry = Json::Object{{"type", "file"}, {"path", path}, {"size", content.size()}};
  entry.set("oid", hex_digest(EVP_sha1(), fmt::format("blob {}", blob.size()) + '\0' + blob));
  if (large) entry.set("lfs", Json::Object{{"oid", hex_digest(EVP_sha256(), content)}, {"size", content.size()}});
  return entry;
}

HubRequest parse_hub_request(const std::string& text) {
  std::istringstream lines(text);
  std::string method, target, line;
  lines >> method >> target;
  HubRequest request;
  for (std::size_t i = 0; i < target.size(); i += target[i] == '%' ? 3 : 1) {
    request.target += target[i] == '%' ? static_cast<char>(std::stoi(target.substr(i + 1, 2), nullptr, 16)) : target[i];
  }
  while (std::getline(lines, line)) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    request.headers[ascii_lower(line.substr(0, colon))] = line.substr(colon + 2, line.size() - colon - 3);
  }
  return request;
}

HubResponse ranged_response(const std::string& content, const std::string& range) {
  if (range.empty()) return {200, content};
  const std::size_t first = std::stoull(range.substr(range.find('=') + 1));
  if (first >= content.size()) return {416};
  const std::string sent = fmt::format("bytes {}-{}/{}", first, content.size() - 1, content.size());
  return {206, content.substr(first), {{"Content-Range", sent}}};
}

void send_to_client(const Descriptor& client, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) return;
    bytes.remove_prefix(sent);
  }
}

}  // namespace

FakeHub::FakeHub() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), 16) != 0 ||
      getsockname(listener_.get(), generic, &size) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  endpoint_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  acceptor_ = std::thread([this] { accept_clients(); });
}

FakeHub::~FakeHub() {
  stopping_ = true;
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
}

void FakeHub::add_file(const std::string& repository, const std::string& path, std::string content) {
  const std::lock_guard lock(mutex_);
  repositories_[repository][path] = std::move(content);
  ++revision_;
}

void FakeHub::add_folder(const std::string& repository, const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) add_file(repository, entry.path().lexically_relative(folder), read_file(entry));
  }
}

void FakeHub::require_token(std::string token) {
  const std::lock_guard lock(mutex_);
  token_ = std::move(token);
}

void FakeHub::set_hook(Hook hook) {
  const std::lock_guard lock(mutex_);
  hook_ = std::move(hook);
}

std::vector<HubRequest> FakeHub::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

std::vector<HubRequest> FakeHub::downloads(std::string_view ending) const {
  std::vector<HubRequest> found = requests();
  std::erase_if(found, [&](const HubRequest& each) { return !each.is_download() || !each.target.ends_with(ending); });
  return found;
}

bool FakeHub::wait_for_input(const Descriptor& socket) const {
  pollfd watched{socket.get(), POLLIN};
  while (!stopping_ && poll(&watched, 1, 20) <= 0) {
  }
  return !stopping_;
}

void FakeHub::accept_clients() {
  std::vector<std::jthread> servers;
  while (wait_for_input(listener_)) {
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (accepted) servers.emplace_back([this, client = std::move(accepted)] { serve(client); });
  }
}

void FakeHub::serve(const Descriptor& client) {
  const timeval patience{.tv_sec = 10};
  setsockopt(client.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  std::string text;
  while (!text.ends_with("\r\n\r\n")) {
    std::array<char, 4096> piece{};
    const ssize_t count = wait_for_input(client) ? recv(client.get(), piece.data(), piece.size(), 0) : 0;
    if (count <= 0) return;
    text.append(piece.data(), count);
  }
  HubResponse response;
  {
    const std::lock_guard lock(mutex_);
    const HubRequest& request = requests_.emplace_back(parse_hub_request(text));
    response = answer(request);
    if (hook_) hook_(request, response);
  }
  std::string head = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n", response.status,
                                 response.body.size());
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  send_to_client(client, head + "\r\n");
  send_to_client(client, std::string_view(response.body).substr(0, response.cut_after.value_or(std::string::npos)));
  if (response.stall) wait_for_input(client);
  shutdown(client.get(), SHUT_RDWR);
}

HubResponse FakeHub::answer(const HubRequest& request) const {
  if (!token_.empty() && request.header("authorization") != "Bearer " + token_) return {401};
  // A client that takes us for its proxy sends the whole address.
  std::string target = request.target;
  if (target.starts_with("http://")) target.erase(0, target.find('/', 7));
  const std::string commit = fmt::format("{:040x}", revision_);
  for (const auto& [name, files] : repositories_) {
    if (target == "/api/models/" + name + "/revision/main") return {200, Json(Json::Object{{"sha", commit}}).dump()};
    for (const std::string& revision : {commit, std::string("main")}) {
      const std::string tree = fmt::format("/api/models/{}/tree/{}?recursive=true", name, revision);
      if (target == tree) return tree_page(tree, files, 0);
      if (target.starts_with(tree)) return tree_page(tree, files, std::stoul(target.substr(target.rfind('=') + 1)));
      const std::string folder = fmt::format("/{}/resolve/{}/", name, revision);
      const auto file = target.starts_with(folder) ? files.find(target.substr(folder.size())) : files.end();
      if (file != files.end()) return ranged_response(file->second, request.header("range"));
    }
  }
  return {404};
}

HubResponse FakeHub::tree_page(const std::string& route, const Files& files, std::size_t first) const {
  Json::Array entries{Json::Object{{"type", "directory"}, {"path", "folder.gguf"}, {"size", 0}}};
  auto file = std::next(files.begin(), static_cast<std::ptrdiff_t>(first));
  for (; file != files.end() && entries.size() <= kHubPageSize; ++file) {
    entries.push_back(tree_entry(file->first, file->second));
  }
  HubResponse response{200, Json(entries).dump()};
  if (file != files.end()) {
    response.headers["Link"] = fmt::format("<{}{}&cursor={}>; rel=\"next\"", endpoint_, route, first + kHubPageSize);
  }
  return response;
}

}  // namespace powerinfer::testing
