#include "daemon/schedule/draft_odds.hpp"

#include <algorithm>

namespace powerinfer {

// The clamps keep one step that the system interrupted from deciding much.
void StepCosts::record(std::size_t drafted, double seconds) {
  if (drafted != 0) {
    const auto count = static_cast<double>(drafted);
    const double cost = std::clamp((in_steps(seconds) - 1) / count, -0.5, 1.5);
    // A short draft's cost is mostly noise.
    token_cost_ = std::max(0.03, token_cost_ + (cost - token_cost_) * count / (count + 8));
    return;
  }
  plain_seconds_ = are_known() ? std::min(plain_seconds_, 1.5 * seconds) : seconds;
  plain_seconds_ += (std::min(seconds, 1.5 * plain_seconds_) - plain_seconds_) / 4;
  // A cost that stops all drafts would never be measured again.
  token_cost_ += (std::min(token_cost_, kUsualTokenCost) - token_cost_) / 256;
}

}  // namespace powerinfer
