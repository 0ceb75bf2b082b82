// The command line. CLI11 is slow to compile, so no other file includes it.
#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "client/commands.hpp"
#include "client/completion.hpp"
#include "client/console.hpp"
#include "protocol/sizes.hpp"
#include "protocol/usage.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::client {
namespace {

// CLI11 splits "[a,b]" into a list, takes "++" for the end of a command, and honours "--" only in some places.
// A word that begins with this mark is plain text to it.
constexpr char kPlainMark = '\x1f';

// In reverse, as CLI11 takes them.
std::vector<std::string> marked_arguments(int count, char** words) {
  std::vector<std::string> marked;
  bool flags_ended = false;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    if (word == "--" && !std::exchange(flags_ended, true)) continue;
    const bool needs_mark = flags_ended || word == "++" || word.starts_with('[') || word.starts_with(kPlainMark);
    marked.push_back(needs_mark ? kPlainMark + word : word);
  }
  std::ranges::reverse(marked);
  return marked;
}

std::string require_utf8(const std::string& text, const std::string& name) {
  if (valid_utf8_prefix(text) == text.size()) return text;
  throw UsageError(fmt::format("{} is not UTF-8 text; check the terminal's encoding", name));
}

template <class Number>
Number parse_number(const std::string& text, const std::string& name, Number least, Number most) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most) return number;
  const char* kind = std::is_integral_v<Number> ? "a whole number" : "a number";
  if (most == std::numeric_limits<Number>::max()) {
    throw UsageError(fmt::format("{} takes {} of at least {}, not '{}'", name, kind, least, text));
  }
  throw UsageError(fmt::format("{} takes {} from {} to {}, not '{}'", name, kind, least, most, text));
}

// Declares one command's arguments, which are stored in `options`.
class Command {
 public:
  using Store = std::function<void(const std::string&)>;

  Command(CLI::App& app, Options& options) : app_(app), options_(options) {}

  CLI::Option* value(const std::string& names, const char* type, const char* help, Store store) {
    const auto store_each = [store = std::move(store)](const CLI::results_t& words) {
      for (const std::string& word : words) store(word.substr(word.starts_with(kPlainMark) ? 1 : 0));
      return true;
    };
    CLI::Option* option = app_.add_option(names, CLI::callback_t(store_each), help)->type_name(type);
    return option->get_positional() ? option : option->take_last();  // So that a flag can override an alias's.
  }

  void flag(const char* names, bool Options::*field, const char* help) {
    app_.add_flag_callback(
        names, [&set = options_.*field] { set = true; }, help);
  }

  void flag_param(const char* names, const char* key, bool meaning, const char* help) {
    app_.add_flag_callback(
        names, [&params = options_.params, key, meaning] { params.set(key, meaning); }, help);
  }

  void text_param(const char* name, const char* key, const char* type, const char* help) {
    value(name, type, help, [&params = options_.params, name, key](const std::string& text) {
      params.set(key, require_utf8(text, name));
    });
  }

  template <class Number>
  void number_param(const std::string& names, const char* key, const char* help, Number least,
                    Number most = std::numeric_limits<Number>::max()) {
    value(names, std::is_integral_v<Number> ? "N" : "X", help, [=, &params = options_.params](const std::string& text) {
      params.set(key, parse_number(text, names.substr(0, names.find(',')), least, most));
    });
  }

  void count(const char* name, std::optional<std::int64_t> Options::*field, const char* help, std::int64_t least) {
    value(name, "N", help, [name, least, &count = options_.*field](const std::string& text) {
      count = parse_number(text, name, least, std::numeric_limits<std::int64_t>::max());
    });
  }

  // An empty name, as from an unset shell variable, must not silently mean the default model.
  CLI::Option* model(const char* names, const char* help = "A name in the store or a file; else the default model") {
    return value(names, names[0] == '-' ? "MODEL" : "", help, [&model = options_.model](const std::string& text) {
      if (text.empty()) throw UsageError("the model's name is empty");
      model = require_utf8(text, "the model's name");
    });
  }

  void socket() {
    value("--socket", "PATH", "Use the daemon there, and never start one; also POWERINFER_SOCKET",
          [&socket = options_.socket](const std::string& path) { socket = path; });
  }

  void json() { flag("--json", &Options::json, "Print the result as one line of JSON"); }
  Options& options() { return options_; }

 private:
  CLI::App& app_;
  Options& options_;
};

