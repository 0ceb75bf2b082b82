#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace powerinfer::tokenizing {

// Cuts text into words with a series of regular expressions. Each one cuts every piece that the one before left, on
// both sides of each match, so the words add up to the text.
class Splitter {
 public:
  using Visitor = std::function<void(std::string_view word)>;

  // The patterns are written as in tokenizer.json. None may match empty text.
  explicit Splitter(std::span<const std::string_view> patterns);

  // `text` is valid UTF-8.
  void split(std::string_view text, const Visitor& visit) const;

  using Pattern = std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)>;

 private:
  std::vector<Pattern> patterns_;
};

}  // namespace powerinfer::tokenizing
