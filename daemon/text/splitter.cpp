#include "daemon/text/splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <string>

#include "daemon/text/spelling.hpp"
#include "protocol/error.hpp"

namespace powerinfer::tokenizing {
namespace {

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Hugging Face runs its patterns with Oniguruma, whose \s leaves out U+180E.
std::string in_pcre_dialect(std::string_view published) {
  constexpr std::string_view kSpace = R"(\t-\r\x{85}\p{Z})";
  // Trying `\s+$` again from each space of a run would take quadratic time.
  const std::string pattern = replace_all(published, R"(\s+$)", R"((?<!\s)\s++\z)");
  std::string result;
  bool in_class = false;
  for (std::size_t at = 0; at < pattern.size();) {
    const std::string_view item = std::string_view(pattern).substr(at, pattern[at] == '\\' ? 2 : 1);
    at += item.size();
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == R"(\s)") {
      result += in_class ? std::string(kSpace) : fmt::format("[{}]", kSpace);
    } else if (item == R"(\S)") {
      result += fmt::format("[^{}]", kSpace);
    } else {
      result += item;
    }
  }
  return result;
}

Splitter::Pattern compile_pattern(std::string_view published) {
  const std::string source = in_pcre_dialect(published);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Splitter::Pattern pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!pattern) fail(ErrorKind::kInternal, "PCRE2 cannot compile {}: {}", source, pcre_message(error));
  // Where executable memory is forbidden this fails, and the interpreter finds the same matches.
  pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);
  return pattern;
}

// The memory that one thread's matching needs.
class Search {
 public:
  Search() {
    if (!match_ || !context_) throw std::bad_alloc();
    // The patterns take linear time, so the limit on steps could only refuse a long word.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<std::uint32_t>::max());
  }

  void split(std::span<const Splitter::Pattern> patterns, std::string_view text, const Splitter::Visitor& visit) {
    if (text.empty()) return;
    if (patterns.empty()) return visit(text);
    for (std::size_t at = 0; at < text.size();) {
      const auto [start, end] = next_match(patterns.front(), text, at);
      split(patterns.subspan(1), text.substr(at, start - at), visit);
      split(patterns.subspan(1), text.substr(start, end - start), visit);
      at = end;
    }
  }

 private:
  // An empty range at the end of the text if there is none.
  std::array<std::size_t, 2> next_match(const Splitter::Pattern& pattern, std::string_view text, std::size_t from) {
    const int status = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (status == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (status < 0) {
      fail(ErrorKind::kTooLarge, "cannot split the text into words ({}); send less of it", pcre_message(status));
    }
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match_.get());
    return {range[0], range[1]};
  }

  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{pcre2_match_data_create(1, nullptr),
                                                                        pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_{pcre2_match_context_create(nullptr),
                                                                                pcre2_match_context_free};
};

}  // namespace

Splitter::Splitter(std::span<const std::string_view> patterns) {
  for (const std::string_view pattern : patterns) patterns_.push_back(compile_pattern(pattern));
}

void Splitter::split(std::string_view text, const Visitor& visit) const { Search().split(patterns_, text, visit); }

}  // namespace powerinfer::tokenizing
