#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/piece_trie.hpp"
#include "daemon/text/token.hpp"

namespace powerinfer {

struct EncodeOptions {
  bool add_special = true;     // add the BOS and EOS that the vocabulary asks for
  bool parse_special = false;  // the spelling of a control token becomes that token
  bool space_prefix = true;    // put the space first that the vocabulary asks for
};

struct TextPart {
  std::string_view text;
  bool parse_special;
};

// SentencePiece or byte-level BPE, as a model's `tokenizer.ggml.*` keys describe it. It keeps no reference to the
// metadata, and any number of threads may use one at once.
class Tokenizer {
 public:
  // Throws bad_model or unsupported_model, with a message that expects the file's name before it.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Throws invalid_params for text that is not UTF-8, or that the vocabulary has no token for.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;
  // Encodes the parts as one text, without BOS or EOS. A control token is recognised only where all of its spelling
  // lies in parts with parse_special, and so are the added tokens in `guarded`.
  std::vector<Token> encode_parts(std::span<const TextPart> parts, bool space_prefix = true,
                                  std::span<const Token> guarded = {}) const;
  // The token that has this whole text to itself, control tokens included.
  std::optional<Token> single_token(std::string_view text) const;
  // The inverse of encode(): without control tokens, or the space that SentencePiece puts first. Tokens that stop
  // inside a character give bytes that are not UTF-8.
  std::string decode(std::span<const Token> tokens) const;

  // The bytes that a generated token adds to a reply; none for a control token. Like decode() and spelling(), it
  // throws invalid_params for an id outside the vocabulary.
  std::string_view piece(Token token) const;
  // As the vocabulary writes it, such as "<|im_end|>" or "<0x0A>".
  std::string_view spelling(Token token) const;
  // The first call makes it.
  const PieceTrie& piece_trie() const;

  std::span<const Token> end_tokens() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  bool adds_bos() const;
  bool adds_space_prefix() const;
  std::size_t size() const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace powerinfer
