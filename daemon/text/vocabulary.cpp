#include "daemon/text/vocabulary.hpp"

#include <algorithm>

#include "daemon/text/spelling.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {
namespace {

// Files often name only one of the tokens that their model ends a turn with.
class KnownEnds {
 public:
  explicit KnownEnds(const TokenStrings& spellings) {
    for (Token token = 0; token < spellings.size(); ++token) {
      // To gpt-oss, <|end|> ends only one of a turn's messages. To Gemma, </s> is a tag of HTML.
      if (spellings[token] == "<|return|>") std::erase(ends_, "<|end|>");
      if (spellings[token] == "<end_of_turn>") std::erase(ends_, "</s>");
    }
  }

  bool contains(std::string_view spelling) const { return std::ranges::find(ends_, spelling) != ends_.end(); }

 private:
  std::vector<std::string_view> ends_{"</s>",
                                      "<|endoftext|>",
                                      "<|end_of_text|>",
                                      "<|im_end|>",
                                      "<|eot_id|>",
                                      "<|eom_id|>",
                                      "<|end|>",
                                      "<|EOT|>",
                                      "<EOT>",
                                      "▁<EOT>",
                                      "<end_of_turn>",
                                      "<|end_of_turn|>",
                                      "<|END_OF_TURN_TOKEN|>",
                                      "<|return|>",
                                      "<|call|>",
                                      "<｜end▁of▁sentence｜>"};
};

bool is_bracketed(std::string_view spelling) { return spelling.starts_with('<') && spelling.ends_with('>'); }

Token checked_token(std::int64_t id, std::string_view key, Token size) {
  if (id < 0 || id >= size) {
    fail(ErrorKind::kBadModel, "{} names token {}, but the vocabulary has {}; convert or download the model again", key,
         id, size);
  }
  return static_cast<Token>(id);
}

std::optional<Token> named_token(const Metadata& metadata, std::string_view key, Token size) {
  const std::optional<std::int64_t> id = metadata.integer(key);
  return id ? std::optional(checked_token(*id, key, size)) : std::nullopt;
}

bool is_sentence_piece(const Metadata& metadata) {
  const std::optional<std::string> model = metadata.string(kModelKey);
  if (!model) fail(ErrorKind::kBadModel, "it has no tokenizer ({} is missing); convert the model again", kModelKey);
  if (*model != kSentencePieceModel && *model != kByteLevelModel) {
    fail(ErrorKind::kUnsupportedModel,
         "its tokenizer is \"{:.80}\"; only llama (SentencePiece) and gpt2 (byte-level BPE) are supported", *model);
  }
  return *model == kSentencePieceModel;
}

TokenStrings read_spellings(const Metadata& metadata) {
  const Metadata::Strings* tokens = metadata.strings(kTokensKey);
  if (tokens == nullptr || tokens->empty()) {
    fail(ErrorKind::kBadModel, "it has no vocabulary ({} is missing or empty); convert the model again", kTokensKey);
  }
  if (tokens->size() > kMaxVocabulary) {
    fail(ErrorKind::kUnsupportedModel, "its vocabulary has {} tokens; the limit is {}", tokens->size(), kMaxVocabulary);
  }
  TokenStrings spellings;
  for (const std::string& token : *tokens) spellings.push_back(token);
  return spellings;
}

TokenType stated_type(std::int64_t number, Token token) {
  if (number < 0 || number > static_cast<int>(TokenType::kByte)) {
    fail(ErrorKind::kBadModel, "token {} has the unknown type {}; convert or download the model again", token, number);
  }
  return number == 0 ? TokenType::kNormal : static_cast<TokenType>(number);
}

TokenType type_by_spelling(std::string_view spelling, const KnownEnds& known_ends) {
  const bool control = spelling == "<unk>" || known_ends.contains(spelling) || looks_like_control(spelling);
  return control ? TokenType::kControl : TokenType::kNormal;
}

// Converters have marked padding and control tokens as user-defined, which would let any text produce them.
TokenType repaired_type(const Vocabulary& vocabulary, Token token, TokenType type, const KnownEnds& known_ends) {
  const std::string_view spelling = vocabulary.spellings[token];
  if (type == TokenType::kNormal || type == TokenType::kByte) {
    return vocabulary.sentence_piece && fallback_byte(spelling) ? TokenType::kByte : TokenType::kNormal;
  }
  if (spelling == padding_spelling(token)) return TokenType::kUnused;
  if (type == TokenType::kUnknown) return TokenType::kControl;
  if (type == TokenType::kUserDefined && (looks_like_control(spelling) || known_ends.contains(spelling))) {
    return TokenType::kControl;
  }
  return type;
}

std::vector<TokenType> read_types(const Metadata& metadata, const Vocabulary& vocabulary, const KnownEnds& known_ends) {
  const Metadata::Integers* numbers = metadata.integers(kTypesKey);
  if (numbers != nullptr) require_one_for_each_token(kTypesKey, numbers->size(), vocabulary.size());
  std::vector<TokenType> types(vocabulary.size());
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const TokenType type = numbers != nullptr ? stated_type((*numbers)[token], token)
                                              : type_by_spelling(vocabulary.spellings[token], known_ends);
    types[token] = repaired_type(vocabulary, token, type, known_ends);
  }
  return types;
}