void declare_chat(Command& command) {
  Options& options = command.options();
  command.model("-m,--model");
  command.value("-s,--system", "TEXT", "The system message",
                [&options](const std::string& text) { options.system = require_utf8(text, "the system message"); });
  command.flag("-c,--continue", &Options::resume, "Continue the last exchange");
  command.number_param<std::int64_t>("-n,--max-tokens", "max_tokens", "Most tokens in an answer", 0);
  command.number_param("--temp,--temperature", "temperature", "Randomness; 0 takes the likeliest token", 0.0);
  command.number_param<std::int64_t>("--top-k", "top_k", "Choose among the N likeliest tokens; 0 is off", 0);
  command.number_param("--top-p", "top_p", "Choose among tokens that add up to X; 1 is off", 0.0, 1.0);
  command.number_param("--min-p", "min_p", "Drop tokens under X times the likeliest; 0 is off", 0.0, 1.0);
  command.number_param("--repeat-penalty", "repeat_penalty", "Discourage recent tokens; 1 is off", 0.0);
  command.number_param<std::int64_t>("--seed", "seed", "The same seed gives the same answer", 0);
  const auto add_stop = [&options](const std::string& text) {
    Json::Array stops = options.params["stop"].is_array() ? options.params["stop"].as_array() : Json::Array{};
    stops.emplace_back(require_utf8(text, "--stop"));
    options.params.set("stop", std::move(stops));
  };
  command.value("--stop", "TEXT", "End the answer before TEXT; may be repeated", add_stop)->take_all();
  command.flag_param("--exact", "exact", true, "Skip no neuron of a sparse model");
  command.value("--draft-model", "MODEL", "A smaller model of the same family, whose guesses speed the answer up",
                [&options](const std::string& name) {
                  options.params.set("draft_model", resolve_model(require_utf8(name, "--draft-model")));
                });
  command.flag_param("--no-speculate", "speculate", false, "Compute one token at a time, and draft none");
  command.flag_param("--no-think", "enable_thinking", false, "Ask a reasoning model to answer without thinking");
  command.text_param("--effort", "reasoning_effort", "LEVEL", "How hard it thinks, such as low, medium or high");
  command.flag("--hide-thinking", &Options::hide_thinking, "Keep its thinking off standard error");
  command.value("--truncate", "HOW", "Cut a prompt that does not fit: none, start or middle",
                [&options](const std::string& how) {
                  if (how != "none" && how != "start" && how != "middle") {
                    throw UsageError(fmt::format("--truncate takes none, start or middle, not '{}'", how));
                  }
                  options.params.set("truncate", how);
                });
}

void declare_ask(Command& command) {
  const auto add_word = [&words = command.options().words](const std::string& word) {
    words.push_back(require_utf8(word, "the prompt"));
  };
  command.value("PROMPT", "", "Follows piped input; put -- before one that begins with -", add_word)
      ->expected(-1)
      ->allow_extra_args()
      ->take_all();
  declare_chat(command);
  command.flag("--raw", &Options::raw, "Continue the text, without the chat template");
  command.flag("--no-stdin", &Options::no_stdin, "Leave standard input unread");
}

void declare_pull(Command& command) {
  command.model("OWNER/REPO", "A repository; add :WHICH for a type or a part of a file's name")->required();
  command.flag_param("--ignore-cache", "ignore_cache", true, "Download it even if the Hugging Face cache has it");
}

void declare_prepare(Command& command) {
  command.model("MODEL,-m,--model", "A name in the store, a GGUF file or a checkpoint's folder")->required();
  command.text_param("--type", "type", "TYPE", "The weights' type, such as Q8_0 or Q4_0");
  command.number_param("--max-loss", "max_loss", "Make it sparse, with perplexity at most X percent worse", 0.0, 100.0);
  command.value("--text", "FILE", "Calibrate on this text; - for standard input",
                [&file = command.options().file](const std::string& path) {
                  if (path.empty()) throw UsageError("the file's name after --text is empty");
                  file = path;
                });
  command.text_param("--predictor", "predictor", "REPO", "Join the predictors of this repository or folder");
  command.text_param("--name", "name", "NAME", "The result's name in the store");
}

void declare_model(Command& command) { command.model("MODEL,-m,--model"); }
void declare_remove(Command& command) { command.model("MODEL,-m,--model", "A name in the store")->required(); }
void declare_doctor(Command& command) { command.model("MODEL,-m,--model", "Load this model and try it"); }
void declare_socket(Command& command) { command.flag("--start", &Options::start, "Start a daemon if none runs"); }
void declare_nothing(Command& /*command*/) {}

void declare_load(Command& command) {
  declare_model(command);
  command.flag_param("--pin", "pin", true, "Never evict the model, and keep the daemon from leaving when idle");
}

