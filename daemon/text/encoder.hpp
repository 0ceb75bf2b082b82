#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "daemon/model/metadata.hpp"
#include "daemon/text/pre_tokenizers.hpp"
#include "daemon/text/vocabulary.hpp"

namespace powerinfer::tokenizing {

// Encodes the text between added tokens. The vocabulary must outlive it.
class Encoder {
 public:
  virtual ~Encoder() = default;
  // Appends to `tokens`. `text` is valid UTF-8.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;
};

std::unique_ptr<Encoder> make_byte_level_encoder(const Metadata& metadata, const Vocabulary& vocabulary,
                                                 const PreTokenizer& pre_tokenizer);
// It puts no space before the text.
std::unique_ptr<Encoder> make_sentence_piece_encoder(const Metadata& metadata, const Vocabulary& vocabulary);

// Throws invalid_params, naming the character that the byte at `at` is part of.
[[noreturn]] void refuse_character(std::string_view word, std::size_t at);

}  // namespace powerinfer::tokenizing
