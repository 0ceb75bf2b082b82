#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <random>

#include "client/connection.hpp"
#include "client/console.hpp"
#include "client/input.hpp"
#include "protocol/utf8.hpp"
#include "tests/support/errors.hpp"

namespace powerinfer::testing {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

// The compiler encodes the literal, and this lays its units out as bytes.
template <class Unit>
std::string bytes_of(std::basic_string_view<Unit> units, bool big_endian) {
  std::string bytes;
  for (const Unit unit : units) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
  }
  return bytes;
}

TEST(DecodeText, GivesOneTextHoweverItWasSaved) {
  const std::string expected = "é世😀\nb\n";
  for (const char* saved : {"é世😀\nb\n", "\uFEFFé世😀\r\nb\r\n", "é世😀\rb\r"}) {
    EXPECT_EQ(client::decode_text(saved, "f"), expected);
  }
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(client::decode_text(bytes_of<char16_t>(u"\uFEFFé世😀\r\nb\r\n", big_endian), "f"), expected);
    EXPECT_EQ(client::decode_text(bytes_of<char32_t>(U"\uFEFFé世😀\r\nb\r\n", big_endian), "f"), expected);
  }
  EXPECT_EQ(client::decode_text("\xFF\xFE", "f"), "");
}

TEST(DecodeText, NamesThePlaceOfWhatIsNotText) {
  const std::vector<std::pair<std::string, std::string>> cases{{"a\nb\n\x93q", "byte 0x93 on line 3"},
                                                               {"a\xE4\xB8", "byte 0xE4"},
                                                               {"a\0b\0"s, "iconv -f UTF-16LE"},
                                                               {"\xFF\xFEx\0y"s, "UTF-16LE, but is damaged at byte 4"},
                                                               {"\xFE\xFF\xD8\x3D\0x"s, "damaged at byte 2"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::kInvalidParams, bad.second, [&] { client::decode_text(bad.first, "f"); }));
  }
}

TEST(TerminalSafe, LeavesNoControlCharacterInRandomBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() % 4 == 0 ? 0xC2 : random());
    const std::string safe = client::terminal_safe(bytes);
    ASSERT_EQ(valid_utf8_prefix(safe), safe.size());
    for (int code = 0; code < 0xA0; ++code) {
      if (code == '\t' || code == '\n' || (code >= 0x20 && code < 0x7F)) continue;
      ASSERT_EQ(safe.find((code < 0x80 ? ""s : "\xC2"s) + static_cast<char>(code)), std::string::npos) << code;
    }
  }
}

TEST(ClientConnection, FindsLinesHoweverTheyAreCutAndTellsTimeoutFromEnd) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  client::Connection near{Descriptor(ends[0])};
  client::Connection far{Descriptor(ends[1])};
  std::string stream;
  for (int i = 0; i < 300; ++i) stream += std::to_string(i * i) + '\n';

  std::mt19937 random(2);
  int received = 0;
  for (std::size_t at = 0, length = 0; at < stream.size(); at += length) {
    length = 1 + random() % 20;
    far.send_bytes(stream.substr(at, length));
    for (; const auto message = near.receive(0ms); ++received) ASSERT_EQ(message->as_integer(), received * received);
  }
  EXPECT_EQ(received, 300);
  EXPECT_FALSE(near.closed());

  far.finish_sending();
  EXPECT_FALSE(near.receive());
  EXPECT_TRUE(near.closed());
  EXPECT_TRUE(near.send("still heard"));
  EXPECT_EQ(far.receive(), Json("still heard"));
}

}  // namespace
}  // namespace powerinfer::testing
