#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/engine/command_list.hpp"
#include "daemon/engine/prefix_cache.hpp"

namespace powerinfer {

enum class Priority { kInteractive, kNormal, kBackground };

// What a job could do next.
struct Demand {
  std::size_t tokens = 0;
  bool is_prompt = false;        // if not, each of its tokens is the newest of a reply
  bool is_alone = false;         // it shares no step
  std::uint64_t held_bytes = 0;  // of keys and values
  std::uint64_t bytes = 0;       // that it will hold once it has computed every token that it knows
  std::size_t draft_tokens = 0;  // that it may add, if nobody else runs
};

struct Claim : Demand {
  UserId user = 0;
  Priority priority = Priority::kNormal;
  std::uint64_t model = 0;
  std::size_t batch_size = 1;   // of that model
  std::uint64_t last_step = 0;  // that it had a part in, or before which it came
  bool is_stalled = false;      // its client is not reading
  Pass pass;                    // it shares steps only with others of the same
};

// Its numbers are those of the claims.
struct StepPlan {
  struct Part {
    std::size_t claim;
    std::size_t tokens;
  };

  std::vector<std::size_t> paused;  // must give up their pages first
  std::vector<Part> parts;          // all of one model; none if nothing can run
};

constexpr std::size_t kMaxRunning = 16;

// Chooses who shares the next step. `claims` are in their order of arrival, and `room` is for all their pages.
StepPlan plan_step(std::span<const Claim> claims, std::uint64_t room);

}  // namespace powerinfer
