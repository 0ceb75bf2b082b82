#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "daemon/text/chat/jinja/budget.hpp"

namespace powerinfer::jinja {

// Where a byte came from. The caller gives meaning to every value but kFromTemplate.
using Origin = char16_t;
constexpr Origin kFromTemplate = 0;

// UTF-8 whose every byte knows its origin. Growing past kMaxTextBytes throws too_large.
class Text {
 public:
  Text();
  explicit Text(std::string_view bytes, Origin origin = kFromTemplate);
  Text(const Text&);
  Text(Text&&) noexcept;
  Text& operator=(const Text&);
  Text& operator=(Text&&) noexcept;  // NOLINT(bugprone-exception-escape): equal allocators never copy
  ~Text();

  std::string_view view() const { return {bytes_.data(), bytes_.size()}; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(std::size_t at) const { return origins_[at]; }

  void append(std::string_view bytes, Origin origin = kFromTemplate);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, std::size_t begin, std::size_t end);
  Text part(std::size_t begin, std::size_t end) const;
  Text repeated(std::size_t times) const;

 private:
  void pay_to_grow(std::size_t bytes) const;

  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes_;
  std::basic_string<Origin, std::char_traits<Origin>, Metered<Origin>> origins_;  // [bytes]
};

}  // namespace powerinfer::jinja
