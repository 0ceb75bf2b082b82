// Lines through a real session, with a temporary store that holds one tiny model.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <set>

#include "daemon/serve/client_session.hpp"
#include "daemon/serve/services.hpp"
#include "tests/daemon/scripted_model.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/files.hpp"

namespace powerinfer::fuzzing {
namespace {

// The others reach the network, write files or run for as long as they are told to.
constexpr std::string_view kHarmlessMethods[] = {"generate", "cancel", "tokenize", "detokenize", "score", "load",
                                                 "unload",   "show",   "status",   "list",       "embed", "nothing"};

// Nor may a line name a file outside the store.
bool is_harmless(const Json& request) {
  return !request.is_object() || std::ranges::all_of(request.as_object(), [](const auto& member) {
    const auto& [key, value] = member;
    const Json& model = value["model"];
    if (model.is_string() && model.as_string().starts_with('/')) return false;
    return key != "method" || !value.is_string() || std::ranges::count(kHarmlessMethods, value.as_string()) != 0;
  });
}

Settings settings_for(const testing::TemporaryFolder& store) {
  spdlog::set_level(spdlog::level::off);
  testing::ScriptedModel::counting().write(store / "m.gguf");
  Settings settings;
  settings.models_dir = store.path();
  settings.plugin_dir = testing::build_path("lib/powerinfer");
  settings.search_caches = false;
  settings.backend = "cpu";
  settings.threads = 1;
  settings.batch_size = 8;
  settings.context = 32;
  return settings;
}

}  // namespace

std::string converse(std::string_view bytes) {
  static const testing::TemporaryFolder store;
  static Services services(settings_for(store), false);
  std::mutex mutex;
  std::condition_variable wakeup;
  bool changed = false;
  const auto session = std::make_shared<ClientSession>(services, Credentials{}, [&] {
    const std::lock_guard lock(mutex);
    changed = true;
    wakeup.notify_one();
  });
  session->receive(bytes.substr(0, bytes.size() / 2));
  session->receive(bytes.substr(bytes.size() / 2));
  session->end_input();
  std::string output;
  while (!session->finished()) {
    const std::string more = session->take_output();
    session->written(more.size());
    output += more;
    if (!more.empty() || session->finished()) continue;
    std::unique_lock lock(mutex);
    wakeup.wait(lock, [&] { return std::exchange(changed, false); });
  }
  session->close();
  return output;
}

namespace {

template <class Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    visit(line);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

bool run_request(std::string_view input) {
  std::string sent;
  std::size_t lines = 0;
  std::multiset<std::string> awaited;
  for_each_line(input, [&](std::string_view line) {
    Json request;
    accepts([&] { request = Json::parse(line); });
    if (!is_harmless(request)) return;
    sent.append(line) += '\n';
    ++lines;
    // An id that is too long is refused without being repeated.
    if (request["id"].is_string() && request["id"].as_string().size() <= kMaxIdBytes) {
      awaited.insert(request["id"].as_string());
    }
  });
  std::size_t answers = 0;
  bool generated = false;
  for_each_line(converse(sent), [&](std::string_view line) {
    Json reply;
    require(accepts([&] { reply = Json::parse(line); }) && reply.is_object(), "each reply is a line of JSON");
    require(reply["error"]["data"]["kind"] != "internal_error", line);
    if (reply.find("result") == nullptr && reply.find("error") == nullptr) return;
    ++answers;
    generated = generated || reply["result"].find("usage") != nullptr;
    if (reply["id"].is_string()) require(!awaited.extract(reply["id"].as_string()).empty(), "an answer has a request");
  });
  require(awaited.empty() && answers <= lines, "each request is answered once");
  return generated;
}

Strings request_seeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma)
  Strings seeds{
      R"({"id":"a","method":"generate","params":{"prompt":"a","max_tokens":3,"temperature":0.8,"top_k":4,"top_p":0.9,)"
      R"("min_p":0.1,"repeat_penalty":1.1,"seed":1,"stop":[" two"],"ignore_eos":true,"stream":true}})",
      R"({"id":"a","method":"generate","params":{"model":"m","messages":[{"role":"user","content":"é"}],"seed":1,)"
      R"("max_tokens":2,"truncate":"middle"}})",
      R"({"id":"a","method":"generate","params":{"tokens":[1,5],"seed":1}})"
      "\n"
      R"({"id":"b","method":"cancel","params":{"id":"a"}})",
      R"({"id":"a","method":"tokenize","params":{"text":"<s> one","add_special":false,"parse_special":true}})",
      R"({"id":"a","method":"tokenize","params":{"messages":[{"role":"system","content":"a"}]}})",
      R"({"id":"a","method":"detokenize","params":{"tokens":[1,200,261]}})",
      R"({"id":"a","method":"score","params":{"tokens":[1,7],"logits":true}})",
      R"({"id":"a","method":"show","params":{"model":"m.gguf","vram_budget":1000000,"reserve_tokens":16}})",
      R"({"id":"a","method":"load","params":{"pin":true}})"
      "\n"
      R"({"id":"b","method":"unload","params":{"model":"m"}})",
      R"({"jsonrpc":"2.0","id":1,"method":"status"})"
      "\n"
      R"({"method":"list","params":[]})"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
  for (const std::string& text : string_literals({"tests/daemon/bad_requests_test"})) {
    if (text.starts_with('{')) seeds.push_back(text);
  }
  return seeds;
}

}  // namespace

Target request_target() {
  return {"request",
          run_request,
          request_seeds,
          {"daemon/serve/client_session", "daemon/serve/methods", "daemon/serve/text_methods", "daemon/serve/model_",
           "daemon/serve/show_method", "daemon/serve/generate_method", "daemon/serve/reply_params",
           "daemon/text/chat/messages"}};
}

}  // namespace powerinfer::fuzzing
