#include <array>
#include <bit>
#include <optional>

#include "daemon/text/encoder.hpp"
#include "daemon/text/merging.hpp"
#include "daemon/text/spelling.hpp"
#include "daemon/text/unicode.hpp"

namespace powerinfer::tokenizing {
namespace {

// A higher score gives a lower rank, and equal scores equal ranks.
std::uint32_t rank_of_score(double score) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(score) + 0.0F);  // -0 becomes 0
  return bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits;
}

// The leading spaces and what follows them, up to the next space.
std::string_view first_word(std::string_view text) {
  return text.substr(0, text.find(' ', text.find_first_not_of(' ')));
}

// It works on text with plain spaces, which are a third as long as their marks.
class SentencePieceEncoder final : public Encoder {
 public:
  SentencePieceEncoder(const Metadata& metadata, const Vocabulary& vocabulary)
      : pieces_(vocabulary.pieces), ranks_(vocabulary.size()) {
    byte_tokens_.fill(kNoToken);
    for (Token token = 0; token < vocabulary.size(); ++token) add(vocabulary, token);
    if (const Metadata::Reals* scores = metadata.reals(kScoresKey)) {
      require_one_for_each_token(kScoresKey, scores->size(), vocabulary.size());
      std::transform(scores->begin(), scores->end(), ranks_.begin(), rank_of_score);
    }
    // A vocabulary that came from tokenizer.json is defined by its merges, which scores can only approximate.
    const Metadata::Strings* merges = metadata.strings(kMergesKey);
    if (merges != nullptr && !merges->empty()) merges_.emplace(*merges, index_of_text_tokens(vocabulary));
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    const std::string plain = unmark_spaces(text);
    SymbolChain chain;
    for (std::string_view rest = plain; !rest.empty();) {
      const std::string_view word = tokens_span_words_ ? rest : first_word(rest);
      encode_word(word, chain, tokens);
      rest.remove_prefix(word.size());
    }
  }

 private:
  void add(const Vocabulary& vocabulary, Token token) {
    const std::string_view piece = vocabulary.pieces[token];
    if (vocabulary.types[token] == TokenType::kByte) byte_tokens_[static_cast<unsigned char>(piece[0])] = token;
    // SentencePiece marks every space of the text, so it never produces a token that is spelt with a plain one.
    if (vocabulary.types[token] != TokenType::kNormal || vocabulary.spellings[token].find(' ') != std::string::npos) {
      return;
    }
    pieces_.add(token);
    tokens_span_words_ = tokens_span_words_ || first_word(piece).size() < piece.size();
  }

  void encode_word(std::string_view word, SymbolChain& chain, std::vector<Token>& tokens) const {
    chain.reset(word);
    for (std::uint32_t at = 0; at < word.size();) {
      const auto length = static_cast<std::uint32_t>(character_length(word[at]));
      chain.set(at, length, pieces_.find(word.substr(at, length)));
      at += length;
    }
    chain.merge([this](Token left, Token right, std::string_view joined) {
      if (merges_) return merges_->find(left, right);
      const Token token = pieces_.find(joined);
      return token == kNoToken ? Merge{} : Merge{ranks_[token], token};
    });
    chain.for_each([&](Token token, std::size_t start, std::size_t length) {
      if (token == kNoToken) return append_bytes(word.substr(start, length), tokens);
      tokens.push_back(token);
    });
  }

  void append_bytes(std::string_view character, std::vector<Token>& tokens) const {
    for (const char byte : character == " " ? kSpaceMark : character) {
      const Token token = byte_tokens_[static_cast<unsigned char>(byte)];
      if (token == kNoToken) refuse_character(character, 0);
      tokens.push_back(token);
    }
  }

  TokenIndex pieces_;
  std::vector<std::uint32_t> ranks_;
  std::optional<MergeTable> merges_;
  std::array<Token, 256> byte_tokens_{};
  // If none does, merging word by word gives the same tokens and stays in the cache.
  bool tokens_span_words_ = false;
};

}  // namespace

std::unique_ptr<Encoder> make_sentence_piece_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceEncoder>(metadata, vocabulary);
}

}  // namespace powerinfer::tokenizing