// A default holds only for a token that can play the part: 11 is Falcon's end of text, but GPT-2's comma.
std::optional<Token> default_token(const Vocabulary& vocabulary, Token in_sentence_piece) {
  const Token token = vocabulary.sentence_piece ? in_sentence_piece : 11;
  if (token >= vocabulary.size()) return std::nullopt;
  const bool fits = vocabulary.types[token] == TokenType::kControl || is_bracketed(vocabulary.spellings[token]);
  return fits ? std::optional(token) : std::nullopt;
}

std::vector<Token> read_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary,
                                   const KnownEnds& known_ends) {
  std::vector<Token> ends = listed_tokens(metadata, kEndTokensKey, vocabulary.size());
  for (const Token token : listed_tokens(metadata, kEosListKey, vocabulary.size())) ends.push_back(token);
  if (vocabulary.eos) ends.push_back(*vocabulary.eos);
  for (const char* key : {kEotKey, kEomKey}) {
    if (const std::optional<Token> token = named_token(metadata, key, vocabulary.size())) ends.push_back(*token);
  }
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.types[token] == TokenType::kControl && known_ends.contains(vocabulary.spellings[token])) {
      ends.push_back(token);
    }
  }
  std::sort(ends.begin(), ends.end());
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return ends;
}

// An end token may also be plain text, such as a newline, which prompts must still be able to hold.
void mark_as_control(Vocabulary& vocabulary, Token token) {
  TokenType& type = vocabulary.types[token];
  if (type != TokenType::kByte && is_bracketed(vocabulary.spellings[token])) type = TokenType::kControl;
}

std::string piece_of(const Vocabulary& vocabulary, Token token) {
  const std::string_view spelling = vocabulary.spellings[token];
  const TokenType type = vocabulary.types[token];
  if (type == TokenType::kControl || type == TokenType::kUnused) return {};
  if (type == TokenType::kByte) return {*fallback_byte(spelling)};
  if (vocabulary.sentence_piece) return unmark_spaces(spelling);
  std::optional<std::string> bytes = type == TokenType::kNormal ? unspell_bytes(spelling) : std::nullopt;
  return bytes ? std::move(*bytes) : std::string(spelling);
}

}  // namespace

Vocabulary::Vocabulary(const Metadata& metadata)
    : sentence_piece(is_sentence_piece(metadata)), spellings(read_spellings(metadata)) {
  const KnownEnds known_ends(spellings);
  types = read_types(metadata, *this, known_ends);
  bos = metadata.contains(kBosKey) ? named_token(metadata, kBosKey, size()) : default_token(*this, 1);
  eos = metadata.contains(kEosKey) ? named_token(metadata, kEosKey, size()) : default_token(*this, 2);
  end_tokens = read_end_tokens(metadata, *this, known_ends);
  if (bos) mark_as_control(*this, *bos);
  for (const Token token : end_tokens) mark_as_control(*this, token);
  for (Token token = 0; token < size(); ++token) pieces.push_back(piece_of(*this, token));
}

std::vector<Token> listed_tokens(const Metadata& metadata, std::string_view key, Token size) {
  std::vector<Token> tokens;
  if (const Metadata::Integers* ids = metadata.integers(key)) {
    for (const std::int64_t id : *ids) tokens.push_back(checked_token(id, key, size));
  }
  return tokens;
}

void require_one_for_each_token(std::string_view key, std::size_t items, Token size) {
  if (items == static_cast<std::size_t>(size)) return;
  fail(ErrorKind::kBadModel, "{} has {} items for {} tokens; convert or download the model again", key, items, size);
}

}  // namespace powerinfer::tokenizing
