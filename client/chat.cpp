#include <fmt/core.h>

#include "client/commands.hpp"
#include "client/console.hpp"
#include "client/conversation.hpp"
#include "client/discovery.hpp"
#include "client/input.hpp"
#include "client/interrupt.hpp"
#include "client/line_editor.hpp"

namespace powerinfer::client {
namespace {

constexpr std::string_view kBlockMark = R"(""")";
constexpr std::string_view kChatHelp = R"(in a chat:
  /clear        forget the conversation
  /undo         forget the last question and its answer
  /retry        answer the last question again
  /system TEXT  set the system message; without TEXT, remove it
  /model NAME   go on with another model
  /exit         leave, as Ctrl-D does
  """           on a line of its own, begins and ends a message of several lines
  //            begins a message that begins with /
  Ctrl-C        stops a reply, or drops the line)";

class Chat {
 public:
  explicit Chat(const Options& options) : options_(options), conversation_(begin_conversation(options)) {
    conversation_.raw = false;
    const std::string name = look_up(conversation_.model);
    if (!LineEditor::is_possible()) return;
    trap_interrupts();
    editor_.emplace();
    for (const auto& turn : conversation_.turns) {
      if (turn.role == "user") editor_->add_to_history(turn.content);
    }
    note(fmt::format("chatting with {}; /help lists the commands, and Ctrl-D leaves", name));
  }

  // A person can try again after an error. A script cannot, so there an error ends the chat.
  void run() {
    while (!finished_) {
      try {
        take_input();
      } catch (const Interrupted&) {
        continue;
      } catch (const std::runtime_error& error) {
        if (!editor_) throw;
        note(error.what());
        const auto* refusal = dynamic_cast<const DaemonError*>(&error);
        if (refusal != nullptr && refusal->is_context_overflow()) note("/undo or /clear makes room");
      }
    }
  }

 private:
  // Finds out before the user types whether the model is there.
  std::string look_up(const std::string& model) const {
    Json params = Json::Object{};
    if (!model.empty()) params.set("model", model);
    return open_session(options_.socket).call("show", params)["name"].as_string();
  }

  std::optional<std::string> read_line(const char* prompt) { return editor_ ? editor_->read(prompt) : piped_.next(); }

  std::string read_block() {
    std::string text;
    for (auto line = read_line(". "); line && *line != kBlockMark; line = read_line(". ")) text += *line + '\n';
    if (!text.empty()) text.pop_back();
    return text;
  }

  void take_input() {
    const std::optional<std::string> line = read_line("> ");
    if (!line) {
      finished_ = true;
    } else if (*line == kBlockMark) {
      say(read_block());
    } else if (line->starts_with("//")) {
      say(line->substr(1));
    } else if (line->starts_with('/')) {
      obey(*line);
    } else {
      say(*line);
    }
  }

  void obey(const std::string& line) {
    const std::string command = line.substr(0, line.find(' '));
    std::string argument = line.substr(std::min(line.find_first_not_of(' ', command.size()), line.size()));
    argument.erase(argument.find_last_not_of(' ') + 1);
    if (command == "/exit" || command == "/quit") {
      finished_ = true;
    } else if (command == "/help") {
      note(kChatHelp);
    } else if (command == "/clear") {
      conversation_.turns.clear();
      remember(conversation_);
    } else if (command == "/undo") {
      conversation_ = without_last_exchange();
      remember(conversation_);
    } else if (command == "/retry") {
      Conversation earlier = without_last_exchange();
      earlier.turns.push_back(conversation_.turns[earlier.turns.size()]);
      answer(std::move(earlier));
    } else if (command == "/system") {
      conversation_.system = argument;
    } else if (command == "/model") {
      switch_model(argument);
    } else {
      throw UsageError(fmt::format("{} is no command; /help lists them, and // begins a message with /", command));
    }
  }

  void switch_model(const std::string& typed) {
    const std::string model = typed.empty() ? conversation_.model : resolve_model(typed);
    note("chatting with " + look_up(model));
    conversation_.model = model;
  }

  Conversation without_last_exchange() const {
    if (conversation_.turns.size() < 2) throw UsageError("nothing has been answered yet");
    Conversation earlier = conversation_;
    earlier.turns.resize(earlier.turns.size() - 2);
    return earlier;
  }

  void say(const std::string& message) {
    if (message.find_first_not_of(" \t\n") == std::string::npos) return;
    Conversation next = conversation_;
    next.turns.push_back({"user", message});
    answer(std::move(next));
  }

  // `next` becomes the conversation only once it has a reply, since chat templates want roles to alternate.
  void answer(Conversation next) {
    Conversation::Turn reply{"assistant"};
    try {
      // A connection for each reply lets the daemon leave, or restart, while the user thinks.
      const Json result =
          open_session(options_.socket).call("generate", generate_params(next, options_), [&](const Json& delta) {
            show_delta(delta, options_, reply);
          });
      end_thinking();
      end_line();
      if (result["still_thinking"] == Json(true)) return;
    } catch (const Interrupted&) {
      print("\n");  // The terminal has echoed ^C.
      if (reply.content.empty()) return;
    }
    next.turns.push_back(std::move(reply));
    conversation_ = std::move(next);
    remember(conversation_);
  }

  const Options& options_;
  Conversation conversation_;
  std::optional<LineEditor> editor_;
  InputLines piped_;
  bool finished_ = false;
};

}  // namespace

int run_chat(const Options& options) {
  Chat(options).run();
  return 0;
}

}  // namespace powerinfer::client
