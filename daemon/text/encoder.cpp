#include "daemon/text/encoder.hpp"

#include "daemon/text/unicode.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {

void refuse_character(std::string_view word, std::size_t at) {
  fail(ErrorKind::kInvalidParams,
       "the model's vocabulary has no token for the character U+{:04X}; remove it from the text",
       static_cast<unsigned>(code_point_at(word, at)));
}

}  // namespace powerinfer::tokenizing
