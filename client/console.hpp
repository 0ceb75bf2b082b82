#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/json.hpp"

// Everything that pi writes goes through here: answers to standard output, and all else to standard error.
namespace powerinfer::client {

// Nobody reads standard output any more, as after `| head`.
class OutputClosed : public std::exception {};

// The whole of a program: gives its exit status, and shows what it throws. `name` begins each note.
int run_program(std::string name, const std::function<int()>& program);
const std::string& program_name();

// The text with control characters spelt out as in JSON, but for tab and newline. Carriage returns are dropped.
std::string terminal_safe(std::string_view text);

// Exact into a pipe or a file, and terminal_safe() on a terminal.
void print(std::string_view text);
// For the program's own escape sequences.
void print_unchecked(std::string_view text);
void print_line(std::string_view text);
void print_json(const Json& value);
// Ends the line that print() left open, if it did.
void end_line();
bool output_is_terminal();

using Table = std::vector<std::vector<std::string>>;
std::string format_table(const Table& rows);
inline void print_table(const Table& rows) { print(format_table(rows)); }

// On standard error, as it is but for terminal_safe().
void report(std::string_view text);
// A model's thinking goes there too, dim on a terminal. Any other output ends its line, as does end_thinking().
void report_thinking(std::string_view text);
void end_thinking();
// A line there, after the program's name.
void note(std::string_view text);
// A note, unless this run of pi has given the same warning before.
void warn_once(const std::string& text);
// One line on a terminal's standard error. The next status replaces it, and any other output erases it.
void show_status(std::string_view text);
void erase_status();
// The width of standard error's terminal, or 0 if it is not one that can show a status.
std::size_t status_columns();

}  // namespace powerinfer::client
