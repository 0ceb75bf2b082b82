#pragma once

#include <cstddef>
#include <string>
#include <utility>

namespace powerinfer {

// What one more token adds to the reply of a model that thinks.
struct ReplyParts {
  std::string thinking;
  std::string call;               // the name of a function, whose arguments follow as the answer
  std::string answer;             // bytes that were held back, or a part of the token's
  bool answer_has_token = false;  // all of the token belongs to the answer, after those bytes
};

// Counts the tokens of thinking. Those of a marker count once it is known to open some.
class ThinkingCount {
 public:
  void add_undecided() { ++undecided_; }
  void decide(bool is_thinking) { total_ += std::exchange(undecided_, 0) * (is_thinking ? 1 : 0); }
  std::size_t total() const { return total_; }

 private:
  std::size_t undecided_ = 0;
  std::size_t total_ = 0;
};

}  // namespace powerinfer
