#include <fmt/core.h>

#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/conversation.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"

namespace powerinfer::client {
namespace {

// Piped input, a blank line, and the arguments.
std::string compose_question(const Options& options) {
  std::string typed;
  for (const std::string& word : options.words) typed += (typed.empty() ? "" : " ") + word;
  if (options.no_stdin || input_is_terminal()) return typed;
  std::string piped = read_standard_input("--no-stdin leaves it unread");
  if (piped.empty() || typed.empty()) return piped + typed;
  while (!piped.ends_with("\n\n")) piped += '\n';
  return piped + typed;
}

Json request_answer(const Conversation& conversation, const Options& options) {
  Conversation::Turn shown;
  try {
    return open_session(options.socket)
        .call("generate", generate_params(conversation, options),
              [&](const Json& delta) { show_delta(delta, options, shown); });
  } catch (const DaemonError& error) {
    if (!error.is_context_overflow() || options.params.find("truncate") != nullptr) throw;
    throw DaemonError(fmt::format("{} (`--truncate start` or `--truncate middle` cuts it to fit)", error.what()), true);
  }
}

}  // namespace

int run_ask(const Options& options) {
  Conversation conversation = begin_conversation(options);
  if (conversation.raw && options.system) throw UsageError("a raw prompt has no system message; leave out -s");
  if (conversation.raw &&
      (options.params.find("enable_thinking") != nullptr || options.params.find("reasoning_effort") != nullptr))
    throw UsageError("a raw prompt has no template to tell how to think; leave out --no-think and --effort");
  conversation.turns.push_back({"user", compose_question(options)});
  if (conversation.turns.back().content.empty() && !(conversation.raw && options.resume)) {
    throw UsageError("there is no prompt; give it as arguments, or pipe it in");
  }

  const Json result = request_answer(conversation, options);
  end_thinking();
  const bool has_answer = result["still_thinking"] != Json(true);  // If not, the daemon's warning has said why.
  conversation.turns.push_back({"assistant", result["text"].as_string(), reasoning_in(result)});
  if (has_answer) remember(conversation);
  if (options.json) print_json(result);
  if (output_is_terminal()) end_line();

  if (result["finish_reason"] == Json("cancelled")) {
    note("the daemon cancelled the answer before its end");
    return kExitFailure;
  }
  const bool met_default_limit =
      result["finish_reason"] == Json("length") && options.params.find("max_tokens") == nullptr;
  if (conversation.raw && met_default_limit && !options.json) note("the text stopped at a token limit; -n sets it");
  return has_answer ? 0 : kExitFailure;
}

}  // namespace powerinfer::client
