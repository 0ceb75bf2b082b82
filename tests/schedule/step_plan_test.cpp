#include "daemon/schedule/step_plan.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace powerinfer {
namespace {

constexpr std::uint64_t kAmple = 1 << 30;
using Parts = std::map<std::size_t, std::size_t>;

Claim prompt(std::size_t tokens, Priority priority = Priority::kNormal, UserId user = 0) {
  return {{.tokens = tokens, .is_prompt = true, .bytes = 100}, user, priority, 1, 128, 1000};
}

Claim reply(Priority priority = Priority::kNormal, UserId user = 0) {
  return {{.tokens = 1, .held_bytes = 100, .bytes = 100}, user, priority, 1, 128, 1000};
}

Parts parts_of(const std::vector<Claim>& claims, std::uint64_t room = kAmple) {
  Parts parts;
  for (const auto [claim, tokens] : plan_step(claims, room).parts) parts[claim] = tokens;
  return parts;
}

TEST(StepPlan, FillsABatchWithPrompts) {
  EXPECT_EQ(parts_of({prompt(100), prompt(100), prompt(5)}), (Parts{{0, 100}, {1, 28}}));
}

TEST(StepPlan, GivesRoomForDraftsOnlyToAReplyThatRunsAlone) {
  Claim drafting = reply();
  drafting.draft_tokens = 15;
  EXPECT_EQ(parts_of({drafting}), (Parts{{0, 16}}));
  EXPECT_EQ(parts_of({drafting, drafting}), (Parts{{0, 1}, {1, 1}}));
  Claim elsewhere = reply();
  elsewhere.model = 2;
  EXPECT_EQ(parts_of({drafting, elsewhere}), (Parts{{0, 1}}));
  drafting.batch_size = 4;
  EXPECT_EQ(parts_of({drafting}), (Parts{{0, 4}}));
}

TEST(StepPlan, KeepsAPromptShortBesideRepliesUnlessItOutranksThem) {
  EXPECT_EQ(parts_of({prompt(1000), reply(), reply()}), (Parts{{0, 32}, {1, 1}, {2, 1}}));
  EXPECT_EQ(parts_of({reply(), prompt(1000, Priority::kInteractive)}), (Parts{{0, 1}, {1, 127}}));
}

TEST(StepPlan, LetsAnInteractiveRequestIntoTheNextStepPastAFullQueueAndAnotherModel) {
  std::vector<Claim> claims(100, prompt(1000));
  for (std::size_t i = 0; i < kMaxRunning; ++i) claims[i].last_step -= i;
  claims.push_back(prompt(10, Priority::kInteractive));
  EXPECT_EQ(parts_of(claims), (Parts{{100, 10}}));
  claims.back().model = 2;
  EXPECT_EQ(parts_of(claims), (Parts{{100, 10}}));
}

TEST(StepPlan, SharesThePlacesAmongUsersWhateverTheyCallTheirRequests) {
  std::vector<Claim> claims(40, reply(Priority::kInteractive, 1));
  claims.insert(claims.end(), 40, reply(Priority::kBackground, 2));
  const Parts parts = parts_of(claims);
  EXPECT_EQ(parts.size(), kMaxRunning);
  EXPECT_EQ(std::distance(parts.begin(), parts.lower_bound(40)), kMaxRunning / 2);
}

TEST(StepPlan, GivesNoUsersRoomToAnothersHigherPriority) {
  EXPECT_EQ(parts_of({reply(Priority::kBackground, 1), prompt(10, Priority::kInteractive, 2)}, 150), (Parts{{0, 1}}));
}

TEST(StepPlan, TakesPagesFromTheStalledFirstAndThenFromTheLatest) {
  std::vector<Claim> claims(4, reply());
  claims[0].is_stalled = true;
  EXPECT_EQ(plan_step(claims, 400).paused, (std::vector<std::size_t>{}));
  EXPECT_EQ(plan_step(claims, 300).paused, (std::vector<std::size_t>{0}));
  EXPECT_EQ(plan_step(claims, 200).paused, (std::vector<std::size_t>{3, 0}));
  EXPECT_EQ(parts_of(claims, 1), (Parts{{1, 1}}));
}

TEST(StepPlan, GivesABenchmarkStepsOfItsOwn) {
  std::vector<Claim> claims{prompt(128), reply()};
  claims[0].is_alone = true;
  EXPECT_EQ(parts_of(claims), (Parts{{0, 128}}));
  ++claims[0].last_step;
  EXPECT_EQ(parts_of(claims), (Parts{{1, 1}}));
}

// Requests whose bytes are their tokens. They come, stall and are paused at random.
TEST(StepPlan, KeepsItsLimitsAndFinishesEveryRequest) {
  struct Request {
    Claim claim;
    std::size_t known, last, computed = 0;
  };
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const std::size_t batch_size = std::array{1, 3, 32, 128}[seed % 4];
    const std::uint64_t room = 50 + random() % 1000;
    std::vector<Request> requests;
    std::size_t to_come = 60;
    std::size_t pauses = 0;
    for (std::uint64_t step = 1; to_come != 0 || !requests.empty(); ++step) {
      ASSERT_LT(step, 20000) << "seed " << seed;
      for (; to_come != 0 && random() % 3 != 0; --to_come) {
        const std::size_t known = 1 + random() % 60;
        const Claim claim{{.is_alone = random() % 20 == 0},
                          static_cast<UserId>(random() % 3),
                          static_cast<Priority>(random() % 3),
                          random() % 2,
                          batch_size,
                          step - 1};
        requests.push_back({claim, known, known + random() % 40});
      }
      std::vector<Claim> claims;
      for (auto& [claim, known, last, computed] : requests) {
        if (random() % (claim.is_stalled ? 10 : 300) == 0) claim.is_stalled = !claim.is_stalled;
        claim.tokens = known - computed;
        claim.is_prompt = claim.tokens > 1;
        claim.held_bytes = computed;
        claim.bytes = known;
        claims.push_back(claim);
      }
      const StepPlan plan = plan_step(claims, room);
      ASSERT_EQ(plan.parts.empty(), std::ranges::all_of(claims, &Claim::is_stalled));
      for (const std::size_t i : plan.paused) requests[i].computed = 0;
      pauses += plan.paused.size();
      std::size_t tokens = 0;
      for (const auto [i, count] : plan.parts) {
        ASSERT_TRUE(count >= 1 && count <= claims[i].tokens && !claims[i].is_stalled);
        ASSERT_TRUE(claims[i].model == claims[plan.parts[0].claim].model &&
                    (!claims[i].is_alone || plan.parts.size() == 1));
        ASSERT_EQ(std::ranges::count(plan.paused, i), 0);
        tokens += count;
        requests[i].claim.last_step = step + 1;
        if ((requests[i].computed += count) == requests[i].known) ++requests[i].known;
      }
      ASSERT_LE(tokens, batch_size);
      std::uint64_t held = 0;
      for (const Request& request : requests) held += request.computed;
      ASSERT_TRUE(held <= room || std::ranges::count_if(requests, &Request::computed) == 1) << "seed " << seed;
      std::erase_if(requests, [](const Request& request) { return request.known > request.last; });
    }
    RecordProperty(std::to_string(seed), static_cast<int>(pauses));
  }
}

}  // namespace
}  // namespace powerinfer
