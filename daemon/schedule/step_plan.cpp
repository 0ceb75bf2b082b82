#include "daemon/schedule/step_plan.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>

namespace powerinfer {
namespace {

// A job yields to those of a higher priority for so many steps, and so never starves.
constexpr std::array<std::uint64_t, 3> kPatience{0, 2 * kMaxRunning, 8 * kMaxRunning};

// Users take places in turn, and each one's priorities order only their own jobs. The stalled come last.
std::vector<std::size_t> line_up(std::span<const Claim> claims) {
  std::vector<std::size_t> line(claims.size());
  std::iota(line.begin(), line.end(), 0);
  std::ranges::stable_sort(line, {},
                           [&](std::size_t i) { return std::pair(claims[i].is_stalled, claims[i].priority); });
  std::map<UserId, std::size_t> places;
  std::vector<std::size_t> rounds(claims.size());
  for (const std::size_t i : line) rounds[i] = places[claims[i].user]++;
  std::ranges::stable_sort(line, {}, [&](std::size_t i) { return std::tuple(claims[i].is_stalled, rounds[i], i); });
  return line;
}

// The head of the line runs, as far as there are places and room. The first runs whatever it needs.
std::vector<std::size_t> admit(std::span<const Claim> claims, std::uint64_t room, std::vector<std::size_t>& paused) {
  std::vector<std::size_t> running;
  std::uint64_t bytes = 0;
  bool is_full = false;
  for (const std::size_t i : line_up(claims)) {
    const Claim& claim = claims[i];
    // One that only just fits would soon be paused again, with its work lost.
    const std::uint64_t margin = claim.held_bytes == 0 ? claim.bytes / 4 : 0;
    is_full = is_full || claim.is_stalled || running.size() == kMaxRunning ||
              (!running.empty() && bytes + claim.bytes + margin > room);
    if (!is_full) {
      running.push_back(i);
      bytes += claim.bytes;
    } else if (claim.held_bytes == 0 || running.empty() || bytes + claim.held_bytes <= room) {
      bytes += claim.held_bytes;
    } else {
      paused.push_back(i);
    }
  }
  return running;
}

}  // namespace

StepPlan plan_step(std::span<const Claim> claims, std::uint64_t room) {
  StepPlan plan;
  std::vector<std::size_t> running = admit(claims, room, plan.paused);
  if (running.empty()) return plan;
  std::ranges::stable_sort(running, {}, [&](std::size_t i) {
    return claims[i].last_step + kPatience[static_cast<std::size_t>(claims[i].priority)];
  });
  const std::size_t leader = running.front();
  const Claim& lead = claims[leader];
  // Drafts spend arithmetic that a lone reply leaves idle, and that others would use better.
  if (running.size() == 1) {
    plan.parts.push_back({leader, std::min(lead.tokens + lead.draft_tokens, lead.batch_size)});
    return plan;
  }
  std::erase_if(running, [&](std::size_t i) {
    return i != leader &&
           (lead.is_alone || claims[i].is_alone || claims[i].model != lead.model || claims[i].pass != lead.pass);
  });

  // Replies ride along in every step of their model. Only the leader's first token goes before them.
  std::size_t left = lead.batch_size - (lead.is_prompt ? 1 : 0);
  Priority best_reply = Priority::kBackground;
  for (const std::size_t i : running) {
    if (claims[i].is_prompt || left == 0) continue;
    left -= plan.parts.emplace_back(StepPlan::Part{i, std::min(left, claims[i].tokens)}).tokens;
    best_reply = std::min(best_reply, claims[i].priority);
  }
  const bool has_replies = !plan.parts.empty();
  left += lead.is_prompt ? 1 : 0;
  // A long step is a long gap in each reply, so prompts take less of it unless they outrank them.
  std::size_t modest = has_replies ? std::max<std::size_t>(1, lead.batch_size / 4) : left;
  Priority best_prompt = Priority::kBackground;
  for (const std::size_t i : running) {
    const Claim& claim = claims[i];
    // Nor does a prompt lengthen the step that ends a more urgent one.
    if (!claim.is_prompt || claim.priority > best_prompt) continue;
    const std::size_t tokens = std::min({claim.tokens, left, claim.priority < best_reply ? left : modest});
    if (tokens == 0) continue;
    plan.parts.push_back({i, tokens});
    best_prompt = claim.priority;
    left -= tokens;
    modest -= std::min(modest, tokens);
  }
  return plan;
}

}  // namespace powerinfer
