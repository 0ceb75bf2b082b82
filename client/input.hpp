#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Text as people save it, turned into UTF-8 with plain newlines. No input may be longer than the protocol's line.
namespace powerinfer::client {

// Takes UTF-8, and UTF-16 or UTF-32 with a byte-order mark. `source` names the input in errors.
std::string decode_text(std::string bytes, std::string_view source);

std::string read_text_file(const std::filesystem::path& path);

bool input_is_terminal();
// Standard input to its end, however long that takes. After two silent seconds it says, once, that it is waiting,
// and adds `remedy`.
std::string read_standard_input(std::string_view remedy);

// Standard input a line at a time, each as soon as it has come.
class InputLines {
 public:
  // Without its line ending; nothing at the end.
  std::optional<std::string> next();

 private:
  std::string pending_;
  bool ended_ = false;
  std::size_t count_ = 0;
};

}  // namespace powerinfer::client
