#include <fmt/core.h>

#include "caches/caches.hpp"
#include "client/classic/loaded_model.hpp"
#include "client/classic/programs.hpp"
#include "client/classic/sampling_flags.hpp"
#include "client/console.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"
#include "client/model_files.hpp"
#include "gateway/gateway.hpp"
#include "gateway/listeners.hpp"
#include "platform/files.hpp"
#include "protocol/locations.hpp"

namespace powerinfer::client::classic {
namespace {

void declare_access(Flags& flags, gateway::Access& access) {
  const auto add_to = [](std::vector<std::string>& list) {
    return
        [&list](const std::string& text) { std::ranges::move(gateway::items_in(text, ","), std::back_inserter(list)); };
  };
  flags.add("--api-key", "KEY,...", "Keys that clients must give; also POWERINFER_API_KEY", add_to(access.keys));
  flags.add("--api-key-file", "FILE", "The same, one a line", [&access](const std::string& path) {
    const std::vector<std::string> keys = gateway::keys_in(read_text_file(path));
    if (keys.empty()) throw UsageError(fmt::format("{} has no key", path));
    access.keys.insert(access.keys.end(), keys.begin(), keys.end());
  });
  flags.add("--cors-origins", "ORIGIN,...", "The web pages that may use it: http_origins", add_to(access.origins));
  flags.add("--allowed-hosts", "NAME,...", "Further names that it answers to: http_hosts", add_to(access.hosts));
  flags.add(
      "-to --timeout", "N", "Seconds that a client may take over its request",
      [&access](const std::string& text) { access.timeout = std::chrono::seconds(integer_in(text, 1, 1'000'000)); });
  if (const auto key = environment("POWERINFER_API_KEY")) access.keys.push_back(*key);
}

// The daemon may not be able to see the model's files.
void pass_files(gateway::FixedModel& fixed) {
  if (!fixed.model.is_string()) return;
  const std::string& name = fixed.model.as_string();
  if (!platform::is_absolute(name)) {
    const auto cached = Caches::of_user().find(name);
    if (!cached || !cached->is_runnable()) return;
    fixed.cached = cached->path.string();
  }
  ModelFiles files = open_model_files(fixed.cached.empty() ? name : fixed.cached, "");
  fixed.paths = std::move(files.paths);
  fixed.descriptors = std::move(files.descriptors);
}

}  // namespace

int run_server(Words words) {
  ModelFlags choice;
  gateway::Access access;
  gateway::FixedModel fixed;
  Json sampling;
  std::string host = "127.0.0.1";
  std::optional<std::int64_t> port = 8080;
  std::optional<std::int64_t> most_tokens;
  Flags flags("-m MODEL [FLAG...]");
  flags.add_text("--host", "HOST", "127.0.0.1 by default; any that other machines reach needs --api-key", host);
  flags.add_integer("--port", "8080 by default", port, 0);
  flags.add_text("-a --alias", "NAME", "What replies call the model", fixed.alias);
  flags.add_integer("-n --n-predict", "Most tokens in a reply", most_tokens, -1);
  choice.declare(flags);
  declare_access(flags, access);
  declare_sampling(flags, sampling);
  flags.accept("-np --parallel", "N", "The daemon runs up to 16 requests at once, each with the whole context");
  flags.accept("-cb --cont-batching --embedding --embeddings --metrics --jinja", "", "These are always on");
  flags.refuse("--path", "there is no web page; serve yours with another server");
  flags.refuse("-spf --system-prompt-file", "begin each prompt with it, and the daemon computes it once");
  flags.parse(words);

  std::vector<Descriptor> listeners = gateway::listen_at(fmt::format("{}:{}", host, *port), !access.keys.empty());
  // Its connection keeps a daemon that was started for it from leaving.
  const LoadedModel model(choice);
  if (fixed.alias.empty())
    fixed.alias = std::filesystem::path(model.description()["name"].as_string()).filename().string();
  fixed.model = model.name();
  fixed.context = model.context(0);
  if (choice.threads > 0) fixed.threads = std::min<std::int64_t>(*choice.threads, 1024);
  if (most_tokens >= 0) fixed.most_tokens = most_tokens;
  fixed.defaults = sampling.as_object();
  std::erase_if(fixed.defaults, [](const auto& member) { return member.second.is_null(); });
  pass_files(fixed);

  print_line(fmt::format("\nllama server listening at {}\n", gateway::address_of(listeners.front().get())));
  const auto connect = [&] {
    Endpoint endpoint = find_daemon(choice.socket);
    if (!endpoint.connection && endpoint.owner != Endpoint::Owner::kUser)
      fail(ErrorKind::kShuttingDown, "the daemon is not running; try again once it is back");
    require_daemon(endpoint);
    return std::move(*endpoint.connection).release();
  };
  gateway::serve_for_ever(std::move(listeners), {connect, [&] { return access; }, &fixed});
  return kExitFailure;
}

}  // namespace powerinfer::client::classic
