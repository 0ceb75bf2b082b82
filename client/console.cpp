#include "client/console.hpp"

#include <algorithm>
#include <set>

#include "client/interrupt.hpp"
#include "client/options.hpp"
#include "platform/files.hpp"
#include "platform/process.hpp"
#include "protocol/error.hpp"
#include "protocol/locations.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer::client {
namespace {

std::string name_of_program;
bool line_is_open = false;
bool status_is_shown = false;
bool thinking_is_open = false;

bool write_output(std::string_view bytes) { return platform::write_all(platform::standard_output(), bytes); }
void write_errors(std::string_view bytes) { platform::write_all(platform::standard_errors(), bytes); }

// The newline that standard error needs before it writes in the middle of an answer's line.
std::string break_in_answer() {
  if (!line_is_open || !platform::outputs_are_merged()) return "";
  line_is_open = false;
  return "\n";
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

}  // namespace

int run_program(std::string name, const std::function<int()>& program) {
  name_of_program = std::move(name);
  platform::prepare_console();
  exit_on_interrupt();
  try {
    platform::start_program();
    return program();
  } catch (const OutputClosed&) {
    return 0;
  } catch (const UsageError& error) {
    note(error.what());
    return kExitUsage;
  } catch (const std::exception& error) {
    note(error.what());
    return kExitFailure;
  }
}

const std::string& program_name() { return name_of_program; }

std::string terminal_safe(std::string_view text) {
  const std::string valid = replace_invalid_utf8(text);
  std::string safe;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    const auto byte = static_cast<unsigned char>(valid[at]);
    if (byte == '\r') continue;
    if (byte == 0xC2 && static_cast<unsigned char>(valid[at + 1]) < 0xA0) {  // U+0080 to U+009F are controls too.
      safe += fmt::format("\\u{:04x}", static_cast<unsigned char>(valid[++at]));
    } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F) {
      safe += fmt::format("\\u{:04x}", byte);
    } else {
      safe += valid[at];
    }
  }
  return safe;
}

bool output_is_terminal() {
  static const bool kIsTerminal = platform::is_terminal(platform::standard_output());
  return kIsTerminal;
}

void print(std::string_view text) {
  if (text.empty()) return;
  end_thinking();
  if (!write_output(output_is_terminal() ? terminal_safe(text) : text)) {
    if (errno == EPIPE) throw OutputClosed();
    fail(ErrorKind::kStorageFailed, "cannot write to standard output: {}", errno_text());
  }
  line_is_open = text.back() != '\n';
}

void print_line(std::string_view text) { print(std::string(text) + '\n'); }
void print_json(const Json& value) { print_line(value.dump()); }

void end_line() {
  if (line_is_open) print("\n");
}

std::string format_table(const Table& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], count_characters(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - count_characters(row[i]) + 2, ' ');
    }
    text += '\n';
  }
  return text;
}

void print_unchecked(std::string_view text) { write_output(text); }

void report(std::string_view text) {
  erase_status();
  write_errors(terminal_safe(text));
}

// Each piece undoes its own style, so that Ctrl-C cannot leave the terminal dim.
void report_thinking(std::string_view text) {
  const bool is_dim = status_columns() != 0 && environment("NO_COLOR").value_or("").empty();
  write_errors(break_in_answer() + (is_dim ? "\x1b[2m" + terminal_safe(text) + "\x1b[22m" : terminal_safe(text)));
  thinking_is_open = true;
}

// A blank line sets it off from an answer in the same place.
void end_thinking() {
  erase_status();
  if (std::exchange(thinking_is_open, false)) write_errors(platform::outputs_are_merged() ? "\n\n" : "\n");
}

void note(std::string_view text) {
  end_thinking();
  write_errors(fmt::format("{}{}: {}\n", break_in_answer(), name_of_program, terminal_safe(text)));
}

void warn_once(const std::string& text) {
  static std::set<std::string> given;
  if (given.insert(text).second) note("warning: " + text);
}

void show_status(std::string_view text) {
  const std::size_t columns = status_columns();
  if (columns == 0) return;
  std::string line;
  std::size_t used = 0;
  for (const char byte : terminal_safe(text)) {
    if (!is_continuation(byte) && ++used >= columns) break;  // A line that wraps could not be replaced.
    line += byte == '\n' || byte == '\t' ? ' ' : byte;
  }
  write_errors("\r" + line + "\x1b[K");
  status_is_shown = true;
}

void erase_status() {
  if (std::exchange(status_is_shown, false)) write_errors("\r\x1b[K");
}

std::size_t status_columns() {
  constexpr std::size_t kUsualColumns = 80;
  const std::optional<std::size_t> columns = platform::terminal_columns(platform::standard_errors());
  if (!columns || environment("TERM") == "dumb") return 0;
  return *columns != 0 ? *columns : kUsualColumns;
}

}  // namespace powerinfer::client
