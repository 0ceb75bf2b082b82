#include "daemon/text/tokenizer.hpp"

#include <algorithm>
#include <mutex>

#include "daemon/text/added_tokens.hpp"
#include "daemon/text/encoder.hpp"
#include "daemon/text/spelling.hpp"
#include "daemon/text/unicode.hpp"
#include "protocol/error.hpp"
#include "protocol/utf8.hpp"

namespace powerinfer {
namespace tokenizing {

// Which stretches of text between added tokens get a space before them.
enum class SpacePrefix {
  kNone,
  kEach,            // as in SentencePiece
  kEachIfMissing,   // Hugging Face's Metaspace with the scheme "always"
  kFirstIfMissing,  // and with "first"
};

namespace {

// Offsets in a word have 32 bits, and normalising can triple its length.
constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;

SpacePrefix space_prefix_of(const Metadata& metadata, const Vocabulary& vocabulary) {
  if (!vocabulary.sentence_piece) {
    if (!metadata.flag(kAddSpaceKey).value_or(false)) return SpacePrefix::kNone;
    fail(ErrorKind::kUnsupportedModel, "{} is not supported with byte-level BPE", kAddSpaceKey);
  }
  if (!metadata.flag(kAddSpaceKey).value_or(true)) return SpacePrefix::kNone;
  const std::optional<std::string> scheme = metadata.string(kPrependSchemeKey);
  if (!scheme) return SpacePrefix::kEach;
  if (*scheme == "always") return SpacePrefix::kEachIfMissing;
  if (*scheme == "first") return SpacePrefix::kFirstIfMissing;
  fail(ErrorKind::kBadModel, "{} is \"{:.80}\", but should be always or first", kPrependSchemeKey, *scheme);
}

bool adds_token(const Metadata& metadata, std::string_view key, bool by_default, std::optional<Token> token) {
  const std::optional<bool> stated = metadata.flag(key);
  if (stated.value_or(false) && !token) {
    fail(ErrorKind::kBadModel, "it sets {} without naming that token; convert or download the model again", key);
  }
  return stated.value_or(by_default) && token;
}

struct ByteRange {
  std::size_t start;
  std::size_t end;
};

// Parts as one text, with the ranges of it where control tokens count. No two ranges touch.
struct JoinedText {
  std::string text;
  std::vector<ByteRange> trusted;
};

JoinedText join_parts(std::span<const TextPart> parts) {
  JoinedText joined;
  for (const TextPart& part : parts) {
    const std::size_t start = joined.text.size();
    if (part.text.size() > kMaxTextBytes - start) {
      fail(ErrorKind::kTooLarge, "the text is over {} MiB, the most that can be tokenized", kMaxTextBytes >> 20);
    }
    joined.text += part.text;
    if (!part.parse_special) continue;
    if (joined.trusted.empty() || joined.trusted.back().end != start) joined.trusted.push_back({start, start});
    joined.trusted.back().end = joined.text.size();
  }
  if (const std::size_t valid = valid_utf8_prefix(joined.text); valid < joined.text.size()) {
    fail(ErrorKind::kInvalidParams, "the text is not UTF-8 at byte {}; convert it to UTF-8", valid);
  }
  return joined;
}

}  // namespace
}  // namespace tokenizing

struct Tokenizer::Parts {
  using SpacePrefix = tokenizing::SpacePrefix;

  explicit Parts(const Metadata& metadata)
      : vocabulary(metadata),
        added_tokens(metadata, vocabulary),
        space_prefix(tokenizing::space_prefix_of(metadata, vocabulary)) {
    using namespace tokenizing;
    bool bos_by_default = true;
    if (vocabulary.sentence_piece) {
      encoder = make_sentence_piece_encoder(metadata, vocabulary);
      spaces_are_bytes = true;
      for (Token token = 0; token < vocabulary.size() && spaces_are_bytes; ++token) {
        spaces_are_bytes = vocabulary.spellings[token] != kSpaceMark;
      }
    } else {
      const PreTokenizer& pre_tokenizer = pre_tokenizer_of(metadata);
      encoder = make_byte_level_encoder(metadata, vocabulary, pre_tokenizer);
      bos_by_default = pre_tokenizer.adds_bos;
    }
    adds_bos = adds_token(metadata, kAddBosKey, bos_by_default, vocabulary.bos);
    adds_eos = adds_token(metadata, kAddEosKey, false, vocabulary.eos);
  }

  Token checked(Token token) const {
    if (token >= 0 && token < vocabulary.size()) return token;
    fail(ErrorKind::kInvalidParams, "token {} is outside the vocabulary, whose ids run from 0 to {}", token,
         vocabulary.size() - 1);
  }

