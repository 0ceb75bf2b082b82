#pragma once

#include <string>
#include <vector>

#include "client/options.hpp"

namespace powerinfer::client {

struct Conversation {
  struct Turn {
    std::string role;  // "user" or "assistant"
    std::string content;
    std::string reasoning;  // What the assistant thought first. The chat template decides whether it is read again.
  };

  std::string model;   // As the daemon takes it; empty for its default.
  std::string system;  // Empty for none.
  bool raw = false;    // The turns are one plain text, which the model continues.
  std::vector<Turn> turns;
};

// A new conversation or, with -c, the last one; with the model and the system message that the flags give.
Conversation begin_conversation(const Options& options);

// The parameters of the `generate` request for the next reply.
Json generate_params(const Conversation& conversation, const Options& options);

// Shows the next part of a reply, and adds it to `reply`.
void show_delta(const Json& delta, const Options& options, Conversation::Turn& reply);

// Of a result, a delta or a saved turn; empty if it has none.
std::string reasoning_in(const Json& reply);

// Keeps it for -c. A failure is only a warning, since the user has the answer.
void remember(const Conversation& conversation);

}  // namespace powerinfer::client
