#include "daemon/text/chat/jinja/marked_text.hpp"

#include <algorithm>

namespace powerinfer::jinja {

Text::Text() = default;
Text::Text(std::string_view bytes, Origin origin) { append(bytes, origin); }
Text::Text(const Text&) = default;
Text::Text(Text&&) noexcept = default;
Text& Text::operator=(const Text&) = default;
Text& Text::operator=(Text&&) noexcept = default;  // NOLINT(bugprone-exception-escape)
Text::~Text() = default;

void Text::pay_to_grow(std::size_t bytes) const {
  if (bytes > kMaxTextBytes - size()) fail(ErrorKind::kTooLarge, "a text grows past {} MiB", kMaxTextBytes >> 20);
  Budget::spend_on_copy(bytes);
}

void Text::append(std::string_view bytes, Origin origin) {
  pay_to_grow(bytes.size());
  bytes_.append(bytes.data(), bytes.size());
  origins_.append(bytes.size(), origin);
}

void Text::append(const Text& other, std::size_t begin, std::size_t end) {
  pay_to_grow(end - begin);
  bytes_.append(other.bytes_, begin, end - begin);
  origins_.append(other.origins_, begin, end - begin);
}

Text Text::part(std::size_t begin, std::size_t end) const {
  Text result;
  result.append(*this, begin, end);
  return result;
}

Text Text::repeated(std::size_t times) const {
  Text result;
  if (empty() || times == 0) return result;
  const std::size_t total = size() * std::min(times, kMaxTextBytes + 1);
  result.pay_to_grow(total);
  result.bytes_.reserve(total);
  result.origins_.reserve(total);
  result.append(*this);
  while (result.size() < total) result.append(result, 0, std::min(result.size(), total - result.size()));
  return result;
}

}  // namespace powerinfer::jinja