  bool prefixes(bool first) const {
    return space_prefix != SpacePrefix::kNone && (first || space_prefix != SpacePrefix::kFirstIfMissing);
  }

  void encode_stretch(std::string_view text, bool may_prefix, std::vector<Token>& tokens) const {
    if (text.empty()) return;
    const bool has_space = text.starts_with(' ') || text.starts_with(tokenizing::kSpaceMark);
    if (may_prefix && prefixes(tokens.empty()) && (space_prefix == SpacePrefix::kEach || !has_space)) {
      encoder->encode(std::string(" ").append(text), tokens);
    } else {
      encoder->encode(text, tokens);
    }
  }

  mutable std::once_flag trie_is_made;
  mutable std::optional<PieceTrie> trie;
  tokenizing::Vocabulary vocabulary;
  tokenizing::AddedTokens added_tokens;
  SpacePrefix space_prefix;
  std::unique_ptr<tokenizing::Encoder> encoder;
  bool spaces_are_bytes = false;  // no token is a space mark, so one is encoded as its three bytes
  bool adds_bos = false;
  bool adds_eos = false;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_unique<Parts>(metadata)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const TextPart part{text, options.parse_special};
  std::vector<Token> tokens = encode_parts({&part, 1}, options.space_prefix);
  if (!options.add_special) return tokens;
  if (parts_->adds_bos && (tokens.empty() || tokens.front() != *bos())) tokens.insert(tokens.begin(), *bos());
  if (parts_->adds_eos) tokens.push_back(*eos());
  return tokens;
}

std::optional<Token> Tokenizer::single_token(std::string_view text) const {
  const std::vector<Token> tokens = encode(text, {.add_special = false, .parse_special = true, .space_prefix = false});
  return tokens.size() == 1 ? std::optional(tokens[0]) : std::nullopt;
}

std::vector<Token> Tokenizer::encode_parts(std::span<const TextPart> parts, bool space_prefix,
                                           std::span<const Token> guarded) const {
  const tokenizing::JoinedText joined = tokenizing::join_parts(parts);
  const std::string_view text = joined.text;
  auto range = joined.trusted.begin();
  std::vector<Token> tokens;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    if (!parts_->added_tokens.may_start_with(text[at])) continue;
    while (range != joined.trusted.end() && range->end <= at) ++range;
    const std::size_t trusted = range != joined.trusted.end() && range->start <= at ? range->end - at : 0;
    const tokenizing::AddedToken* added = parts_->added_tokens.match(text.substr(at), trusted);
    if (added == nullptr || (added->text.size() > trusted && std::ranges::count(guarded, added->token) != 0)) continue;
    const std::string_view before = text.substr(done, at - done);
    const std::string_view after = text.substr(at + added->text.size());
    parts_->encode_stretch(added->strips_left ? tokenizing::trim_end(before) : before, space_prefix, tokens);
    tokens.push_back(added->token);
    done = text.size() - (added->strips_right ? tokenizing::trim_start(after) : after).size();
  }
  parts_->encode_stretch(text.substr(done), space_prefix, tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  std::string stretch;
  bool first = true;
  const auto end_stretch = [&] {
    if (parts_->spaces_are_bytes) stretch = tokenizing::unmark_spaces(stretch);
    text.append(stretch, parts_->prefixes(first) && stretch.starts_with(' ') ? 1 : 0);
    stretch.clear();
    first = false;
  };
  // A space after a control token stays, or the words on its two sides would run together.
  for (const Token token : tokens) {
    const bool added = parts_->vocabulary.types[parts_->checked(token)] == tokenizing::TokenType::kUserDefined;
    if (added) end_stretch();
    (added ? text : stretch) += piece(token);
  }
  end_stretch();
  return text;
}

const PieceTrie& Tokenizer::piece_trie() const {
  std::call_once(parts_->trie_is_made, [this] { parts_->trie.emplace(parts_->vocabulary.pieces); });
  return *parts_->trie;
}

std::string_view Tokenizer::piece(Token token) const { return parts_->vocabulary.pieces[parts_->checked(token)]; }
std::string_view Tokenizer::spelling(Token token) const { return parts_->vocabulary.spellings[parts_->checked(token)]; }
std::span<const Token> Tokenizer::end_tokens() const { return parts_->vocabulary.end_tokens; }
std::optional<Token> Tokenizer::bos() const { return parts_->vocabulary.bos; }
std::optional<Token> Tokenizer::eos() const { return parts_->vocabulary.eos; }
bool Tokenizer::adds_bos() const { return parts_->adds_bos; }
bool Tokenizer::adds_space_prefix() const { return parts_->prefixes(true); }
std::size_t Tokenizer::size() const { return parts_->vocabulary.size(); }

}  // namespace powerinfer
