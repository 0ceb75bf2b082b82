#include <bit>

#include "daemon/text/hf_tokenizer.hpp"
#include "daemon/text/spelling.hpp"
#include "protocol/error.hpp"

// The field numbers are those of sentencepiece_model.proto.
namespace powerinfer::tokenizing {
namespace {

[[noreturn]] void refuse_model_bytes() {
  fail(ErrorKind::kBadModel, "it is cut short or is not a SentencePiece model; download it again");
}

// Walks the fields of one protocol buffer message.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t tag = varint();
    field = tag >> 3;
    number = 0;
    bytes = {};
    switch (tag & 7) {
      case 0:
        number = varint();
        break;
      case 1:
        take(8);
        break;
      case 2:
        bytes = take(varint());
        break;
      case 5:
        for (int shift = 0; shift < 32; shift += 8) number |= take_byte() << shift;
        break;
      default:
        refuse_model_bytes();
    }
    return true;
  }

  std::uint64_t field = 0;
  std::uint64_t number = 0;  // an integer, or the bits of a float
  std::string_view bytes;    // a string or a message

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) refuse_model_bytes();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t take_byte() { return static_cast<unsigned char>(take(1).front()); }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = take_byte();
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    refuse_model_bytes();
  }

  std::string_view rest_;
};

HfTokenizer::Entry read_piece(std::string_view message) {
  HfTokenizer::Entry entry{.type = TokenType::kNormal};
  for (FieldReader reader(message); reader.next();) {
    if (reader.field == 1) entry.spelling = reader.bytes;
    if (reader.field == 2) entry.score = std::bit_cast<float>(static_cast<std::uint32_t>(reader.number));
    if (reader.field != 3) continue;
    if (reader.number == 0 || reader.number > static_cast<unsigned>(TokenType::kByte)) refuse_model_bytes();
    entry.type = static_cast<TokenType>(reader.number);
  }
  if (entry.type == TokenType::kUserDefined) entry.spelling = unmark_spaces(entry.spelling);
  return entry;
}

void require_supported_setting(bool supported, std::string_view setting) {
  if (!supported) fail(ErrorKind::kUnsupportedModel, "a SentencePiece model that {} is not supported", setting);
}

void read_trainer_spec(std::string_view message) {
  constexpr std::uint64_t kBpeType = 2;
  bool bpe = false;
  for (FieldReader reader(message); reader.next();) {
    if (reader.field == 3) bpe = reader.number == kBpeType;
    if (reader.field == 24) require_supported_setting(reader.number == 0, "puts spaces at the ends of tokens");
  }
  require_supported_setting(bpe, "is not BPE (such as unigram)");
}

void read_normalizer_spec(std::string_view message, HfTokenizer& tokenizer) {
  tokenizer.add_space_prefix = true;
  bool removes_spaces = true;
  for (FieldReader reader(message); reader.next();) {
    if (reader.field == 2) require_supported_setting(reader.bytes.empty(), "normalises its text");
    if (reader.field == 3) tokenizer.add_space_prefix = reader.number != 0;
    if (reader.field == 4) removes_spaces = reader.number != 0;
    if (reader.field == 5) require_supported_setting(reader.number != 0, "leaves spaces unmarked");
  }
  require_supported_setting(!removes_spaces, "removes repeated spaces");
}

}  // namespace

void read_sentence_piece_model(std::string_view bytes, HfTokenizer& tokenizer) {
  std::int64_t pieces = 0;
  std::optional<std::string_view> trainer;
  std::optional<std::string_view> normalizer;
  for (FieldReader reader(bytes); reader.next();) {
    if (reader.field == 1) tokenizer.at(pieces++) = read_piece(reader.bytes);
    if (reader.field == 2) trainer = reader.bytes;
    if (reader.field == 3) normalizer = reader.bytes;
  }
  if (pieces == 0 || !trainer || !normalizer) refuse_model_bytes();
  read_trainer_spec(*trainer);
  read_normalizer_spec(*normalizer, tokenizer);
}

}  // namespace powerinfer::tokenizing