void declare_show(Command& command) {
  declare_model(command);
  command.value("--vram-budget", "SIZE", "Explain its placement in this much VRAM, such as 8G; needs no GPU",
                [&params = command.options().params](const std::string& size) {
                  if (!parse_size(size)) {
                    throw UsageError(fmt::format("--vram-budget takes a size such as 512M or 7.5G, not '{}'", size));
                  }
                  params.set("vram_budget", size);
                });
  command.number_param<std::int64_t>("--reserve-tokens", "reserve_tokens", "Tokens of keys and values in that VRAM", 0);
}

void declare_bench(Command& command) {
  declare_model(command);
  command.number_param<std::int64_t>("-p,--prompt-tokens", "prompt_tokens", "Tokens of prompt; 0 skips it", 0);
  command.number_param<std::int64_t>("-n,--decode-tokens", "decode_tokens", "Tokens to decode; 0 skips it", 0);
  command.number_param<std::int64_t>("-d,--depth", "depth", "Tokens of context before decoding", 0);
  command.flag_param("--profile", "profile", true, "Show where the time goes, by operation");
  command.number_param<std::int64_t>("-r,--repeats", "repeats", "Runs to take the median of", 1);
  command.flag_param("--dense", "dense", true, "Skip no neuron");
  command.flag_param("--no-roof", "roof", false, "Do not measure the memory's bandwidth");
}

void declare_perplexity(Command& command) {
  const auto set_file = [&file = command.options().file](const std::string& path) { file = path; };
  command.value("FILE", "", "The text to score; - for standard input", set_file)->required();
  command.model("-m,--model");
  command.count("--chunk", &Options::chunk_tokens, "Tokens in a chunk; 512, or the context if that is less", 2);
  command.count("--chunks", &Options::max_chunks, "Score only the first N chunks", 1);
  command.flag_param("--exact", "exact", true, "Skip no neuron of a sparse model");
}

struct CommandRow {
  const char* name;
  const char* help;
  void (*declare)(Command&);
  int (*run)(const Options&);
};

constexpr CommandRow kCommands[] = {
    {"ask", "Stream one answer", declare_ask, run_ask},
    {"chat", "Hold a conversation", declare_chat, run_chat},
    {"pull", "Get a model from Hugging Face", declare_pull, run_pull},
    {"prepare", "Convert, quantise or make sparse a model, into the store", declare_prepare, run_prepare},
    {"list", "List the models in the store, the Hugging Face cache and Ollama's store", declare_nothing, run_list},
    {"ps", "List the loaded models, and what each GPU holds", declare_nothing, run_ps},
    {"show", "Describe a model, or how it would be placed on a GPU", declare_show, run_show},
    {"load", "Load a model before its first use", declare_load, run_load},
    {"unload", "Free a model's memory", declare_model, run_unload},
    {"rm", "Remove a model or an unfinished download from the store", declare_remove, run_remove},
    {"bench", "Measure a model's speed", declare_bench, run_bench},
    {"perplexity", "Measure how well a model predicts a text", declare_perplexity, run_perplexity},
    {"socket", "Print the socket's path", declare_socket, run_socket},
    {"doctor", "Say why a socket, GPU or model does not work", declare_doctor, run_doctor},
};

int run_command_line(int count, char** words) {
  Options options;
  CLI::App app("Runs language models through the PowerInfer daemon.", "pi");
  app.set_version_flag("--version", "pi " POWERINFER_VERSION);
  app.require_subcommand(0, 1);
  Command(app, options).socket();
  for (const CommandRow& row : kCommands) {
    Command command(*app.add_subcommand(row.name, row.help), options);
    row.declare(command);
    if (row.run != run_chat) command.json();
    command.socket();
  }
  const auto list_models = [&] { return models_to_complete({words, words + count}); };
  if (answer_about_usage(usage_of(app), count, words, list_models)) return 0;
  try {
    app.parse(marked_arguments(count, words));
  } catch (const CLI::Success& request) {
    print(request.get_name() == "CallForVersion" ? app.version() + '\n' : app.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    std::erase(message, kPlainMark);
    const auto chosen = app.get_subcommands();
    throw UsageError(fmt::format("{}; see `pi {}--help`", message, chosen.empty() ? "" : chosen[0]->get_name() + ' '));
  }
  for (const CommandRow& row : kCommands) {
    if (app.got_subcommand(row.name)) return row.run(options);
  }
  throw UsageError("give a command\n" + app.help());
}

}  // namespace
}  // namespace powerinfer::client

int main(int count, char** words) {
  using namespace powerinfer::client;
  return run_program("pi", [&] { return run_command_line(count, words); });
}
