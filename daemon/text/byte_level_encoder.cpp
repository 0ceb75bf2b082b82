#include <array>

#include "daemon/text/encoder.hpp"
#include "daemon/text/merging.hpp"
#include "daemon/text/spelling.hpp"
#include "daemon/text/splitter.hpp"
#include "daemon/text/unicode.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {
namespace {

const Metadata::Strings& required_merges(const Metadata& metadata) {
  const Metadata::Strings* merges = metadata.strings(kMergesKey);
  if (merges == nullptr) {
    fail(ErrorKind::kBadModel, "its BPE vocabulary lacks {}; convert or download the model again", kMergesKey);
  }
  return *merges;
}

class ByteLevelEncoder final : public Encoder {
 public:
  ByteLevelEncoder(const Metadata& metadata, const Vocabulary& vocabulary, const PreTokenizer& pre_tokenizer)
      : pre_tokenizer_(pre_tokenizer),
        splitter_(pre_tokenizer.patterns),
        spellings_(index_of_text_tokens(vocabulary)),
        merges_(required_merges(metadata), spellings_) {
    for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = spellings_.find(spell_bytes(std::string(1, static_cast<char>(byte))));
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    const std::string normalised = pre_tokenizer_.nfc ? to_nfc(text) : std::string();
    SymbolChain chain;
    splitter_.split(pre_tokenizer_.nfc ? normalised : text,
                    [&](std::string_view word) { encode_word(word, chain, tokens); });
  }

 private:
  void encode_word(std::string_view word, SymbolChain& chain, std::vector<Token>& tokens) const {
    const Token whole = pre_tokenizer_.ignore_merges ? spellings_.find(spell_bytes(word)) : kNoToken;
    if (whole != kNoToken) return tokens.push_back(whole);
    chain.reset(word);
    for (std::uint32_t at = 0; at < word.size(); ++at) {
      const Token token = byte_tokens_[static_cast<unsigned char>(word[at])];
      if (token == kNoToken) refuse_character(word, at);
      chain.set(at, 1, token);
    }
    chain.merge([this](Token left, Token right, std::string_view) { return merges_.find(left, right); });
    chain.for_each([&](Token token, std::size_t, std::size_t) { tokens.push_back(token); });
  }

  const PreTokenizer& pre_tokenizer_;
  Splitter splitter_;
  TokenIndex spellings_;
  MergeTable merges_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Encoder> make_byte_level_encoder(const Metadata& metadata, const Vocabulary& vocabulary,
                                                 const PreTokenizer& pre_tokenizer) {
  return std::make_unique<ByteLevelEncoder>(metadata, vocabulary, pre_tokenizer);
}

}  // namespace powerinfer::tokenizing
