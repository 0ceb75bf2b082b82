#include "protocol/usage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <utility>

#include "protocol/ascii.hpp"

namespace powerinfer {
namespace {

std::string as_roff(std::string_view text) {
  std::string roff = text.starts_with('.') || text.starts_with('\'') ? "\\&" : "";
  for (const char character : text) {
    if (character == '\\' || character == '-') roff += '\\';
    roff += character == '\\' ? 'e' : character;
  }
  return roff;
}

std::string roff_entry(const Usage::Argument& argument) {
  std::string heading;
  for (const std::string& flag : argument.flags) {
    heading += fmt::format("{}\\fB{}\\fR", heading.empty() ? "" : ", ", as_roff(flag));
  }
  if (!argument.value.empty()) {
    heading += fmt::format("{}\\fI{}\\fR", heading.empty() ? "" : " ", as_roff(argument.value));
  }
  return fmt::format(".TP\n{}\n{}\n", heading, as_roff(argument.help));
}

const Usage::Argument* argument_with_flag(const Usage& usage, std::string_view flag) {
  for (const Usage::Argument& argument : usage.arguments) {
    if (std::ranges::count(argument.flags, flag) != 0) return &argument;
  }
  return nullptr;
}

// Of a help text that ends like ": none, start or middle".
std::vector<std::string> choices_in(const std::string& help) {
  const std::size_t colon = help.rfind(": ");
  if (colon == std::string::npos) return {};
  std::istringstream list(help.substr(colon + 1));
  std::vector<std::string> choices;
  for (std::string word; list >> word;) {
    const bool has_comma = word.ends_with(',');
    choices.push_back(word.substr(0, word.size() - (has_comma ? 1 : 0)));
    if (has_comma) continue;
    std::string last;
    if (!(list >> word >> last) || word != "or" || list >> word) return {};
    choices.push_back(last);
    return choices;
  }
  return {};
}

class Offers {
 public:
  Offers(std::string typed, const ModelLister& list_models) : typed_(std::move(typed)), list_models_(list_models) {}

  void add(const std::string& word, std::string_view help = "") {
    // A file's name may hold anything, but a line and a terminal may not.
    const bool is_plain = std::ranges::none_of(word, is_ascii_control);
    if (is_plain && word.starts_with(typed_)) lines_ += fmt::format("{}{}{}\n", word, help.empty() ? "" : "\t", help);
  }

  // `before` is "--flag=" if the value shares its word.
  void add_values(const Usage::Argument& argument, const std::string& before = "") {
    const std::string flag = argument.flags.empty() ? "" : argument.flags.back();
    const std::string& value = argument.value;
    const bool is_model = value == "MODEL" || flag.ends_with("-model");
    for (const std::string& word : is_model ? list_models_() : choices_in(argument.help)) add(before + word);
    has_files_ = is_model || value == "FILE" || value == "PATH" || value == "DIR" || flag.ends_with("-dir") ||
                 flag == "--socket";
  }

  std::string text() const { return (has_files_ ? "files\n" : "words\n") + lines_; }

 private:
  std::string typed_;
  const ModelLister& list_models_;
  std::string lines_;
  bool has_files_ = false;
};

}  // namespace

std::string manual_sections(const Usage& usage) {
  std::string roff = ".SH OPTIONS\n";
  for (const Usage::Argument& argument : usage.arguments) roff += roff_entry(argument);
  if (!usage.commands.empty()) roff += ".SH COMMANDS\n";
  for (const Usage& command : usage.commands) {
    std::string heading = command.name;
    std::string entries;
    for (const Usage::Argument& argument : command.arguments) {
      if (!argument.position.empty()) heading += " " + argument.position;
      const bool is_listed_above = !argument.flags.empty() && argument_with_flag(usage, argument.flags[0]) != nullptr;
      if (!is_listed_above) entries += roff_entry(argument);
    }
    roff += fmt::format(".SS {}\n{}.\n{}", as_roff(heading), as_roff(command.help), entries);
  }
  return roff;
}

std::string completions(const Usage& usage, std::span<const std::string> words, const ModelLister& list_models) {
  const std::string typed = words.empty() ? "" : words.back();
  const Usage* command = &usage;
  const Usage::Argument* awaited = nullptr;
  bool flags_ended = false;
  for (const std::string& word : words.first(words.size() - (words.empty() ? 0 : 1))) {
    if (std::exchange(awaited, nullptr) != nullptr || flags_ended) continue;
    flags_ended = word == "--";
    if (const auto* flag = argument_with_flag(*command, word); flag != nullptr && !flag->value.empty()) awaited = flag;
    const auto named = std::ranges::find(command->commands, word, &Usage::name);
    if (named != command->commands.end()) command = &*named;
  }

  Offers offers(typed, list_models);
  const auto positional = std::ranges::find_if(command->arguments, [](auto& each) { return !each.position.empty(); });
  const bool has_positional = positional != command->arguments.end();
  if (awaited != nullptr) {
    offers.add_values(*awaited);
  } else if (const std::size_t equals = typed.find('=');
             !flags_ended && typed.starts_with("--") && equals < typed.size()) {
    const Usage::Argument* flag = argument_with_flag(*command, typed.substr(0, equals));
    if (flag != nullptr) offers.add_values(*flag, typed.substr(0, equals + 1));
  } else if (!flags_ended && (typed.starts_with('-') || (!has_positional && command->commands.empty()))) {
    for (const Usage::Argument& argument : command->arguments) {
      for (const std::string& flag : argument.flags) offers.add(flag, argument.help);
    }
  } else {
    for (const Usage& each : command->commands) offers.add(each.name, each.help);
    if (has_positional) offers.add_values(*positional);
  }
  return offers.text();
}

bool answer_about_usage(const Usage& usage, int count, const char* const* words, const ModelLister& list_models) {
  const std::string_view first = count > 1 ? words[1] : "";
  if (first != "--manual" && first != "--complete") return false;
  const std::vector<std::string> rest(words + 2, words + count);
  std::fputs((first == "--manual" ? manual_sections(usage) : completions(usage, rest, list_models)).c_str(), stdout);
  return true;
}

}  // namespace powerinfer
