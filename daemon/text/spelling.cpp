#include "daemon/text/spelling.hpp"

#include <array>
#include <charconv>

#include "protocol/utf8.hpp"

namespace powerinfer::tokenizing {
namespace {

// Visible Latin-1 characters stand for themselves, and the other 68 bytes take the code points from 256 on.
struct ByteAlphabet {
  static constexpr unsigned kEnd = 256 + 68;
  std::array<unsigned, 256> code_points{};
  std::array<int, kEnd> bytes{};

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    unsigned spare = 256;
    for (unsigned byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      code_points[byte] = visible ? byte : spare++;
      bytes[code_points[byte]] = static_cast<int>(byte);
    }
  }
};

constexpr ByteAlphabet kByteAlphabet;

}  // namespace

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

std::string unmark_spaces(std::string_view text) { return replace_all(text, kSpaceMark, " "); }

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const unsigned code_point = kByteAlphabet.code_points[static_cast<unsigned char>(byte)];
    if (code_point < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0 | code_point >> 6);
      spelling += static_cast<char>(0x80 | (code_point & 0x3F));
    }
  }
  return spelling;
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    unsigned code_point = static_cast<unsigned char>(spelling[at]);
    if (code_point >= 0x80) {
      if (code_point < 0xC2 || ++at == spelling.size() || !is_continuation(spelling[at])) return std::nullopt;
      code_point = (code_point - 0xC0) << 6 | (spelling[at] & 0x3F);
    }
    if (code_point >= ByteAlphabet::kEnd || kByteAlphabet.bytes[code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteAlphabet.bytes[code_point]);
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return std::nullopt;
  unsigned byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

std::string padding_spelling(Token token) { return "[PAD" + std::to_string(token) + "]"; }

bool looks_like_control(std::string_view spelling) {
  return (spelling.starts_with("<|") && spelling.ends_with("|>")) ||
         (spelling.starts_with("<｜") && spelling.ends_with("｜>"));
}

}  // namespace powerinfer::tokenizing
